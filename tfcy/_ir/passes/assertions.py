"""Reduces a graph's assertions to their conditions, since the kernels word no errors."""

from __future__ import annotations

from tfcy._ir.graph import ARGUMENT, Graph
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.passes.inlining import inline_calls

AssertionData = dict[Node, list[Value]]
"""The tensors that each assertion would show. Some may be in the body of a function."""


def simplify_assertions(graph: Graph) -> AssertionData:
    """Drop all but the condition of each assertion, in place, and return what was dropped.

    The graph then gives the same results, and fails wherever it did, with another message.

    TensorFlow often puts an `Assert` into one branch of an `If`. Such an `If` becomes an `Assert`
    of its condition, followed by the ops of the other branch.
    """
    dropped: AssertionData = {}
    guards = [node for node in graph if _is_guard(graph, node)]
    for node in guards:
        condition, *arguments = node.inputs
        check = graph.add(f"{node.name}/check", "Assert", [condition], node.controls)
        body = graph.functions[node.attr("else_branch").func.name].body
        original = next(inner for inner in body if inner.op == "Assert")
        passed = dict(zip((x.output() for x in body.arguments), arguments, strict=False))
        dropped[check] = [passed.get(x, x) for x in map(_before_identities, original.inputs[1:])]
        check.changed_attrs["summarize"] = original.attr("summarize")
        branch = node.attr("then_branch")
        node.become("StatefulPartitionedCall", arguments)
        node.changed_attrs["f"] = branch
        node.set_controls([check])
    if guards:
        inline_calls(graph)
    for node in graph:
        if node.op == "Assert":
            dropped.setdefault(node, node.inputs[1:])
            node.set_inputs(node.inputs[:1])
    return dropped


def _before_identities(value: Value) -> Value:
    ancestors = reversed(in_order([value.producer]))  # which end, even in a cycle
    for node in ancestors:
        if node is value.producer and node.op == "Identity":
            value = node.inputs[0]
    return value


def _is_guard(graph: Graph, node: Node) -> bool:
    """Tell whether `node` is an `If` that only passes values on, or else asserts."""
    if node.op != "If":
        return False
    taken = graph.functions.get(node.attr("then_branch").func.name)
    other = graph.functions.get(node.attr("else_branch").func.name)
    if taken is None or other is None:
        return False
    only_passes_on = all(
        inner.op in (ARGUMENT, "NoOp", "Identity", "Const") for inner in taken.body
    )
    return only_passes_on and any(inner.op == "Assert" for inner in other.body)
