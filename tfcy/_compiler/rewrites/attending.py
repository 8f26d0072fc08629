"""Makes one `Attention` of a product, a softmax and a product, with the Maps between them."""

from __future__ import annotations

from collections.abc import Callable, Container
from itertools import pairwise

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Stored
from tfcy._compiler.primitives.map import Map, operation_of
from tfcy._compiler.primitives.products.attention import Attention, Link
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.views import Broadcast, Reshape, Transpose, base_of
from tfcy._compiler.rewrites.algebra import number_of, sole_user, sole_users, unreshaped
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.values import FLOAT, TYPE_NAMES
from tfcy._cpu.program import LIMITS
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, is_at_least, product

_MAX_PATH = 12  # the Maps and reshapes on either side of the softmax
_SMALL_MASK = 1 << 16  # the elements of a mask that is better made once, for all heads
_MAX_OTHERS = LIMITS["operands"] - 4


def recognize_attention(draft: Draft) -> None:
    """Replace `softmax(f(Q K)) V`, where `f` is elementwise, and nothing else needs the scores.

    Needs every user of a value to run, and products that are not yet packed. Ensures that no such
    scores are held in memory, nor a large mask that is made elementwise from vectors.
    """
    for node in draft.builder.scope:
        if node.primitive != RowKernel("softmax", (0,)):
            continue
        before, after = _path_to(node.inputs[0], _MAX_PATH), _path_from(node.output())
        if before and after and _is_attention(before, node, after):
            result = _attention(draft, before, node, after)
            if result is not None:
                after[-1].output().replace_with(result)


def _path_to(scores: Value, length: int) -> list[Node]:
    """Return a product and the nodes from it to `scores`, each with no other user, or []."""
    node = scores.producer
    if sole_user(scores) is None or scores.dtype != FLOAT:
        return []
    if isinstance(node.primitive, Product):
        return [node]
    if _is_flipped(node):  # Keras 3 multiplies the keys by the queries, if its layer has dropout
        return [node.inputs[0].producer, node] if sole_user(node.inputs[0]) else []
    for x in node.inputs if length and isinstance(node.primitive, Map | Reshape) else ():
        if path := _path_to(x, length - 1):
            return [*path, node]
    return []


def _flipping(x: Value) -> tuple[int, ...]:
    """Return the order of axes that transposes each matrix."""
    rank = len(x.shape)
    return (*range(rank - 2), rank - 1, rank - 2)


def _is_flipped(node: Node) -> bool:
    """Tell whether `node` transposes the matrices that a product gives."""
    return node.primitive == Transpose(_flipping(node.output())) and isinstance(
        node.inputs[0].producer.primitive, Product
    )


def _first_scores(before: list[Node]) -> Node:
    """Return the first node of a path that has a row for each query."""
    return next(filter(_is_flipped, before), before[0])


def _path_from(weights: Value) -> list[Node]:
    """Return the nodes from `weights` to a product of which they are the rows, or []."""
    path: list[Node] = []
    for node in sole_users(weights, _MAX_PATH):
        if isinstance(node.primitive, Product):
            return [*path, node] if node.inputs[1] is not weights else []
        if not isinstance(node.primitive, Map | Reshape) or node.output().dtype != FLOAT:
            break
        path.append(node)
        weights = node.output()
    return []


def _is_attention(before: list[Node], softmax: Node, after: list[Node]) -> bool:
    first, last = before[0], after[-1]
    scores = _first_scores(before).output().shape[-2:]
    shapes = [x.output().shape for x in (*before, *after) if operation_of(x)]
    return (
        all(shape[-2:] == scores for shape in (*shapes, last.inputs[0].shape))
        and softmax.output().shape[1] == scores[1]
        and all(node.loop is first.loop for node in (*before, *after))
        and not any(
            isinstance(base_of(x.inputs[1]).producer.primitive, Stored) for x in (first, last)
        )
    )


