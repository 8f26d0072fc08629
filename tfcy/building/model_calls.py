"""Copies a loaded model into the function that is being traced, with its weights as constants."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any

from tfcy._ir import graph as ir
from tfcy._ir.names import producer_name
from tfcy._ir.op_effects import Effect
from tfcy._ir.passes.scoping import ANONYMOUS
from tfcy._ir.registry import registered_op
from tfcy._run.signature import call_in_trace
from tfcy._values import composite
from tfcy.building import bodies, scopes
from tfcy.building.values import conform, convert_to_tensor, with_shape
from tfcy.errors import InvalidArgumentError, UnimplementedError, _in_context
from tfcy.graph import Graph
from tfcy.models.composition import scoped_snapshot
from tfcy.models.definition import ModelDefinition, tensor_names
from tfcy.models.signature import Signature
from tfcy.specs import TensorSpec, merge_shapes


def copying_models() -> AbstractContextManager[None]:
    """Make each call of a loaded model in this block copy the model into the default graph."""
    return scopes.setting(call_in_trace, add_call)


def add_call(signature: Signature, given: dict[str, Any]) -> dict[str, Any]:
    """Copy a signature's ops into the default graph, connect `given`, and return its outputs."""
    subject = f"signature {signature.name!r}"
    if Effect.WRITES in signature._effects:
        raise UnimplementedError(f"{subject} changes its model, so a function cannot hold a copy")
    graph = scopes.get_default_graph()
    scope = f"model_{os.urandom(8).hex()}"
    definition = scoped_snapshot(signature, scope, freeze=True)
    if definition.restore_feeds:
        raise UnimplementedError(f"the weights of {subject} do not fit into a graph's 2 GiB")
    _share_resources(definition.graph)
    [signature_def] = definition.signatures.values()

    input_map: dict[str, Any] = {}
    for key, value in given.items():
        try:
            parts = _convert(value, signature.inputs[key], signature._inputs[key].tensors)
        except InvalidArgumentError as error:
            raise _in_context(error, f"{subject}, input {key!r}") from None
        input_map.update(zip(tensor_names(signature_def.inputs[key]), parts, strict=True))
    names = {key: tensor_names(signature_def.outputs[key]) for key in signature.outputs}
    flat = [name for group in names.values() for name in group]
    found = iter(_import(graph, definition, flat, input_map))
    outputs = {}
    for key, spec in signature.outputs.items():
        parts = [next(found) for _ in names[key]]
        if type(spec) is TensorSpec:
            with_shape(parts[0], merge_shapes(parts[0].shape, spec.shape))
        outputs[key] = composite.nest(spec, parts)

    if roots := definition.restore + definition.initialize:
        bodies.require_setups(graph, {f"{scope}_setup": _setup(definition, roots)})
    return outputs


def _convert(value: Any, spec: TensorSpec, tensors: tuple[Any, ...]) -> list[Any]:
    """Convert an input to its tensors: one, or the parts of a sparse or a ragged value."""
    if type(spec) is TensorSpec:
        return [conform(value, spec)]
    if isinstance(spec, composite.SparseSpec):
        parts = composite._fields(value, composite.SparseValue)
    else:
        parts = [value]
        for _ in tensors[1:]:
            parts[0], row_splits = composite._fields(parts[0], composite.RaggedValue)
            parts.append(row_splits)
    return [convert_to_tensor(p, t.dtype) for p, t in zip(parts, tensors, strict=True)]


def _share_resources(graph: ir.Graph) -> None:
    """Give each resource a shared name.

    The setup and the call are two copies of the ops, which reach the same resource only by its
    name.
    """
    for node in graph:
        op_def = registered_op(node.op)
        has_name = op_def and any(attr.name == "shared_name" for attr in op_def.attr)
        if has_name and node.attr("shared_name").s in (b"", ANONYMOUS):
            node.set_attr("shared_name", s=node.name.encode())
        if node.op == "HashTableV2":  # else tf.saved_model.load gives each copy a name of its own
            node.set_attr("use_node_name_sharing", b=True)


def _import(
    graph: Graph, definition: ModelDefinition, wanted: list[str], input_map: dict[str, Any]
) -> list[Any]:
    """Import the ops that `wanted` needs into `graph`, and return those tensors or ops."""
    part = definition.graph.pruned([*wanted, *input_map]).to_proto()
    controls = {f"^{producer_name(name)}": value.op for name, value in input_map.items()}
    return graph.import_graph_def(part, {**input_map, **controls}, wanted) or []


def _setup(definition: ModelDefinition, roots: list[str]) -> bodies.Definition:
    """Return a function that runs `roots`, the ops that restore and initialize the model."""
    graph = bodies.BodyGraph(None)
    steps = _import(graph, definition, roots, {})
    graph.last_write = graph.add_op("NoOp", control_inputs=steps)._node
    return bodies.Trace("setup", graph, [], [], None).definition
