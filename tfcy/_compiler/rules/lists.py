"""Rules for tensor lists and TensorFlow 1's tensor arrays, as recurrent layers use them.

Such a list is made from a tensor, or reserved and then filled by one loop, item by item. For any
other use, see `list_edits`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfcy import specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.loop import item_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Decomposer, control_rule
from tfcy._compiler.rules.picking import take
from tfcy._compiler.rules.table import dtype_attr, expect, measured_size, size, sizes
from tfcy._compiler.values import INT32, carried_dtype, measured_in
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least, maximum


class _Read(NamedTuple):
    """`length` items from `start` on. A start that only a call decides is a tensor."""

    start: Dim | Value
    length: Dim


@dataclass(eq=False)
class _Array:
    """What has happened to a tensor array, whose items may be set once, and perhaps read once."""

    loops: list[Value]  # the iterations of those that it was made in
    clears_after_read: bool
    item_shape: specs.Shape
    may_grow: bool
    is_written: bool = False
    reads: list[_Read] = field(default_factory=list)


class TensorList(NamedTuple):
    """A tensor list or a tensor array, outside the loop that fills it."""

    length: Dim
    items: Value | None = None
    """All its items, stacked. None while it is only reserved."""
    may_have_gaps: bool = True
    """Whether an item that was never set may be read, as zeros."""
    item_shape: Sequence[Dim] = ()
    """The declared shape of an item, with -1 for any size."""
    array: _Array | None = None
    """Set if this stands for the handle of a tensor array."""

    def restorer(self) -> Callable[[], None]:
        """Return a function that takes back all later reads and writes of its tensor array."""
        array = self.array
        before = {} if array is None else {"is_written": array.is_written, "reads": [*array.reads]}
        return lambda: None if array is None else vars(array).update(before)


class ListInLoop(NamedTuple):
    """A list inside the loop that fills it, with the item that one iteration sets at `place`."""

    loop: Value
    position: int
    place: Value | None = None
    item: Value | None = None
    is_appended: bool = False
    """Whether the loop adds each item to a tensor that grows, and need not know their number."""
    may_grow: bool = False
    """Whether `place` may be beyond the list."""
    length: Value | None = None
    """Set while that is the number of the iteration."""


class JoinedList(NamedTuple):
    """A list of which nothing is needed but the concatenation of its items."""

    rows: Value


class ListSoFar(NamedTuple):
    """A list that may have no items yet, and whose items' shape only the first of them shows."""

    length: Dim
    items: Value
    """Up to the last that has been set."""


def resized(b: Builder, items: Value, length: Dim) -> Value:
    missing = maximum(length - items.shape[0], 0)
    widths = [(0, missing), *[(0, 0)] * (len(items.shape) - 1)]
    return b.slice_axis(b.pad(items, widths, b.scalar(0, items.dtype)), 0, 0, length)


def completed(b: Builder, whole: ListSoFar) -> TensorList:
    b.require(whole.items.shape[0], 1, "its list has no items")
    items = resized(b, whole.items, maximum(whole.length, whole.items.shape[0]))
    return TensorList(items.shape[0], items)


def is_unset(x: Any) -> bool:
    """Tell whether something is a tensor list that has only been reserved."""
    return isinstance(x, TensorList) and x.items is None and x.array is None


def tensor_of(x: Any) -> Any:
    return x.items if isinstance(x, TensorList | ListSoFar) else x


def with_tensor(given: Any, x: Value) -> Any:
    """Return `x`, as the items of a list if `given` is one."""
    if isinstance(given, ListSoFar):
        return given._replace(items=x)
    return given._replace(length=x.shape[0], items=x) if isinstance(given, TensorList) else x


def items_of(b: Builder, whole: Any, node: Node) -> Value:
    """Return all items of a list. If none was set, they are zeros of the declared shape."""
    if isinstance(whole, ListSoFar):
        whole = completed(b, whole)
    if is_unset(whole):
        expect(whole.item_shape and -1 not in whole.item_shape, "its items have no known shape")
        return b.fill(
            0, carried_dtype(dtype_attr(node, "element_dtype")), (whole.length, *whole.item_shape)
        )
    if not isinstance(whole, TensorList) or whole.items is None:
        raise Unsupported("its list is neither made from a tensor nor filled by a loop")
    attr = "dtype" if node.op.startswith("TensorArray") else "element_dtype"
    expect(
        whole.items.dtype == carried_dtype(dtype_attr(node, attr)),
        "it reads its list as another dtype",
    )
    return whole.items