def _attention(draft: Draft, before: list[Node], softmax: Node, after: list[Node]) -> Value | None:
    first, last = _first_scores(before), after[-1]
    b, scores, result = draft.beside(last), first.output().shape[-2:], last.output()
    queries, keys = before[0].inputs
    if first is not before[0]:
        queries, keys = (b.transpose(x, _flipping(x)) for x in (keys, queries))
        queries = b.broadcast(queries, (*first.output().shape[:-1], queries.shape[-1]))
    # Heads and rows are often one axis for the products. Apart, they need no copies.
    shapes = [x.output().shape for x in (*before, *after) if operation_of(x)]
    if unreshaped(queries).shape[-2:] == queries.shape[-2:]:
        shapes.append(unreshaped(queries).shape)
    batch = max((*shapes, queries.shape), key=len)[:-2]
    inputs = [
        b.reshape(
            b.broadcast(x, (*own.output().shape[:-2], *x.shape[-2:])), (*batch, *x.shape[-2:])
        )
        for own, x in ((first, queries), (first, keys), (last, last.inputs[1]))
    ]
    links = [
        _Links(b, draft.kernels.operations, (*batch, *scores), inputs).of(path)
        for path in (before, [softmax, *after[:-1]])
    ]
    if len(inputs) - 3 > _MAX_OTHERS:
        return None
    names = dict.fromkeys(str(node.key) for node in (softmax, *before, *after))
    primitive = Attention(scores[1], links[0], links[1], tuple(names))
    return b.reshape(b.add(primitive, inputs, FLOAT, (*batch, *result.shape[-2:])), result.shape)


def _typed(operation: str, last_input: Value) -> str:
    return f"{operation}_{TYPE_NAMES[last_input.dtype]}"


class _Links:
    """Turns Maps into the links of one epilogue, and appends what else they read to `inputs`."""

    def __init__(
        self, b: Builder, operations: Container[str], shape: Shape, inputs: list[Value]
    ) -> None:
        self._b, self._operations, self._shape, self._inputs = b, operations, shape, inputs
        self._links: list[Link] = []
        self._room = LIMITS["registers"]
        self._is_large = 1 not in shape[-2:] and not is_at_least(_SMALL_MASK, product(shape[-2:]))

    def of(self, path: list[Node]) -> tuple[Link, ...]:
        """Return the links for the Maps of `path`, whose first node gives the scores."""
        self._room -= sum(map(bool, map(operation_of, path)))
        place: int | None = None
        for earlier, node in pairwise(path):
            if name := operation_of(node):
                place = self._link(name, node.inputs, earlier.output(), place)
        return tuple(self._links)

    def _link(self, name: str, inputs: list[Value], scores: Value, place: int | None) -> int:
        divisor = number_of(inputs[1]) if name == "divide" else None
        if divisor and 1e-30 < abs(divisor) < 1e30:  # a division takes many times as long
            name, inputs = "multiply", [scores, self._b.scalar(1 / divisor, FLOAT)]
        sources = tuple(place if x is scores else self._other(x, self._widened) for x in inputs)
        return self._append(name, inputs[-1], sources)

    def _append(self, name: str, last_input: Value, sources: tuple[int | None, ...]) -> int:
        self._links.append(Link(_typed(name, last_input), sources))
        return len(self._links) - 1

    def _widened(self, x: Value) -> Value:
        """Give a value that has an element for each score, or one for all, the scores' shape."""
        if product(base_of(x).shape) == 1:
            return self._b.broadcast(self._b.reshape(base_of(x), ()), self._shape)
        return self._b.reshape(x, self._shape)

    def _other(self, x: Value, widen: Callable[[Value], Value], depth: int = 24) -> int:
        """Return the source for `widen(x)`. The Maps that make a large mask become links too."""
        b, node = self._b, x.producer
        is_square = (
            bool(node.inputs) and node.inputs[0].shape[-2:] == x.shape[-2:] == self._shape[-2:]
        )
        if self._is_large and is_square and depth:
            if isinstance(node.primitive, Broadcast | Reshape):
                view = b.broadcast if isinstance(node.primitive, Broadcast) else b.reshape
                return self._other(node.inputs[0], lambda y: widen(view(y, x.shape)), depth - 1)
            has_kernel = _typed(operation_of(node), node.inputs[-1]) in self._operations
            if has_kernel and self._room and node not in b.checks:
                self._room -= 1
                sources = tuple(self._other(y, widen, depth - 1) for y in node.inputs)
                return self._append(operation_of(node), node.inputs[-1], sources)
        if (widened := widen(x)) not in self._inputs[3:]:
            self._inputs.append(widened)
        return -self._inputs.index(widened, 3)
