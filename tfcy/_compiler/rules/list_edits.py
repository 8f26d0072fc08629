"""Rules for the ops that change a tensor list at will, such as a decoder's growing `TensorArray`.

Such a list is one tensor of all its items.

Limits: The kernels take a list whose items all have one shape, or one that a loop fills in order
and that is then only concatenated.
"""

from __future__ import annotations

from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.overwrite import overwrite
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Decomposer, control_rule
from tfcy._compiler.rules.lists import (
    JoinedList,
    ListInLoop,
    ListSoFar,
    TensorList,
    declared_shape,
    items_of,
    resized,
    set_in_loop,
    tensor,
)
from tfcy._compiler.rules.picking import take
from tfcy._compiler.rules.selecting import stitch
from tfcy._compiler.rules.table import dtype_attr, expect, measured_size
from tfcy._compiler.values import INT32, INT64, carried_dtype
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim


def _items_like(b: Builder, whole: Any, item: Value) -> Value:
    """Return the items of a list that is to get `item`. Those that were never set are zeros."""
    if not isinstance(whole, TensorList) or whole.array is not None:
        raise Unsupported("it is not a loop's one write to a list")
    shapes = [whole.item_shape] if whole.item_shape else []
    if whole.items is not None:
        expect(whole.items.dtype == item.dtype, "its list has another dtype")
        shapes.append(whole.items.shape[1:])
    for shape in shapes:
        expect(len(shape) == len(item.shape), "its list's items have another rank")
        for wanted, given in zip(shape, item.shape, strict=True):
            b.unify(given if wanted == -1 else wanted, given)
    if whole.items is None:
        return b.fill(0, item.dtype, (whole.length, *item.shape))
    return whole.items


def _with_items(whole: TensorList, items: Value) -> list[TensorList]:
    return [whole._replace(length=items.shape[0], items=items)]


@control_rule("EmptyTensorList")
def _empty(decomposer: Decomposer, node: Node, item_shape: Any, most: Any) -> list[TensorList]:
    expect(tensor(most).known is not None and most.known.item() == -1, "its length has a limit")
    return [TensorList(0, item_shape=declared_shape(item_shape))]


@control_rule("TensorListSetItem")
def _set_item(decomposer: Decomposer, node: Node, whole: Any, index: Any, x: Any) -> list[Any]:
    b, may_grow = decomposer.builder, node.attr("resize_if_index_out_of_bounds").b
    if isinstance(whole, ListInLoop):
        return [set_in_loop(whole, index, x, may_grow)]
    expect(not tensor(index).shape, "its index is no scalar")
    place = measured_size(b, index)
    b.require(place, 0, "its index is negative")
    if not may_grow and isinstance(whole, TensorList | ListSoFar):
        b.require(whole.length, place + 1, "its index is beyond its list")
    if isinstance(whole, ListSoFar):
        rows, *shape = whole.items.shape
        for old, new in zip(shape, tensor(x).shape, strict=True):
            b.unify(rows * (old - new), 0)
        items = _with_row(b, b.reshape(whole.items, (rows, *x.shape)), x, place, True)
        return [whole._replace(items=items)]
    return _with_items(whole, _with_row(b, _items_like(b, whole, tensor(x)), x, place, may_grow))


def _with_row(b: Builder, items: Value, x: Value, place: Dim, may_grow: bool) -> Value:
    rows = symbols.maximum(items.shape[0], place + 1) if may_grow else None
    row = b.reshape(x, (1, *items.shape[1:]))
    return overwrite(b, items, row, (place, *[0] * len(x.shape)), rows)


@control_rule("TensorListPushBack")
def _push(decomposer: Decomposer, node: Node, whole: Any, x: Any) -> list[TensorList]:
    b = decomposer.builder
    items = _items_like(b, whole, tensor(x))
    return _with_items(whole, _with_row(b, items, x, items.shape[0], True))


@control_rule("TensorListPopBack")
def _pop(decomposer: Decomposer, node: Node, whole: Any, item_shape: Any) -> list[Any]:
    b, items = decomposer.builder, items_of(decomposer.builder, whole, node)
    b.require(items.shape[0], 1, "Trying to pop from an empty list")
    rest = items.shape[0] - 1
    last = b.reshape(b.slice_axis(items, 0, rest, 1), items.shape[1:])
    return [*_with_items(whole, b.slice_axis(items, 0, 0, rest)), last]


@control_rule("TensorListResize")
def _resize(decomposer: Decomposer, node: Node, whole: Any, size: Any) -> list[TensorList]:
    b = decomposer.builder
    expect(isinstance(whole, TensorList), "its list is being filled")
    length = measured_size(b, tensor(size))
    b.require(length, 0, "its size is negative")
    if whole.items is None:
        return [whole._replace(length=length)]
    return _with_items(whole, resized(b, whole.items, length))


@control_rule("TensorListGather")
def _gather(decomposer: Decomposer, node: Node, whole: Any, indices: Any, _: Any) -> list[Value]:
    b = decomposer.builder
    expect(len(tensor(indices).shape) == 1, "its indices are no vector")
    return [take(b, items_of(b, whole, node), indices, 0)]


@control_rule("TensorListScatterIntoExistingList")
def _scatter(decomposer: Decomposer, node: Node, whole: Any, x: Any, indices: Any) -> list[Any]:
    b = decomposer.builder
    expect(len(tensor(indices).shape) == 1, "its indices are no vector")
    b.unify(indices.shape[0], tensor(x, 1).shape[0])
    items = _items_like(b, whole, b.fill(0, x.dtype, x.shape[1:]))
    places = b.cast(b.count_to(items.shape[0]), INT32)
    return _with_items(whole, stitch(b, [places, indices], [items, x]))


@control_rule("TensorListConcat TensorListConcatV2")
def _concat(decomposer: Decomposer, node: Node, whole: Any, *hints: Any) -> list[Value]:
    b = decomposer.builder
    expect(not hints or tensor(hints[1]).shape == (0,), "it is given its items' lengths")
    if isinstance(whole, JoinedList):
        dtype = carried_dtype(dtype_attr(node, "element_dtype"))
        expect(whole.rows.dtype == dtype, "it reads its list as another dtype")
        return [whole.rows]
    items = items_of(b, whole, node)
    expect(len(items.shape) > 1, "its items are scalars")
    count, length, *rest = items.shape
    return [b.reshape(items, (count * length, *rest)), b.fill(length, INT64, (count,))]
