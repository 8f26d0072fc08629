"""Chooses the ops that set up what a model's checkpoint does not, such as its tables."""

from __future__ import annotations

from typing import Any

from tfcy._ir.graph import Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import PLACEHOLDERS, VARIABLE_OPS, Node, upstream
from tfcy._ir.resources import TABLE, filled_by, identity, is_resource
from tfcy._messages import list_names
from tfcy.errors import FailedPreconditionError
from tfcy.models.definition import INIT_COLLECTION, ModelDefinition, tensor_names
from tfcy.models.loading.restore_ops import variable_defs
from tfcy.models.outline import DEFAULT_SIGNATURE

_INIT_SIGNATURE = "__saved_model_init_op"
_NEED_VALUES = (*VARIABLE_OPS, "HashTable", "HashTableV2")


def node_list(meta: Any, collection: str) -> list[str]:
    if collection not in meta.collection_def:
        return []
    return [producer_name(name) for name in meta.collection_def[collection].node_list.value]


def main_ops(meta: Any, graph: Graph) -> list[str]:
    """Return what the model says to run when it is loaded."""
    names = node_list(meta, INIT_COLLECTION) or node_list(meta, "legacy_init_op")
    if _INIT_SIGNATURE in meta.signature_def:
        names = [producer_name(meta.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name)]
    # Stripping a graph for export often leaves names behind in its collections.
    nodes = graph.nodes
    return [n for n in names if n in nodes and (nodes[n].op != "NoOp" or nodes[n].controls)]


def listed_initializers(meta: Any, graph: Graph) -> list[str]:
    local = (v.initializer_name for v in variable_defs(meta, "local_variables"))
    names = [*map(producer_name, local), *node_list(meta, "table_initializer")]
    return [name for name in names if name in graph.nodes]


def other_initializers(meta: Any, definition: ModelDefinition) -> list[str]:
    """Return an initializer for each variable and table that is needed, and has no value otherwise.

    TensorFlow leaves these to the caller of its loader. A model without signatures needs them all.
    """
    graph = definition.graph
    resources = list(filter(is_resource, graph))
    listed = list(map(graph.node, listed_initializers(meta, graph)))
    if not resources and not listed:
        return []
    used = upstream(map(graph.node, definition.entry_points())) if definition.signatures else set()
    planned = upstream(map(graph.node, definition.restore + definition.initialize))
    filled = filled_by(graph, planned)
    # A frozen graph has lost its collections, but any op that fills a table will do.
    tables = (node for node in resources if TABLE.fullmatch(node.op))
    found = (user for table in tables for user in table.successors() if user not in used)
    candidates = {node: _what_it_fills(graph, node) for node in [*listed, *found]}

    chosen: list[Node] = []
    wanted = {identity(node) for node in resources if node in used or not definition.signatures}
    count = -1
    while count < len(chosen):  # one initializer may need what another fills
        count = len(chosen)
        for node, fills in candidates.items():
            if (fills & wanted) - filled:
                chosen.append(node)
                filled |= fills
                wanted.update(map(identity, filter(is_resource, upstream([node]))))
    # What is of no fixed kind, such as an iterator, is only known by its collection.
    needed = used if definition.signatures else set(graph)
    for node in listed:
        is_opaque = node not in planned and not filled_by(graph, upstream([node]))
        if is_opaque and _needs_no_input(node) and not needed.isdisjoint(_operands_of(node)):
            chosen.append(node)
    return [node.name for node in chosen]


def check_nothing_lacks_values(definition: ModelDefinition) -> None:
    """Refuse now, and not in the first call, a variable or a table that nothing fills."""
    graph = definition.graph
    resources = {node for node in graph if node.op in _NEED_VALUES}
    if not resources:
        return

    # A signature may be what gives a variable or a table its values.
    used = {
        key: upstream(
            graph.node(name) for info in item.outputs.values() for name in tensor_names(info)
        )
        for key, item in definition.signatures.items()
    }
    set_up = upstream(map(graph.node, definition.set_up_ops()))
    filled = filled_by(graph, set().union(*used.values())).union(map(identity, set_up & resources))
    unset = {
        key: sorted(node.name for node in nodes & resources if identity(node) not in filled)
        for key, nodes in used.items()
    }
    missing = unset.get(DEFAULT_SIGNATURE, min(unset.values(), key=len, default=[]))
    if missing and definition.checkpoint is not None:
        raise FailedPreconditionError(
            f"the model uses {list_names(missing)}, which its saver does not restore and nothing "
            "initializes; export it again"
        )
    if missing:
        raise FailedPreconditionError(
            f"the graph is not frozen: its variables or tables ({list_names(missing)}) have no "
            "values in this file. Load the SavedModel, or the .meta file beside the checkpoint."
        )


def _what_it_fills(graph: Graph, node: Node) -> set[object]:
    fills = filled_by(graph, upstream([node]) if node.op == "NoOp" else [node])
    return fills if fills and _needs_no_input(node) else set()


def _operands_of(node: Node) -> list[Node]:
    steps = upstream([node]) if node.op == "NoOp" else [node]
    return [value.producer for step in steps for value in step.inputs]


def _needs_no_input(node: Node) -> bool:
    return {other.op for other in upstream([node])}.isdisjoint((*PLACEHOLDERS, "RestoreV2"))
