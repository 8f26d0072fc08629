"""Routes edges around the ops that only pass on values or control dependencies."""

from __future__ import annotations

from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.passes.barriers import is_preserved

_PASS_ON = ("Identity", "IdentityN", "NoOp", "PlaceholderWithDefault")
_NEVER_WAITED_FOR = ("Const", "VarHandleOp", FEED)


def bypass_identities(excerpt: Excerpt) -> Excerpt:
    """Connect each op directly to the ops that compute its inputs or that it must wait for.

    The graph must have no `Switch`, since the ops of its branches depend on an `Identity`.
    """
    sources: dict[Value, Value] = {}  # where each bypassed value comes from
    waits: dict[Value, dict[Node, None]] = {}  # what else the users of such a value must wait for
    stands_for: dict[Node, dict[Node, None]] = {}  # what to wait for in place of a bypassed op

    def awaited(inputs: list[Value], controls: list[Node]) -> dict[Node, None]:
        groups = [waits.get(x, {}) for x in inputs]
        groups += (stands_for.get(control, {control: None}) for control in controls)
        return {
            node: None for group in groups for node in group if node.op not in _NEVER_WAITED_FOR
        }

    for node in in_order([*(value.producer for value in excerpt.fetches), *excerpt.targets]):
        inputs = [sources.get(x, x) for x in node.inputs]
        before = awaited(node.inputs, node.controls)
        if node.op in _PASS_ON and not is_preserved(node):
            stands_for[node] = before | dict.fromkeys(x.producer for x in inputs)
            for index, source in enumerate(inputs):
                sources[node.output(index)] = source
                waits[node.output(index)] = stands_for[node] if len(inputs) > 1 else before
        elif node.op == "Const":  # its users wait in its place
            node.set_inputs(inputs)
            node.set_controls(())
            stands_for[node] = waits[node.output()] = before
        else:
            node.set_inputs(inputs)
            node.set_controls(before)
    fetches = [sources.get(x, x) for x in excerpt.fetches]
    return excerpt._replace(
        fetches=fetches, targets=list(awaited(excerpt.fetches, excerpt.targets))
    )
