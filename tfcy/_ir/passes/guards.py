"""Reduces the guarded assertions of TensorFlow 1 to their conditions."""

from __future__ import annotations

from tfcy import dtypes
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value, in_order

_IN_A_GUARD = ("Merge", "Switch", "Identity", "NoOp", "Const", "Assert")


def without_identities(value: Value) -> Value:
    while value.producer.op == "Identity":
        value = value.producer.inputs[0]
    return value


def simplify_guards(graph: Graph) -> None:
    """Replace each `cond(holds, no_op, Assert)` by the assertion, in place.

    Needs TensorFlow 1's loops not to have been folded. Ensures that the graph fails where it did.
    """
    if not graph.has_frames():
        return
    switches = {node for node in graph if node.op == "Switch"}
    for merge in graph:
        if merge.op != "Merge" or any(output.users for output in merge.outputs.values()):
            continue
        nodes = in_order([merge], switches)
        if condition := _guarded_condition(nodes):
            merge.become("Assert", [condition, condition])  # TensorFlow needs something to show
            merge.set_attr("T", list={"type": [dtypes._to_code(condition.dtype)]})


def _guarded_condition(nodes: list[Node]) -> Value | None:
    """Return the condition, if these ops do nothing but fail where it is false."""
    assertions = [node for node in nodes if node.op == "Assert"]
    if len(assertions) != 1 or any(node.op not in _IN_A_GUARD for node in nodes):
        return None
    tested = assertions[0].inputs[0]
    if tested.producer.op != "Switch" or tested.index != 0:
        return None
    condition = tested.producer.inputs[0]
    choices = {without_identities(node.inputs[1]) for node in nodes if node.op == "Switch"}
    return condition if choices == {without_identities(condition)} else None
