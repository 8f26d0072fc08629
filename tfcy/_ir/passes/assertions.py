"""Reduces a graph's assertions to their conditions, for a back end that need not word errors."""

from __future__ import annotations

from tfcy._ir.graph import ARGUMENT, Graph
from tfcy._ir.node import Node
from tfcy._ir.passes.inlining import inline_calls


def simplify_assertions(graph: Graph) -> None:
    """The graph then gives the same results, and fails wherever it did, with another message.

    TensorFlow often puts an `Assert` into one branch of an `If`. That becomes an `Assert` that the
    other branch is taken, and that branch's ops.
    """
    guards = [node for node in graph if _is_guard(graph, node)]
    for node in guards:
        condition, *arguments = node.inputs
        check = graph.add(f"{node.name}/check", "Assert", [condition], node.controls)
        branch = node.attr("then_branch")
        node.become("StatefulPartitionedCall", arguments)
        node.changed_attrs["f"] = branch
        node.set_controls([check])
    if guards:
        inline_calls(graph)
    for node in graph:
        if node.op == "Assert":
            node.set_inputs(node.inputs[:1])


def _is_guard(graph: Graph, node: Node) -> bool:
    if node.op != "If":
        return False
    taken, other = (
        graph.functions.get(node.attr(f"{k}_branch").func.name) for k in ("then", "else")
    )
    if taken is None or other is None:
        return False
    only_passes_on = all(
        inner.op in (ARGUMENT, "NoOp", "Identity", "Const") for inner in taken.body
    )
    return only_passes_on and any(inner.op == "Assert" for inner in other.body)
