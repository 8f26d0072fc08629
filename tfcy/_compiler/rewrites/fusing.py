"""Groups elementwise primitives into chains, whose inner values stay in registers."""

from __future__ import annotations

from tfcy._compiler.epilogues import ADJUSTING
from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.map import Map, operation_of
from tfcy._compiler.primitives.views import Rearrangement
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.values import FLOAT
from tfcy._cpu.program import LIMITS
from tfcy._ir.node import Node, Value


def fuse_chains(draft: Draft) -> None:
    """Let a Map join a chain if only that chain uses it.

    One that may become an adjustment of a product's or a window's tiles stays alone.

    Needs `weights`, and each primitive in its final loop. Ensures that every Map of a call is in
    exactly one of `chains`.
    """
    nodes = [node for node in draft.in_each_call if node not in draft.weights]
    alone: set[Node] = set()
    for node in nodes:
        if operation_of(node) in ADJUSTING and node.output().dtype == FLOAT:
            sources = filter(None, map(_sole_source, node.inputs))
            if any(primitive_of(source).has_epilogue or source in alone for source in sources):
                alone.add(node)
    chains = draft.chains
    last_of: dict[Node, Node] = {}
    for node in reversed(nodes):
        if isinstance(node.primitive, Map):
            lasts = {last_of.get(user) for user, _ in node.output().users}
            last = lasts.pop() if len(lasts) == 1 else None
            is_open = last and last not in alone and len(chains[last]) < LIMITS["registers"]
            if last is None or not is_open or node in alone or last.loop is not node.loop:
                last = node
            last_of[node] = last
            chains.setdefault(last, []).insert(0, node)


def _sole_source(value: Value) -> Node | None:
    """Return what computes a value, if that and each view on the way has no other use."""
    while len(value.users) == 1:
        if not isinstance(value.producer.primitive, Rearrangement):
            return value.producer
        value = value.producer.inputs[0]
    return None