def tensor(x: Any, min_rank: int = 0) -> Value:
    if not isinstance(x, Value) or len(x.shape) < min_rank:
        raise Unsupported("an input does not fit")
    return x


@control_rule("TensorListFromTensor")
def _from_tensor(decomposer: Decomposer, node: Node, x: Any, item_shape: Any) -> list[TensorList]:
    return [TensorList(tensor(x, 1).shape[0], x)]


@control_rule("TensorListReserve")
def _reserve(decomposer: Decomposer, node: Node, item_shape: Any, length: Any) -> list[TensorList]:
    count = measured_size(decomposer.builder, tensor(length))
    decomposer.builder.require(count, 0, "its length is negative")
    return [TensorList(count, item_shape=declared_shape(item_shape))]


def declared_shape(item_shape: Any) -> Sequence[Dim]:
    """Return the shape that a list declares for its items, as far as that is known."""
    expect(tensor(item_shape).shape or size(item_shape) == -1, "its items' shape is a number")
    return sizes(item_shape) if item_shape.shape and item_shape.known is not None else ()


@control_rule("TensorArrayV3")
def _new_array(decomposer: Decomposer, node: Node, length: Any) -> list[TensorList]:
    """Return the list as both handle and flow, since the flow orders reads and writes."""
    may_grow = node.attr("dynamic_size").b
    decomposer.builder.require(size(length), 0 if may_grow else 1, "it is empty")
    array = _Array(
        list(decomposer.iterations),
        node.attr("clear_after_read").b,
        specs.shape_from_proto(node.attr("element_shape").shape),
        may_grow,
    )
    return [TensorList(size(length), None, node.attr("identical_element_shapes").b, (), array)] * 2


def _array(handle: Any) -> _Array:
    if not isinstance(handle, TensorList) or handle.array is None:
        raise Unsupported("its tensor array is not known")
    return handle.array


def _note_write(b: Builder, handle: Any, shape: Sequence[Dim], loops: list[Value]) -> None:
    """Record that an array is filled with items of `shape`, once in each iteration of `loops`."""
    array = _array(handle)
    if array.item_shape is not None:
        expect(len(shape) == len(array.item_shape), "its items have another rank")
        for dim, declared in zip(shape, array.item_shape, strict=True):
            b.unify(dim, dim if declared is None else declared)
    expect(not array.is_written and loops == array.loops, "it may set an item twice")
    array.is_written = True


def _note_read(decomposer: Decomposer, handle: Any, read: _Read, loops: list[Value]) -> None:
    """Record a read in each iteration of `loops`, and check that its items were not cleared."""
    array, b = _array(handle), decomposer.builder
    if not array.clears_after_read:
        return
    expect(loops == array.loops, "it may read an item of a tensor array twice")
    for earlier in array.reads:
        if not _ends_before(read, earlier) and not _ends_before(earlier, read):
            first, second = (_start(b, x) for x in (read, earlier))
            gap = b.map("subtract", second, first)
            is_before = b.map("less_equal", b.scalar(read.length, INT32), gap)
            is_after = b.map("less_equal", gap, b.scalar(-earlier.length, INT32))
            b.map("check", b.map("or", is_before, is_after))
            decomposer.compares_reads = True
    array.reads.append(read)


def _start(b: Builder, read: _Read) -> Value:
    return read.start if isinstance(read.start, Value) else b.scalar(read.start, INT32)


def _ends_before(a: _Read, b: _Read) -> bool:
    """Tell whether it is certain that all items of `a` come before those of `b`."""
    if isinstance(a.start, Value) or isinstance(b.start, Value):
        return False
    return is_at_least(b.start, a.start + a.length)


@control_rule("TensorListLength TensorArraySizeV3")
def _length(decomposer: Decomposer, node: Node, *inputs: Any) -> list[Value]:
    b, whole = decomposer.builder, inputs[-1]
    if isinstance(whole, ListInLoop) and whole.length is not None:
        return [whole.length]
    if isinstance(whole, ListSoFar):
        return [b.scalar(maximum(whole.length, whole.items.shape[0]), INT32)]
    expect(isinstance(whole, TensorList), "its list is being filled")
    return [b.scalar(whole.length, INT32)]


