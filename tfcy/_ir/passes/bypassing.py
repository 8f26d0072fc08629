"""Takes the ops that only pass on values or waits out of the way."""

from __future__ import annotations

from tfcy._ir.live import FEED, Excerpt
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.passes.shielding import is_kept

_PASS_ON = ("Identity", "IdentityN", "NoOp", "PlaceholderWithDefault")
_NEVER_WAITED_FOR = ("Const", "VarHandleOp", FEED)


def bypass_identities(excerpt: Excerpt) -> Excerpt:
    """Each other op then takes its inputs from, and waits for, other such ops directly.

    The graph must have no `Switch`, on whose branches an `Identity` is what the ops depend.
    """
    sources: dict[Value, Value] = {}
    waits: dict[Value, dict[Node, None]] = {}  # what a passed-on value waits for, but its source
    stands_for: dict[Node, dict[Node, None]] = {}

    def awaited(inputs: list[Value], controls: list[Node]) -> dict[Node, None]:
        groups = [waits.get(x, {}) for x in inputs]
        groups += (stands_for.get(control, {control: None}) for control in controls)
        return {
            node: None for group in groups for node in group if node.op not in _NEVER_WAITED_FOR
        }

    for node in in_order([*(value.producer for value in excerpt.fetches), *excerpt.targets]):
        inputs, before = (
            [sources.get(x, x) for x in node.inputs],
            awaited(node.inputs, node.controls),
        )
        if node.op in _PASS_ON and not is_kept(node):
            stands_for[node] = before | dict.fromkeys(x.producer for x in inputs)
            for index, source in enumerate(inputs):
                sources[node.output(index)], waits[node.output(index)] = (
                    source,
                    stands_for[node] if len(inputs) > 1 else before,
                )
        else:
            node.set_inputs(inputs)
            node.set_controls(() if node.op == "Const" else before)
            if node.op == "Const":  # whose users wait in its place
                stands_for[node] = waits[node.output()] = before
    fetches = [sources.get(x, x) for x in excerpt.fetches]
    return excerpt._replace(
        fetches=fetches, targets=list(awaited(excerpt.fetches, excerpt.targets))
    )
