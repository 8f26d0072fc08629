"""Describes a model's graph for `tfcy inspect`, without reading any weights.

TensorFlow is asked only about a graph that tfcy cannot run alone.
"""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

import tfcy
from tfcy import dtypes, specs
from tfcy._ir.graph import Graph
from tfcy._ir.node import VARIABLE_OPS, Node
from tfcy._ir.versions import upgrade
from tfcy._tensorflow import locate
from tfcy._values import composite
from tfcy.errors import OpError
from tfcy.models.context import require_tensorflow
from tfcy.models.definition import tensor_fields, tensor_names
from tfcy.models.loading.reading import public_signatures
from tfcy.models.loading.signature_inference import infer_signature
from tfcy.models.outline import DEFAULT_SIGNATURE, INFERRED
from tfcy.models.standalone.context import Standalone
from tfcy.models.standalone.graph import OwnGraph


def describe_graph(meta: Any) -> dict[str, Any]:
    graph = Graph(meta.graph_def)
    nodes = graph.with_bodies(graph)
    variables = [_describe_variable(node) for node in nodes if node.op in VARIABLE_OPS]
    ops = Counter(node.op for node in nodes if node.op not in graph.functions)
    if graph.unregistered_ops() and locate.is_installed():
        require_tensorflow("an op that tfcy does not know")  # A newer release may know it.
    missing_ops = graph.unregistered_ops()
    signatures = public_signatures(meta)
    if not signatures and not missing_ops and not meta.HasField("object_graph_def"):
        inferred = infer_signature(graph, [])
        signatures = {DEFAULT_SIGNATURE: inferred} if inferred else {}
    runs_alone = not missing_ops and _compile(meta, signatures)
    missing_kernels, unchecked = [], []
    if not runs_alone and locate.is_installed():
        missing_kernels = _ask_tensorflow(meta, graph, signatures)
    elif not runs_alone:
        unchecked.append("whether TensorFlow has kernels for the ops that tfcy does not compile")
        if missing_ops:
            unchecked.append("whether a newer TensorFlow has the missing ops")
        if any(item.method_name == INFERRED for item in signatures.values()):
            unchecked.append("the shapes that the graph does not record")
    return {
        "tags": list(meta.meta_info_def.tags),
        "tensorflow_version": meta.meta_info_def.tensorflow_version,
        "signatures": {name: _describe_signature(signatures[name]) for name in sorted(signatures)},
        "variables": variables,
        "ops": dict(ops.most_common()),
        "missing_ops": missing_ops,
        "missing_kernels": missing_kernels,
        "unchecked": unchecked,
    }


def _compile(meta: Any, signatures: dict[str, Any]) -> bool:
    """Tell whether all signatures compile whole. An inferred one gets its shapes here."""
    try:
        upgrade(graph := Graph(meta.graph_def))
        context = Standalone(lambda: OwnGraph(graph, set()), None, {}, False)
        for name, signature_def in signatures.items():
            outline = context.outline(name, signature_def)
            if signature_def.method_name == INFERRED:
                signatures[name] = outline.signature_def()
            if isinstance(context.compile(outline), str):
                return False
    except OpError:  # A graph that cannot be loaded is still described.
        return False
    return bool(signatures)


def _ask_tensorflow(meta: Any, graph: Graph, signatures: dict[str, Any]) -> list[str]:
    """Return the ops that have no kernel, and give an inferred signature TensorFlow's shapes."""
    from tfcy.models.loading.missing_kernels import find_missing_kernels

    require_tensorflow("the check for kernels")
    for inferred in (item for item in signatures.values() if item.method_name == INFERRED):
        with suppress(OpError):
            imported = tfcy.Graph()
            imported.import_graph_def(meta.graph_def)
            for info in (*inferred.inputs.values(), *inferred.outputs.values()):
                info.tensor_shape.Clear()
                shape = imported.get_tensor_by_name(info.name).shape
                specs.shape_to_proto(shape, info.tensor_shape)
    return sorted(set().union(*find_missing_kernels(graph).values()))


def _describe_signature(signature_def: Any) -> dict[str, Any]:
    inputs, outputs = (
        {key: _describe_tensor(infos[key]) for key in sorted(infos)}
        for infos in (signature_def.inputs, signature_def.outputs)
    )
    for key, described in inputs.items():
        described["optional"] = key in signature_def.defaults
    return {"method": signature_def.method_name, "inputs": inputs, "outputs": outputs}


def _describe_tensor(info: Any) -> dict[str, Any]:
    kind = composite.kind_of(info)
    code = info.dtype
    if info.HasField("composite_tensor") and kind in ("sparse", "ragged"):
        values_position = 1 if kind == "sparse" else 0  # A sparse value has its indices first.
        code = tensor_fields(info)[values_position][0].dtype
    return {
        "kind": kind,
        "dtype": _dtype_name(code),
        "shape": composite.declared_shape(info),
        "tensors": tensor_names(info),
    }


def _describe_variable(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "dtype": _dtype_name(node.attr("dtype").type),
        "shape": specs.shape_from_proto(node.attr("shape").shape),
    }


def _dtype_name(code: int) -> str:
    return dtypes._NAMES.get(code % dtypes._REFERENCE_OFFSET, "unknown")