@control_rule("TensorListStack")
def _stack(decomposer: Decomposer, node: Node, whole: Any, item_shape: Any) -> list[Value]:
    b = decomposer.builder
    items = items_of(b, whole, node)
    if (count := node.attr("num_elements").i) != -1:
        b.unify(items.shape[0], count)
    has_shape = tensor(item_shape).known is not None and -1 not in item_shape.known.flat
    if measured_in(items.shape[0]) and not has_shape:
        b.assume(items.shape[0], 1, "it is empty, and may not know its items' shape")
    return [items]


def _check_in_order(b: Builder, indices: Any, length: Dim) -> None:
    """Add a check that `indices` are 0 to `length - 1`."""
    expect(len(tensor(indices).shape) == 1, "its indices are no vector")
    b.unify(indices.shape[0], length)
    b.map("check", b.map("equal", indices, b.cast(b.count_to(length), INT32)))


@control_rule("TensorArrayScatterV3")
def _scatter(
    decomposer: Decomposer, node: Node, handle: Any, indices: Any, x: Any, old: Any
) -> list[TensorList]:
    expect(isinstance(old, TensorList) and old.items is None, "its array is not empty")
    _note_write(decomposer.builder, handle, tensor(x, 1).shape[1:], decomposer.iterations)
    _check_in_order(
        decomposer.builder, indices, decomposer.builder.unify(old.length, tensor(x, 1).shape[0])
    )
    return [TensorList(x.shape[0], x)]


@control_rule("TensorArrayGatherV3")
def _gather(
    decomposer: Decomposer, node: Node, handle: Any, indices: Any, whole: Any
) -> list[Value]:
    items = items_of(decomposer.builder, whole, node)
    _check_in_order(decomposer.builder, indices, whole.length)
    _note_read(decomposer, handle, _Read(0, whole.length), decomposer.iterations)
    return [items]


@control_rule("TensorListGetItem TensorArrayReadV3")
def _get_item(decomposer: Decomposer, node: Node, first: Any, index: Any, last: Any) -> list[Value]:
    b = decomposer.builder
    items = items_of(b, first if node.op == "TensorListGetItem" else last, node)
    expect(not tensor(index).shape, "its index is no scalar")
    if node.op == "TensorArrayReadV3":
        _note_read(decomposer, first, *_read_at(decomposer, index, _array(first)))
    if index not in decomposer.counters:
        return [take(b, items, index, 0)]
    iteration, start, count = decomposer.counters[index]
    length, end = items.shape[0], start + count
    if not is_at_least(length, end) and (measured_in(length) or is_at_least(end, length + 1)):
        return [take(b, items, index, 0)]  # The list may grow in time, or the loop may end early.
    b.require(start, 0, "it reads before its list")
    b.require(length, end, "it reads beyond its list")
    return [item_of(b, iteration, b.slice_axis(items, 0, start, count))]


def _read_at(decomposer: Decomposer, index: Value, array: _Array) -> tuple[_Read, list[Value]]:
    """Return the items that a read at `index` takes, and the loops that would repeat it."""
    loops, counter = decomposer.iterations, decomposer.counters.get(index)
    if counter and loops == [*array.loops, counter.iteration]:
        return _Read(counter.start, counter.max_iterations), array.loops
    return _Read(index if index.known is None else size(index), 1), loops


@control_rule("TensorArrayWriteV3")
def _write(
    decomposer: Decomposer, node: Node, handle: Any, index: Any, x: Any, flow: Any
) -> list[ListInLoop]:
    written = set_in_loop(flow, index, x, _array(handle).may_grow)
    expect(index.known is None, "it may set an item twice")
    _note_write(decomposer.builder, handle, x.shape, decomposer.iterations[:-1])
    return [written]


def set_in_loop(old: Any, index: Any, x: Any, may_grow: bool) -> ListInLoop:
    if not isinstance(old, ListInLoop) or old.item is not None:
        raise Unsupported("it is not a loop's one write to a list")
    expect(old.is_appended or not may_grow, "its list may grow")
    return old._replace(place=tensor(index), item=tensor(x), may_grow=may_grow, length=None)
