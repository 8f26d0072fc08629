"""`save`: writes functions as a SavedModel with a graph and a saver, as TensorFlow 1 does."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy import raw_ops as raw
from tfcy._formats import content, files, sources
from tfcy._ir import graph as ir
from tfcy._ir.node import Node, Value
from tfcy._tensorflow import runtime
from tfcy._values import nest
from tfcy.building import bodies, scopes
from tfcy.building.concrete import ConcreteFunction
from tfcy.building.function import Function
from tfcy.building.variables import Variable
from tfcy.errors import AlreadyExistsError, InvalidArgumentError, ResourceExhaustedError
from tfcy.graph import Graph, Output
from tfcy.library import runtime_info
from tfcy.models.definition import ASSET_MARK, INIT_COLLECTION
from tfcy.models.outline import DEFAULT_SIGNATURE

_Savable = Function | ConcreteFunction
_REPLACED_ENTRIES = (
    "saved_model.pb",
    "saved_model.pbtxt",
    "fingerprint.pb",
    "variables",
    "assets",
    "debug",
)
_STRING = dtypes._CODES["string"]


def save(function: _Savable | Mapping[str, _Savable], path: str | os.PathLike[str]) -> None:
    """Write functions as a SavedModel, with the variables and the assets that they use.

    `tfcy.load`, `tfcy serve` and the `signatures` of `tf.saved_model.load` can run the result.
    Inputs have the names of the specs, or else of the parameters. Outputs have the keys of a
    returned dict or the fields of a named tuple, or else are `output_0`, `output_1` and so on.

    Parameters
    ----------
    function : Function, ConcreteFunction or dict of them
        One function, which becomes the signature 'serving_default', or several by signature name. A
        `tfcy.function` that has parameters needs an input signature, or exactly one trace.
    path : str or os.PathLike
        The folder to write. A SavedModel there is replaced only once the new one is whole, and
        keeps its other files, such as `assets.extra`. Any other existing folder must be empty.

    Raises
    ------
    AlreadyExistsError
        If `path` exists, and is neither a SavedModel nor an empty folder.
    InvalidArgumentError
        If a function is not a `tfcy.function`, has no single trace to save, returns no tensor, has
        two outputs of one name, or uses a resource other than a `Variable`.
    ResourceExhaustedError
        If the graph with its constants exceeds 2 GiB. Variables do not count towards that.

    Examples
    --------
    >>> weights = tfcy.Variable([1.0, 10.0])
    >>> @tfcy.function(input_signature=[tfcy.TensorSpec([None, 2])])
    ... def score(x):
    ...     return {"score": tfcy.ops.reduce_sum(x * weights, axis=1)}
    >>> tfcy.save(score, "scorer")
    >>> with tfcy.load("scorer") as model:
    ...     model(x=[[1, 2], [3, 4]])["score"]
    array([21., 43.], dtype=float32)

    A dict gives several signatures, which share their variables:

    >>> tfcy.save({"score": score, "weights": tfcy.function(lambda: weights)}, "scorer")
    >>> with tfcy.load("scorer") as model:
    ...     sorted(model.signatures)
    ['score', 'weights']
    """
    folder = sources.as_path(path).resolve()
    if folder.exists() and not _may_replace(folder):
        raise AlreadyExistsError(f"{str(folder)!r} exists, and is not a SavedModel to replace")
    named = function if isinstance(function, Mapping) else {DEFAULT_SIGNATURE: function}
    if not named or not all(isinstance(key, str) for key in named):
        raise InvalidArgumentError("expected a function, or a dict of them by signature name")
    runtime.load_for("tfcy.save")
    with scopes.lifted():
        export = _Export()
        for name, item in named.items():
            export.add_signature(name, _as_concrete(item))
        data, assets = export.finish()
        with files.replacing_folder(folder, _REPLACED_ENTRIES) as partial:
            (partial / "saved_model.pb").write_bytes(data)
            export.write_checkpoint(partial / "variables")
            for source, filename in assets.items():
                (partial / "assets").mkdir(exist_ok=True)
                copy: Any = shutil.copytree if source.is_dir() else shutil.copyfile
                copy(source, partial / "assets" / filename)


def _may_replace(folder: Path) -> bool:
    """Tell whether this is an empty folder or a SavedModel."""
    if not folder.is_dir():
        return False
    return bool(sources.saved_model_in(folder)) or not any(folder.iterdir())


def _output_keys(trace: bodies.Trace) -> list[str]:
    """Name each output by its path in a dict or a named tuple, or else by its position."""
    if nest.child_names(trace.layout):
        keys = nest.paths(trace.layout)
    else:
        keys = [f"output_{i}" for i in range(len(trace.results))]
    return [key for key, result in zip(keys, trace.results, strict=True) if result is not None]


def _as_concrete(function: object) -> ConcreteFunction:
    if isinstance(function, Function):
        return function._only_concrete()
    if not isinstance(function, ConcreteFunction):
        raise InvalidArgumentError(f"expected a tfcy.function, got {type(function).__name__}")
    return function


def _fill_tensor_info(info: Any, name: str, value: Output | specs.TensorSpec) -> None:
    info.name, info.dtype = name, dtypes._to_code(value.dtype)
    specs.shape_to_proto(value.shape, info.tensor_shape)


class _Export:
    """Builds a SavedModel: one graph with all the signatures, and its MetaGraphDef."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._meta = protos.MetaGraphDef()
        self._variables: dict[int, tuple[Variable, Output]] = {}

    def add_signature(self, name: str, function: ConcreteFunction) -> None:
        trace = function._trace
        if not trace.outputs:
            raise InvalidArgumentError(f"signature {name!r} returns no tensor")
        signature = self._meta.signature_def[name]
        scope = bodies.op_name(name)
        inputs = []
        for key, spec in function.inputs.items():
            attrs = {"dtype": spec.dtype, "shape": spec.shape}
            op_name = f"{scope}_{bodies.op_name(key)}"
            [placeholder] = self._graph.add_op("Placeholder", [], attrs, op_name).outputs
            _fill_tensor_info(signature.inputs[key], placeholder.name, spec)
            inputs.append(placeholder)
        handles = [self._handle_for(source, name) for source in trace.sources]
        outputs, _ = trace.import_into(self._graph, inputs, handles, scope)
        bodies.require_setups(self._graph, trace.graph._setups)

        keys = _output_keys(trace)
        if len(set(keys)) < len(keys):
            raise InvalidArgumentError(f"signature {name!r} has two outputs of one name: {keys}")
        for key, output, traced in zip(keys, outputs, trace.outputs, strict=True):
            _fill_tensor_info(signature.outputs[key], output.name, traced)
        signature.method_name = "tensorflow/serving/predict"

    def finish(self) -> tuple[bytes, dict[Path, str]]:
        """Return the serialized SavedModel, and the file name of each asset."""
        graph, meta = self._graph, self._meta
        if self._variables:
            self._add_saver()
        exported = ir.Graph(graph.as_graph_def())
        assets, assignments = _bind_assets(exported, meta)
        setups = [exported.node(op.name) for op in graph.get_collection(bodies.SETUP_COLLECTION)]
        for node in setups:
            node.set_controls(node.controls + assignments)
        if setups or assignments:
            init = exported.add("init", "NoOp", controls=setups + assignments)
            meta.collection_def[INIT_COLLECTION].node_list.value.append(init.name)
        meta.graph_def.CopyFrom(exported.to_proto())
        meta.meta_info_def.tags.append("serve")
        meta.meta_info_def.tensorflow_version = runtime_info().version
        model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
        if model.ByteSize() > content.MAX_PROTO_BYTES:
            raise ResourceExhaustedError("the constants do not fit into 2 GiB; make them Variables")
        return model.SerializeToString(deterministic=True), assets

    def write_checkpoint(self, folder: Path) -> None:
        folder.mkdir()
        if self._variables:
            variables, handles = zip(*self._variables.values(), strict=True)
            names = [handle.op.name for handle in handles]
            raw.SaveV2(bytes(folder / "variables"), names, [""] * len(names), list(variables))

    def _handle_for(self, source: object, signature: str) -> Output:
        """Return the exported graph's handle for a captured variable. The first use adds it."""
        if not isinstance(source, Variable):
            raise InvalidArgumentError(
                f"signature {signature!r} uses {source!r}, which cannot be saved"
            )
        if id(source) not in self._variables:
            name = self._graph._unique_name("/".join(map(bodies.op_name, source.name.split("/"))))
            with self._graph.as_default():
                handle = raw.VarHandleOp(source.dtype, source.shape, shared_name=name, name=name)
            self._variables[id(source)] = source, handle
        return self._variables[id(source)][1]

    def _add_saver(self) -> None:
        """Add the ops that save and restore the variables, and list those in the collections."""
        variables, handles = zip(*self._variables.values(), strict=True)
        names = [handle.op.name for handle in handles]
        no_slices = [""] * len(handles)
        with self._graph.as_default(), scopes.name_scope("save"):
            prefix = raw.PlaceholderWithDefault("model", (), name="filename")
            reads = [
                raw.ReadVariableOp(h, v.dtype) for v, h in zip(variables, handles, strict=True)
            ]
            with scopes.control_dependencies([raw.SaveV2(prefix, names, no_slices, reads)]):
                saved = raw.Identity(prefix)
            values = raw.RestoreV2(prefix, names, no_slices, [v.dtype for v in variables])
            restores = list(map(raw.AssignVariableOp, handles, values))
            with scopes.control_dependencies(restores):
                restore = raw.NoOp(name="restore_all")
        saver = self._meta.saver_def
        saver.filename_tensor_name = prefix.name
        saver.save_tensor_name = saved.name
        saver.restore_op_name = restore.name
        saver.version = saver.V2
        for variable, handle, read, step in zip(variables, handles, reads, restores, strict=True):
            description = protos.VariableDef(
                variable_name=handle.name,
                initializer_name=step.name,
                snapshot_name=read.name,
                is_resource=True,
                trainable=variable.trainable,
            ).SerializeToString()
            for collection in variable._collections():
                self._meta.collection_def[collection].bytes_list.value.append(description)


