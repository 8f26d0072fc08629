"""Sets apart the weights, which no input affects."""

from __future__ import annotations

from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.ends import Stored
from tfcy._compiler.primitives.views import View, base_of
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.values import STRING, is_static
from tfcy._ir.node import Node, in_order
from tfcy._ir.symbols import is_at_least, product

_MAX_GROWTH = 1 << 16  # elements that a computed weight may have beyond those of its sources


def choose_weights(draft: Draft) -> None:
    """Choose what is computed once, when the program is linked, and not in each call.

    Needs the final set of primitives, with `roots`. Ensures that `ordered`, `weights` and
    `in_each_call` are set.
    """
    draft.ordered = in_order(draft.roots)
    draft.weights = find_weights(draft.ordered, draft.builder.checks)
    draft.in_each_call = in_order(draft.roots, draft.weights)


def find_weights(ordered: list[Node], checks: list[Node]) -> set[Node]:
    """Return the nodes that no input affects, and that are worth keeping. Views are not."""
    fixed: set[Node] = set()
    may_fail = set(checks)
    for node in ordered:
        primitive = primitive_of(node)
        if not primitive.may_be_weight or node in may_fail:
            continue
        # Computed strings would point into their sources, or into the memory of a run.
        if node.output().dtype == STRING and not isinstance(primitive, Stored | View):
            continue
        if not all(x.producer in fixed for x in node.inputs):
            continue
        if not is_static(node.output().shape) or not is_static(primitive.sizes()):
            continue
        if primitive.may_outgrow_inputs or _stays_small(node):
            fixed.add(node)
    return {node for node in fixed if not isinstance(node.primitive, View)}


def _stays_small(node: Node) -> bool:
    sources = sum(product(base_of(x).shape) for x in node.inputs)
    return is_at_least(2 * sources + _MAX_GROWTH, product(node.output().shape))
