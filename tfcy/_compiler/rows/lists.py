"""Rules for tensor lists, and for the tensor arrays of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfcy import specs
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.facts import Cursor, Positions
from tfcy._compiler.rows.ops import either
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import same_axes
from tfcy._compiler.rows.rules import output_dtype, rule
from tfcy._compiler.rows.sizes import varies
from tfcy._compiler.rules.table import expect, size, sizes
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim

LIST_INPUTS = {
    **dict.fromkeys(["TensorListSetItem", "TensorListGetItem", "TensorListStack"], 0),
    **{"TensorArraySizeV3": 1, "TensorArrayReadV3": 2, "TensorArrayGatherV3": 2},
    **{"TensorArrayWriteV3": 3, "TensorArrayScatterV3": 3},
}
"""The position of the input that is a `TracedList`. For a tensor array, that is its flow."""


class TracedList(NamedTuple):
    """What the row analysis knows about a tensor list or a tensor array."""

    length: Dim
    items: Value | None
    """All its items, stacked. None until the first is set."""
    is_mapped: bool = False
    """A loop over the rows has set each item from its own row, but their shape is not known."""


@rule("TensorListFromTensor")
def _list_from_tensor(
    b: PositionTracer, node: Node, x: Value, item_shape: Value
) -> list[TracedList]:
    return [_as_list(x)]


@rule("TensorListReserve")
def _reserve_list(
    b: PositionTracer, node: Node, item_shape: Value, length: Value
) -> list[TracedList]:
    is_fixed = length.known is None and b.roles[length] is None
    return [TracedList(b.new_size() if is_fixed else size(length), None)]


@rule("TensorListSetItem")
def _set_item(
    b: PositionTracer, node: Node, old: TracedList, index: Value, x: Value
) -> list[TracedList]:
    expect(not varies(old.length), "it fills a list row by row")
    length = b.new_size() if node.attr("resize_if_index_out_of_bounds").b else old.length
    items = b.opaque([x, index], [same_axes(len(x.shape), 1), {}], x.dtype, (length, *x.shape))
    return [TracedList(length, items if old.items is None else either(b, old.items, items))]


@rule("TensorListGetItem")
def _get_item(
    b: PositionTracer, node: Node, whole: TracedList, index: Value, *item_shape: Value
) -> Value:
    items = _items(whole)
    if isinstance(cursor := b.facts.get(index), Cursor):
        return b.item_at(items, cursor)
    axes = {axis + 1: axis for axis in range(len(items.shape) - 1)}
    expect(not varies(whole.length), "it reads a list row by row")
    return b.opaque([items, index], [axes, {}], items.dtype, items.shape[1:])


@rule("TensorListStack")
def _stack_list(b: PositionTracer, node: Node, whole: TracedList, item_shape: Value) -> Value:
    if not whole.is_mapped:
        return _items(whole)
    return _mapped(b, node, whole, [None if dim == -1 else dim for dim in sizes(item_shape)])


def _mapped(b: PositionTracer, node: Node, whole: TracedList, shape: Sequence[Any] | None) -> Value:
    """Stack items whose shape only the op declares. It fails unless they all have one."""
    expect(shape is not None and not varies(*filter(None, shape)), "its items have no shape")
    return b.given(output_dtype(node), (whole.length, *b.new_shape(shape or ())))


@rule("TensorArrayV3")
def _new_array(b: PositionTracer, node: Node, length: Value) -> list[Value | TracedList]:
    """Return a handle, and a list as the flow, since the flow orders reads and writes."""
    is_fixed = b.is_shared(length)
    expect(is_fixed or not node.attr("dynamic_size").b, "it may grow beyond the rows")
    return [b.given(length.dtype, ()), TracedList(b.new_size() if is_fixed else size(length), None)]


@rule("TensorArraySizeV3")
def _array_size(b: PositionTracer, node: Node, handle: Value, whole: TracedList) -> Value:
    return (
        b.scalar(whole.length, handle.dtype) if varies(whole.length) else b.given(handle.dtype, ())
    )


@rule("TensorArrayWriteV3")
def _write_array(
    b: PositionTracer, node: Node, handle: Value, index: Value, x: Value, old: TracedList
) -> list[TracedList]:
    return _set_item(b, node, old, index, x)


@rule("TensorArrayScatterV3")
def _scatter_array(
    b: PositionTracer, node: Node, handle: Value, indices: Value, x: Value, old: TracedList
) -> list[TracedList]:
    if _takes_all_rows(b, indices, old) and x.shape[:1] == indices.shape:
        return [_as_list(x)]
    return _set_item(b, node, old, indices, _get_item(b, node, _as_list(x), indices))


@rule("TensorArrayReadV3")
def _read_array(
    b: PositionTracer, node: Node, handle: Value, index: Value, whole: TracedList
) -> Value:
    return _get_item(b, node, whole, index)


@rule("TensorArrayGatherV3")
def _gather_array(
    b: PositionTracer, node: Node, handle: Value, indices: Value, whole: TracedList
) -> Value:
    if _takes_all_rows(b, indices, whole):
        shape = specs.shape_from_proto(node.attr("element_shape").shape)
        return _mapped(b, node, whole, shape) if whole.is_mapped else _items(whole)
    expect(len(indices.shape) == 1 and not varies(indices.shape[0]), "it reads row by row")
    item = _get_item(b, node, whole, indices)
    axes = [same_axes(len(item.shape), 1)]
    return b.opaque([item], axes, item.dtype, (indices.shape[0], *item.shape))


def _takes_all_rows(b: PositionTracer, indices: Value, whole: TracedList) -> bool:
    fact = b.facts.get(indices)
    return isinstance(fact, Positions) and fact.is_range and fact.into == whole.length


def _as_list(x: Value) -> TracedList:
    expect(x.shape, "its input is a scalar")
    return TracedList(x.shape[0], x)


def _items(whole: TracedList) -> Value:
    if whole.items is None:
        raise Unsupported("its list is empty")
    return whole.items
