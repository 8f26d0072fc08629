"""Cancels the transposes between the layers of a model that has its channels first.

A convolution or a pool gives its result with the channels last, and a `Transpose` shows that with
them first. Here each such transpose sinks past the primitives that take any order of axes, until
it meets its inverse in front of the next layer. What remains is the model with channels last.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.columns import FOLDS, Columns
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.row_routine import RowRoutine
from tfcy._compiler.primitives.views import (
    Broadcast,
    Patches,
    Reshape,
    Slice,
    Transpose,
    copy,
    views_behind,
)
from tfcy._compiler.primitives.window import Window
from tfcy._compiler.rewrites.draft import Draft, drop_unused
from tfcy._compiler.values import inverse_permutation
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.symbols import Shape, product

_Order = Sequence[int]


def sink_transposes(draft: Draft) -> None:
    """Move the transposes that put the channels of images first towards the results.

    Needs `roots`. Ensures that every user of a value runs.
    """
    ordered = in_order(draft.roots)
    seeds = _find_seeds(ordered)
    if not seeds:
        return
    sinking, checks = set(seeds), set(draft.builder.checks)
    for node in ordered:
        if node in checks or (result := _sunk(draft.beside(node), node, sinking)) is None:
            continue
        if isinstance(result.producer.primitive, Transpose):
            sinking.add(result)
        node.output().replace_with(result)
    drop_unused(draft)


def _find_seeds(ordered: list[Node]) -> list[Value]:
    """Return the transposes that put the channels first, in what follows from images.

    A dense layer ends that, so the transposes of attention stay as its own rewrite knows them.
    """
    images: set[Node] = set()
    seeds = []
    for node in ordered:
        primitive = node.primitive
        if isinstance(primitive, Product):
            if any(isinstance(x.primitive, Patches) for x in views_behind(node.inputs[0])):
                images.add(node)
        elif isinstance(primitive, Window | RowRoutine) or any(
            x.producer in images for x in node.inputs
        ):
            images.add(node)
        if node in images and isinstance(primitive, Transpose):
            last = len(primitive.order) - 1
            if primitive.order == (0, last, *range(1, last)):
                seeds.append(node.output())
    return seeds


def _order_of(x: Value) -> _Order:
    assert isinstance(x.producer.primitive, Transpose)
    return x.producer.primitive.order


def _sunk(b: Builder, node: Node, sinking: set[Value]) -> Value | None:
    """Return a primitive's result with the transposes of its inputs moved after it, if it can."""
    primitive, shape = node.primitive, node.output().shape
    if isinstance(primitive, RowKernel | Columns) and primitive.operation in FOLDS:
        return _reduced(b, node, primitive.operation, sinking)
    first = next((x for x in node.inputs if x in sinking), None)
    if first is None and isinstance(primitive, Pad):  # added again, it is shared with an equal one
        return b.pad(node.inputs[0], primitive.widths, node.inputs[1])
    if first is None:
        return None
    [inner], order = first.producer.inputs, _order_of(first)
    back = inverse_permutation(order)
    if isinstance(primitive, Transpose):
        return _transposed(b, first, primitive.order)
    if isinstance(primitive, Reshape):
        return _reshaped(b, first, shape)
    if isinstance(primitive, Map):
        operands = [_transposed(b, x, back) for x in node.inputs]
        result = b.add(primitive, operands, node.output().dtype, inner.shape)
    elif isinstance(primitive, Concat):
        result = b.concat([_transposed(b, x, back) for x in node.inputs], order[primitive.axis])
    elif isinstance(primitive, Pad):
        result = b.pad(inner, [primitive.widths[axis] for axis in back], node.inputs[1])
    elif isinstance(primitive, Slice):
        steps = tuple(primitive.steps[axis] for axis in back)
        result = b.slice(inner, _permuted(primitive.starts, back), steps, _permuted(shape, back))
    elif isinstance(primitive, Broadcast) and len(shape) == len(order):
        result = b.broadcast(inner, _permuted(shape, back))
    else:
        return None
    return b.transpose(result, order)


def _permuted(shape: Shape, order: _Order) -> Shape:
    return tuple(shape[axis] for axis in order)


def _transposed(b: Builder, x: Value, order: _Order) -> Value:
    """Transpose, by way of the transpose or the broadcast that `x` may be."""
    view = x.producer.primitive
    if isinstance(view, Transpose):
        return _transposed(b, x.producer.inputs[0], [view.order[axis] for axis in order])
    if not isinstance(view, Broadcast):
        return b.transpose(x, order)
    [source] = x.producer.inputs
    source = b.reshape(source, (1,) * (len(order) - len(source.shape)) + source.shape)
    small = _transposed(b, source, order)
    if isinstance(small.producer.primitive, Transpose):
        small = copy(b, small)  # once, and not for each image
    return b.broadcast(small, _permuted(x.shape, order))


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """Pair the shortest runs of axes that a reshape turns into one another, without sizes of 1."""
    olds, news = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    groups = []
    while olds or news:
        fitting = (
            (i, j)
            for i in range(1, len(olds) + 1)
            for j in range(1, len(news) + 1)
            if product(_permuted(old, olds[:i])) == product(_permuted(new, news[:j]))
        )
        if (found := next(fitting, None)) is None:
            return None
        groups.append((olds[: found[0]], news[: found[1]]))
        olds, news = olds[found[0] :], news[found[1] :]
    return groups


def _reshaped(b: Builder, x: Value, shape: Shape) -> Value | None:
    """Reshape before a transpose, if the axes that are merged lie side by side there too."""
    [inner], order = x.producer.inputs, _order_of(x)
    if (groups := _groups(x.shape, shape)) is None:
        return None
    groups.sort(key=lambda group: order[group[0][0]])
    places = [order[axis] for olds, _ in groups for axis in olds]
    if places != sorted(places):
        return None
    back = [axis for _, news in groups for axis in news]
    for axis, dim in enumerate(shape):
        if dim == 1:  # After its neighbour, it can be broadcast and then merged with that.
            back.insert(back.index(axis - 1) + 1 if axis else 0, axis)
    return b.transpose(b.reshape(inner, _permuted(shape, back)), inverse_permutation(back))


def _reduced(b: Builder, node: Node, operation: str, sinking: set[Value]) -> Value | None:
    """Reduce before a transpose. The axis to reduce is the second, of `x` or of a reshaped `x`."""
    [given] = node.inputs
    x = given.producer.inputs[0] if isinstance(given.producer.primitive, Reshape) else given
    if x not in sinking or (groups := _groups(x.shape, given.shape)) is None:
        return None
    axes = next((olds for olds, news in groups if news == [1]), None)
    if axes is None:
        return None
    order = _order_of(x)
    total = b.transpose(b.reduce(operation, x.producer.inputs[0], [order[i] for i in axes]), order)
    shape = node.output().shape
    later = _reshaped(b, total, shape) if isinstance(total.producer.primitive, Transpose) else None
    return later or b.reshape(total, shape)
