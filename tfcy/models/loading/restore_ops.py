"""Plans the run that gives a model's variables and tables the values in its checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcy import checkpoint, protos
from tfcy._formats import checkpoints, sources
from tfcy._formats.checkpoints import Prefix
from tfcy._ir.graph import Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import VARIABLE_OPS, Node, Value, upstream
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.passes.assigning import add_assign
from tfcy._ir.resources import filled_by, identity
from tfcy.errors import NotFoundError
from tfcy.models.definition import ModelDefinition

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def variable_defs(meta: Any, collection: str) -> list[Any]:
    if collection not in meta.collection_def:
        return []
    items = meta.collection_def[collection].bytes_list.value
    return [protos._parse(item, "VariableDef") for item in items]


def plan_restore(
    source: sources.Source, meta: Any, definition: ModelDefinition, start_up: list[str]
) -> None:
    """Without a checkpoint, the ops in `start_up` must set all of the model's state."""
    graph, nodes = definition.graph, definition.graph.nodes
    saver = meta.saver_def
    has_saver = producer_name(saver.restore_op_name) in nodes
    variables = [
        v for v in variable_defs(meta, "variables") if producer_name(v.variable_name) in nodes
    ]
    if not has_saver and not variables:
        return
    prefix = _checkpoint_prefix(source)
    if not prefix.exists():
        initialized = upstream(map(graph.node, start_up))
        saved_state = (*VARIABLE_OPS, "MutableHashTableV2", "MutableDenseHashTableV2")
        if any(node.op in saved_state and node not in initialized for node in graph):
            raise NotFoundError(
                f"the model has variables, but their checkpoint {str(prefix) + '.index'!r} is "
                "missing; copy it, with its .data files, from where the model was saved"
            )
        return
    definition.checkpoint = checkpoints.Pattern(prefix)
    path = os.fsencode(definition.checkpoint)
    if has_saver:
        definition.restore = [producer_name(saver.restore_op_name)]
        definition.restore_feeds = {saver.filename_tensor_name: path}
        entries = list(_missed_by_saver(meta, definition, prefix))
    else:  # as in a TensorFlow 1 Hub module
        entries = [_entry(nodes[producer_name(v.variable_name)], v) for v in variables]
    if entries:
        filename = graph.add_placeholder("restore/prefix", np.dtype(object))
        definition.restore_feeds[filename.name] = path
        for node, key, part in entries:
            if node.op in VARIABLE_OPS:
                definition.restore.append(_add_restore(graph, filename, node, key, part))


def plan_values(values: dict[str, Any], definition: ModelDefinition) -> None:
    """Feed variables their values, which are moved out of a dict by the names of their ops."""
    graph = definition.graph
    for name in list(values):
        fed = graph.add_placeholder("restore/value", values[name].dtype)
        definition.restore.append(add_assign(graph, graph.node(name), fed).name)
        definition.restore_feeds[fed.name] = values.pop(name)


def _checkpoint_prefix(source: sources.Source) -> Prefix:
    if source.kind == "SavedModel":
        return Prefix(source.path.parent / "variables", "variables")
    return checkpoints.of_graph(source.path, source.checkpoint)


def _entry(node: Node, variable: Any) -> tuple[Node, str, str]:
    """Return a variable with its key in the checkpoint, and the part of that tensor that it is."""
    part = variable.save_slice_info_def
    ranges = ":".join(f"{a},{b}" for a, b in zip(part.var_offset, part.var_shape, strict=True))
    spec = " ".join([*map(str, part.full_shape), ranges]) if part.full_name else ""
    return node, part.full_name or node.name, spec


def _missed_by_saver(
    meta: Any, definition: ModelDefinition, prefix: Prefix
) -> Iterator[tuple[Node, str, str]]:
    """Yield the entries of the variables that a TensorFlow 2 model's saver does not restore.

    With a Keras 3 model, `tf.saved_model.save` writes a saver for other variables than those that
    its signatures use. Like TensorFlow's Python loader, this finds them through the object graph.
    """
    graph = definition.graph
    object_numbers = _object_numbers(meta, graph)
    if not object_numbers:
        return
    restored = filled_by(graph, upstream(map(graph.node, definition.restore)))
    missed = [node for node in object_numbers if identity(node) not in restored]
    if not missed:
        return
    stored = checkpoint.load_checkpoint(prefix.file(".index"))
    if _OBJECT_GRAPH not in stored:
        return
    objects = protos._parse(stored[_OBJECT_GRAPH].numpy().item(), "TrackableObjectGraph").nodes
    for node in missed:
        number = object_numbers[node]
        if not 0 <= number < len(objects):
            continue
        for attribute in objects[number].attributes:
            if attribute.name == "VARIABLE_VALUE":
                yield node, attribute.checkpoint_key, ""


def _object_numbers(meta: Any, graph: Graph) -> dict[Node, int]:
    """Return the number of each variable in the object graph, which the checkpoint uses too.

    The last inputs of a call are the objects that its function is bound to.
    """
    functions = meta.object_graph_def.concrete_functions
    numbers = {}
    for call in graph:
        if call.op in CALL_OPS and (name := call.attr("f").func.name) in functions:
            bound = zip(reversed(call.inputs), reversed(functions[name].bound_inputs), strict=False)
            for value, number in bound:
                if value.producer.op == "VarHandleOp":
                    numbers[value.producer] = number
    return numbers


def _add_restore(graph: Graph, filename: Value, node: Node, key: str, part: str) -> str:
    names = (
        graph.add_constant("restore/Const", np.array([x.encode()], object)) for x in (key, part)
    )
    value = graph.add("restore/RestoreV2", "RestoreV2", [filename, *names])
    value.set_attr("dtypes", list={"type": [node.attr("dtype").type]})
    return add_assign(graph, node, value.output()).name
