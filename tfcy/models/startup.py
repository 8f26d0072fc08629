"""What must happen between importing a model's graph and its first call."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import _attrs, _formats, protos
from tfcy._analysis import upstream
from tfcy._graph import Node
from tfcy._names import producer_name
from tfcy.errors import InvalidArgumentError, NotFoundError, OpError, _in_context
from tfcy.graph import Graph, Operation, Output
from tfcy.session import Session

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
INIT_OP_SIGNATURE = "__saved_model_init_op"


def _node_list(meta: Any, collection: str) -> list[str]:
    if collection not in meta.collection_def:
        return []
    return [producer_name(name) for name in meta.collection_def[collection].node_list.value]


def _variable_defs(meta: Any, collection: str) -> list[Any]:
    if collection not in meta.collection_def:
        return []
    items = meta.collection_def[collection].bytes_list.value
    return [protos._parse(item, "VariableDef") for item in items]


def bind_assets(source: _formats.Source, meta: Any) -> None:
    """Make each asset tensor a constant that holds the file's path, for runs as for set-up."""
    assets = list(meta.asset_file_def)
    if not assets and "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets = [protos._parse(item.value, "AssetFileDef") for item in packed]
    names = {producer_name(asset.tensor_info.name): asset.filename for asset in assets}
    for node in meta.graph_def.node if names else ():
        if node.name in names:
            path = os.fsencode(source.path.parent / "assets" / names[node.name])
            node.op = "Const"
            node.ClearField("input")
            node.ClearField("attr")
            node.attr["dtype"].CopyFrom(_attrs.encode(bytes, "type"))
            _attrs.fill_tensor_proto(node.attr["value"].tensor, np.array(path, object))


def localize_devices(graph_def: Any) -> None:
    """Drop the job and task from each op's device. Soft placement does not forgive those."""
    bodies = [function.node_def for function in graph_def.library.function]
    for nodes in (graph_def.node, *bodies):
        for node in nodes:
            if "job:" in node.device or "task:" in node.device or "replica:" in node.device:
                parts = node.device.split("/")
                local = [p for p in parts if not p.startswith(("job:", "task:", "replica:"))]
                node.device = "/".join(local)


@dataclass
class Startup:
    """The runs that restore a model's variables and then initialize its tables."""

    checkpoint: Path | None = None
    restore: list[Operation] = field(default_factory=list)
    restore_feeds: dict[Output, bytes] = field(default_factory=dict)
    initialize: list[Operation] = field(default_factory=list)

    def nodes(self) -> set[Node]:
        return upstream(op._node for op in self.restore + self.initialize)

    def run(self, session: Session) -> None:
        try:
            session._run_untimed(self.restore, self.restore_feeds)
        except OpError as error:
            context = f"cannot restore the variables from {str(self.checkpoint)!r}"
            raise _in_context(error, context) from None
        try:
            session._run_untimed(self.initialize, {})
        except OpError as error:
            raise _in_context(error, "cannot initialize the model's tables and assets") from None


def plan_startup(source: _formats.Source, meta: Any, graph: Graph) -> Startup:
    startup = Startup(initialize=_initializers(meta, graph))
    saver = meta.saver_def if meta.saver_def.restore_op_name else None
    variables = _variable_defs(meta, "variables")
    prefix = _checkpoint_prefix(source)
    if prefix is None or not (saver or variables):
        return startup
    if not _checkpoint_exists(prefix):
        initialized = startup.nodes()
        if any(n.type in VARIABLE_OPS and n not in initialized for n in graph._handle.nodes()):
            raise NotFoundError(
                f"the model has variables, but their checkpoint {str(prefix) + '.index'!r} is "
                "missing; copy it, with its .data files, from where the model was saved"
            )
        return startup
    startup.checkpoint = prefix
    if saver:
        startup.restore = [graph.get_operation_by_name(producer_name(saver.restore_op_name))]
        filename = graph.get_operation_by_name(producer_name(saver.filename_tensor_name))
        startup.restore_feeds = {filename.outputs[0]: os.fsencode(prefix)}
    else:
        startup.restore = [_add_restore(graph, prefix, variable) for variable in variables]
    return startup


def _initializers(meta: Any, graph: Graph) -> list[Operation]:
    names = _node_list(meta, "saved_model_main_op") or _node_list(meta, "legacy_init_op")
    if INIT_OP_SIGNATURE in meta.signature_def:
        names = [
            producer_name(meta.signature_def[INIT_OP_SIGNATURE].outputs[INIT_OP_SIGNATURE].name)
        ]
    if not names:
        local = _variable_defs(meta, "local_variables")
        names = [producer_name(v.initializer_name) for v in local if v.initializer_name]
    # In one run with the main op, a table that it initializes too is still initialized once.
    names += _node_list(meta, "table_initializer")
    operations = [graph.get_operation_by_name(name) for name in names]
    return [op for op in operations if op.type != "NoOp" or op.control_inputs]


def _checkpoint_prefix(source: _formats.Source) -> Path | None:
    if source.kind == "SavedModel":
        return source.path.parent / "variables" / "variables"
    if source.kind != "MetaGraphDef":
        return None
    beside = source.path.with_suffix("")
    if _checkpoint_exists(beside):
        return beside
    # One .meta file often serves all the checkpoints of a training run.
    latest = _formats.latest_checkpoint(source.path.parent)
    is_own = latest and not latest.with_name(latest.name + ".meta").exists()
    return latest if latest and is_own and _checkpoint_exists(latest) else beside


def _checkpoint_exists(prefix: Path) -> bool:
    """The first format of checkpoints is a single file, without an index."""
    return prefix.with_name(prefix.name + ".index").is_file() or prefix.is_file()


def _add_restore(graph: Graph, prefix: Path, variable: Any) -> Operation:
    """Restore one variable of a model that has no saver, such as a TensorFlow 1 Hub module."""
    op = graph.get_operation_by_name(producer_name(variable.variable_name))
    if op.type not in VARIABLE_OPS:
        raise InvalidArgumentError(f"cannot restore the variable {op.name!r} of type {op.type}")
    part = variable.save_slice_info_def
    ranges = ":".join(f"{a},{b}" for a, b in zip(part.var_offset, part.var_shape, strict=True))
    spec = " ".join([*map(str, part.full_shape), ranges]) if part.full_name else ""
    arguments = [
        graph.add_op("Const", [], {"value": value}, "restore/Const").outputs[0]
        for value in (os.fsencode(prefix), [part.full_name or op.name], [spec])
    ]
    attrs = {"dtypes": [op.get_attr("dtype")]}
    value = graph.add_op("RestoreV2", arguments, attrs, "restore/RestoreV2").outputs[0]
    return add_assign(op, value, "restore/Assign")


def add_assign(variable: Operation, value: Output, name: str) -> Operation:
    op_type = "AssignVariableOp" if variable.type == "VarHandleOp" else "Assign"
    attrs = {"validate_shape": False}
    return variable.graph.add_op(op_type, [variable.outputs[0], value], attrs, name)