def _add_path_variable(scope: ir.Scope, name: str, number: int) -> Value:
    """Add a handle of the variable that holds the path of the asset with this number."""
    node = scope.add(name, "VarHandleOp", dtype=_STRING)
    node.set_attr("shared_name", s=b"asset_path_%d" % number)
    node.set_attr("shape", shape={})
    return node.output()


def _bind_assets(graph: ir.Graph, meta: Any) -> tuple[dict[Path, str], list[Node]]:
    """Replace each asset's constant path by a variable, which the init op assigns.

    Loaders feed the paths of assets only to the init op, so a variable has to keep them for the
    signatures. Return the assets' file names, and the ops that assign the variables.
    """
    numbers: dict[Path, int] = {}
    for scope in (graph, *(function.body for function in graph.functions.values())):
        for node in [node for node in scope if node.has_attr(ASSET_MARK)]:
            path = Path(os.fsdecode(node.constant.read().item()))
            number = numbers.setdefault(path, len(numbers))
            handle = _add_path_variable(scope, f"{node.name}/path", number)
            read = scope.add(f"{node.name}/read", "ReadVariableOp", [handle], dtype=_STRING)
            node.become("Identity", [read.output()], T=_STRING)
            node.set_controls(())

    filenames: dict[Path, str] = {}
    assignments = []
    for path, number in numbers.items():
        filename = path.name
        while filename in filenames.values():
            filename = f"{number}_{filename}"
        filenames[path] = filename
        name = f"tfcy.asset_{number}"
        given = graph.add_constant(name, np.array(os.fsencode(filename), object))
        inputs = [_add_path_variable(graph, f"{name}/path", number), given]
        assignments.append(graph.add(f"{name}/assign", "AssignVariableOp", inputs, dtype=_STRING))
        meta.asset_file_def.add(filename=filename).tensor_info.name = given.name
    return filenames, assignments
