"""Bounds the work that is taken out of a loop, and the memory that its results hold.

The builder puts a primitive into a loop only if it depends on that loop's counter. Here, products
of a loop's items are made for several iterations at once, and some invariants move back inside.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

from tfcy._compiler.primitives.loop import Carry, First, Item, Loop, depth_of
from tfcy._compiler.primitives.products.product import ItemProduct, Product
from tfcy._compiler.primitives.views import Reshape, View
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.steps import ceil_div
from tfcy._ir.node import Node
from tfcy._ir.symbols import Dim, floordiv, is_at_least, maximum, product

_BLOCK_ELEMENTS = 1 << 19  # of the products that are made at once, unless one alone has more
_SMALL_ELEMENTS = 1 << 14
# A loop holds this many blocks, and this many large invariants. TensorFlow holds at least one.
_MAX_HELD = 4


def block_products(draft: Draft) -> None:
    """Make an `ItemProduct` of the product of a loop's item and an invariant matrix.

    One product of many rows uses the matrix far better than many of few rows, as in an LSTM.

    Needs products that are all used, and not yet packed. Ensures that a loop holds only a few
    blocks, of bounded size. The items that were multiplied may be left unused.
    """
    held: Counter[Node | None] = Counter()
    for node in draft.builder.scope:
        if not isinstance(node.primitive, Product) or len(node.output().shape) != 2:
            continue
        rows, matrix = node.inputs
        item = (
            rows.producer.inputs[0].producer
            if isinstance(rows.producer.primitive, Reshape)
            else rows.producer
        )
        if not isinstance(item.primitive, Item) or depth_of(matrix.producer.loop) >= depth_of(
            item.loop
        ):
            continue
        iteration, items = item.inputs
        length = _block_length(items.shape[0], product(node.output().shape))
        if length != 1 and held[item.loop] < _MAX_HELD:
            held[item.loop] += 1
            node.become(ItemProduct.__name__, [items, matrix, iteration])
            node.primitive = ItemProduct(length, rows.shape[1], None)


def _block_length(iterations: Dim, elements: Dim) -> Dim:
    """Return the length of the fewest equal blocks that are small enough and cover a loop."""
    longest = maximum(floordiv(_BLOCK_ELEMENTS, elements), 1)
    if 1 in (longest, iterations):
        return 1
    return maximum(ceil_div(iterations, maximum(ceil_div(iterations, longest), 1)), 1)


def place_invariants(draft: Draft) -> None:
    """Move invariants back into the loops that they were written in, where hoisting would cost.

    A loop holds only a few large invariants, and computes any others in each iteration. And a loop
    that may not iterate, as a branch may not, computes them in its first iteration. The `loop` of
    those becomes a `First` node, whose own `loop` is the `Iteration`.

    Needs `ordered` and `weights`. Ensures that each primitive's `loop` is final.
    """
    ordered, weights, checks = draft.ordered, draft.weights, draft.builder.checks
    loops = {x: x.primitive for x in ordered if isinstance(x.primitive, Loop)}
    if not loops:
        return
    # An `ItemProduct` must run in each iteration of its own loop, or it could miss a block.
    pinned = (
        node for node in ordered if node in weights or isinstance(node.primitive, ItemProduct)
    )
    limits = _find_limits(ordered, {*checks, *pinned})
    repeated = _find_excess(ordered, limits)
    firsts: dict[Node, Node] = {}
    for loop, primitive in loops.items():
        iteration, condition = loop.inputs[:2]
        if condition.known is None or not _is_positive(primitive):
            first = firsts[iteration.producer] = Node(loop.name, First.__name__)
            first.loop, first.primitive = iteration.producer, First(depth_of(iteration.producer))
    for node in ordered:
        entered = [x for x in _enclosing(limits[node]) if depth_of(x) > depth_of(node.loop)]
        if entered:
            own = entered[:1] if node in repeated else [firsts[x] for x in entered if x in firsts]
            node.loop = max([node.loop, *own, *(x.producer.loop for x in node.inputs)], key=_rank)


def _is_positive(loop: Loop) -> bool:
    """Tell whether a loop's count is at least 1, as it must be if the loop fills a list."""
    return bool(loop.stacks) or is_at_least(loop.max_iterations, 1)


def _rank(place: Node | None) -> tuple[int, bool]:
    """Order the places where a primitive may be computed, from the outermost inwards."""
    return depth_of(place), place is not None and not isinstance(place.primitive, First)


def _enclosing(iteration: Node | None) -> Iterator[Node]:
    """Yield a loop's `Iteration`, and those of the loops around it."""
    while iteration is not None:
        yield iteration
        iteration = _outer(iteration)


def _outer(iteration: Node) -> Node | None:
    return iteration.inputs[0].producer if iteration.inputs else None


def _common(a: Node | None, b: Node | None) -> Node | None:
    """Return the innermost loop that holds both."""
    around = set(_enclosing(b))
    return next((iteration for iteration in _enclosing(a) if iteration in around), None)


def _find_limits(ordered: list[Node], pinned: Container[Node]) -> dict[Node, Node | None]:
    """Return, for each primitive, the innermost loop that it was written in and has all its uses.

    What a loop needs to start, or to test its condition, counts as used outside it.
    """
    limits = {node: node.written_in for node in ordered}
    for node in reversed(ordered):
        if node in pinned:
            limits[node] = _common(limits[node], node.loop)
        for position, x in enumerate(node.inputs):
            used_in = limits[node]
            if isinstance(node.primitive, Carry):
                used_in = _common(used_in, _outer(node.inputs[0].producer))
            elif isinstance(node.primitive, Loop) and position != 1 and used_in is node.loop:
                used_in = node.inputs[0].producer
            limits[x.producer] = _common(limits[x.producer], used_in)
    return limits


def _find_excess(ordered: list[Node], limits: dict[Node, Node | None]) -> set[Node]:
    """Return the large invariants that their loops would have to hold, beyond the first few."""
    excess: set[Node] = set()
    held: Counter[Node | None] = Counter()
    views_in_use: set[Node] = set()  # those that each iteration reads
    for node in reversed(ordered):
        if depth_of(limits[node]) <= depth_of(node.loop):
            continue
        is_held = any(
            depth_of(user.loop) > depth_of(node.loop) or user in excess or user in views_in_use
            for user, _ in node.output().users
        )
        if is_held and isinstance(node.primitive, View):
            views_in_use.add(node)
        elif is_held and not is_at_least(_SMALL_ELEMENTS, product(node.output().shape)):
            held[limits[node]] += 1
            if held[limits[node]] > _MAX_HELD:
                excess.add(node)
    return excess
