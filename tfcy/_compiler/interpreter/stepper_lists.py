"""Tensor lists and TensorFlow 1's tensor arrays for the `Stepper`, with all their checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfcy import specs
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import dtype_attr, expect, verify
from tfcy._compiler.values import carried_dtype, zeros
from tfcy._cpu.program import LIMITS
from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import Node
from tfcy._ir.registry import registrar
from tfcy.errors import UnimplementedError

LIST_STEPS: dict[str, Callable[..., Sequence[Any]]] = {}
"""Each takes the op's node and its inputs, and returns its outputs."""
_step = registrar(LIST_STEPS)
_FLOW = Constant.from_array(np.zeros((), np.float32))


@dataclass
class _Items:
    """A tensor list, which never changes, or a tensor array, which does."""

    dtype: np.dtype[Any]
    length: int
    item_shape: specs.Shape
    items: dict[int, Array] = field(default_factory=dict)  # those that have been set
    array_op: Node | None = None
    cleared: set[int] = field(default_factory=set)

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        verify(dtype == self.dtype, "its items are {}, and not {}", self.dtype, dtype)

    def check_index(self, index: int, verb: str) -> None:
        reason = "Trying to {} element {} in a list with {} elements"
        verify(0 <= index < self.length, reason, verb, index, self.length)

    def stacked(self, items: Sequence[Array], item_shape: specs.Shape) -> list[Constant]:
        if not items:
            return [Constant.from_array(zeros((0, *_fully_known(item_shape)), self.dtype))]
        if not items[0].size:  # TensorFlow then does not compare the shapes.
            return [Constant.from_array(zeros((len(items), *items[0].shape), self.dtype))]
        for item in items:
            _merged(items[0].shape, item.shape)
        return [Constant.from_array(np.stack(items))]


def length_of(x: Any) -> int:
    """Return the length of a list, or 0 for anything else."""
    return x.length if isinstance(x, _Items) else 0


def has_outgrown(x: Any, first_length: int) -> bool:
    """Tell whether something is a list that has grown beyond the limit for a loop's values."""
    if length_of(x) <= first_length or not x.items:
        return False
    sizes = (Constant.from_array(item).encoded_bytes() for item in reversed(x.items.values()))
    latest, limit = next(sizes), LIMITS["grown_bytes"]
    # The estimate spares most iterations the sum.
    return bool(latest * len(x.items) > limit and latest + sum(sizes) > limit)


def _as_items(x: Any) -> _Items:
    if not isinstance(x, _Items):
        raise Invalid("its input is neither a tensor list nor a tensor array")
    return x


def _integer(x: Constant) -> int:
    verify(not x.shape, "an index or a length must be a scalar, but has the shape {}", x.shape)
    return int(x.read())


def _vector(x: Constant) -> list[int]:
    verify(len(x.shape) == 1, "its indices must be a vector, but have the shape {}", x.shape)
    return list(x.read().tolist())


def _shape(x: Constant) -> specs.Shape:
    """Return the shape that a tensor describes, in which -1 is any size or any rank."""
    if not x.shape and _integer(x) == -1:
        return None
    sizes = _vector(x)
    verify(min(sizes, default=0) >= -1, "the element_shape {} has a size below -1", sizes)
    return tuple(None if size == -1 else size for size in sizes)


def _merged(a: specs.Shape, b: specs.Shape) -> specs.Shape:
    if a is None or b is None:
        return b if a is None else a
    pairs = list(zip(a, b, strict=False))
    fits = len(a) == len(b) and all(None in pair or pair[0] == pair[1] for pair in pairs)
    verify(fits, "Incompatible shapes of items: {} vs. {}", a, b)
    return tuple(y if x is None else x for x, y in pairs)


def _fully_known(shape: specs.Shape) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise Invalid(f"it reads items that were never set, and whose shape {shape} is not known")
    return tuple(size or 0 for size in shape)


def _declared_shape(node: Node) -> specs.Shape:
    return specs.shape_from_proto(node.attr("element_shape").shape)


@_step("TensorListFromTensor")
def _from_tensor(node: Node, x: Constant, item_shape: Constant) -> list[_Items]:
    verify(x.shape, "Tensor must be at least a vector, but it is a scalar")
    _merged(_shape(item_shape), x.shape[1:])
    return [_Items(x.dtype, x.shape[0], _shape(item_shape), dict(enumerate(_rows(x))))]


def _rows(x: Constant) -> list[Array]:
    array = x.read()
    return [array[i, ...] for i in range(len(array))]


@_step("TensorListReserve")
def _reserve(node: Node, item_shape: Constant, length: Constant) -> list[_Items]:
    count = _integer(length)
    verify(count >= 0, "The num_elements to reserve must be a non negative number, got {}", count)
    return [_Items(carried_dtype(dtype_attr(node, "element_dtype")), count, _shape(item_shape))]


@_step("TensorListLength TensorArraySizeV3")
def _length(node: Node, whole: Any, *_flow: Any) -> list[Constant]:
    return [Constant.from_array(np.array(_as_items(whole).length, np.int32))]


def _shape_of_gaps(whole: _Items, item_shape: Constant) -> specs.Shape:
    """Return what is known of the shape of the zeros that stand for an item that was never set."""
    shape = _merged(whole.item_shape, _shape(item_shape))
    if shape is None or None in shape:
        for item in whole.items.values():
            shape = _merged(shape, item.shape)
    return shape


@_step("TensorListStack")
def _stack(node: Node, given: Any, item_shape: Constant) -> list[Constant]:
    whole, count = _as_items(given), node.attr("num_elements").i
    whole.check_dtype(carried_dtype(dtype_attr(node, "element_dtype")))
    reason = "Operation expected a list with {} elements but got a list with {} elements"
    verify(count in (-1, whole.length), reason, count, whole.length)
    return _stacked(whole, item_shape)


def _stacked(whole: _Items, item_shape: Constant) -> list[Constant]:
    shape = _fully_known(_shape_of_gaps(whole, item_shape))
    stack = zeros((whole.length, *shape), whole.dtype)
    for index, item in whole.items.items():
        _merged(shape, item.shape)
        stack[index, ...] = item
    return [Constant.from_array(stack)]


@_step("TensorListGetItem")
def _get_item(node: Node, given: Any, place: Constant, item_shape: Constant) -> list[Constant]:
    whole, index = _as_items(given), _integer(place)
    whole.check_dtype(carried_dtype(dtype_attr(node, "element_dtype")))
    whole.check_index(index, "access")
    if (item := whole.items.get(index)) is None:
        item = zeros(_fully_known(_shape_of_gaps(whole, item_shape)), whole.dtype)
    return [Constant.from_array(item)]


@_step("TensorListSetItem")
def _set_item(node: Node, given: Any, place: Constant, x: Constant) -> list[_Items]:
    whole, index = _as_items(given), _integer(place)
    whole.check_dtype(x.dtype)
    _merged(whole.item_shape, x.shape)
    if node.attr("resize_if_index_out_of_bounds").b:
        whole = replace(whole, length=max(whole.length, index + 1))
    whole.check_index(index, "modify")
    return [replace(whole, items={**whole.items, index: x.read()})]


@_step("EmptyTensorList")
def _empty(node: Node, item_shape: Constant, most: Constant) -> list[_Items]:
    expect(_integer(most) == -1, "its length has a limit")
    return [_Items(carried_dtype(dtype_attr(node, "element_dtype")), 0, _shape(item_shape))]


@_step("TensorListPushBack")
def _push(node: Node, given: Any, x: Constant) -> list[_Items]:
    whole = _as_items(given)
    whole.check_dtype(x.dtype)
    _merged(whole.item_shape, x.shape)
    return [replace(whole, length=whole.length + 1, items={**whole.items, whole.length: x.read()})]


@_step("TensorListPopBack")
def _pop(node: Node, given: Any, item_shape: Constant) -> list[Any]:
    whole = _as_items(given)
    verify(whole.length, "Trying to pop from an empty list")
    last = Constant.from_array(np.array(whole.length - 1))
    return [*_resize(node, whole, last), *_get_item(node, whole, last, item_shape)]


@_step("TensorListResize")
def _resize(node: Node, given: Any, size: Constant) -> list[_Items]:
    whole, length = _as_items(given), _integer(size)
    verify(length >= 0, "Expected size to be non-negative, but it is {}", length)
    items = {index: item for index, item in whole.items.items() if index < length}
    return [replace(whole, length=length, items=items)]


@_step("TensorListGather")
def _gather_items(node: Node, given: Any, places: Constant, item_shape: Constant) -> list[Constant]:
    whole, indices = _as_items(given), _vector(places)
    whole.check_dtype(carried_dtype(dtype_attr(node, "element_dtype")))
    for index in indices:
        whole.check_index(index, "access")
    chosen = {at: whole.items[index] for at, index in enumerate(indices) if index in whole.items}
    return _stacked(replace(whole, length=len(indices), items=chosen), item_shape)


@_step("TensorListScatterIntoExistingList")
def _scatter_items(node: Node, given: Any, x: Constant, places: Constant) -> list[_Items]:
    whole, indices = _as_items(given), _vector(places)
    whole.check_dtype(x.dtype)
    verify(x.shape[:1] == (len(indices),), "it needs an index for each row of its tensor")
    verify(min(indices, default=0) >= 0, "Indices must be non-negative")
    items = {**whole.items, **dict(zip(indices, _rows(x), strict=True))}
    return [replace(whole, length=max(whole.length, max(indices, default=-1) + 1), items=items)]


@_step("TensorListConcat TensorListConcatV2")
def _concat(node: Node, given: Any, *_hints: Constant) -> list[Constant]:
    whole = _as_items(given)
    whole.check_dtype(carried_dtype(dtype_attr(node, "element_dtype")))
    shapes, has_gaps = {x.shape for x in whole.items.values()}, len(whole.items) < whole.length
    expect(len(shapes) == 1 or (shapes and not has_gaps), "its gaps have no evident shape")
    gap = zeros(shapes.pop(), whole.dtype)
    items = [whole.items.get(index, gap) for index in range(whole.length)]
    for item in items:
        verify(item.ndim, "Concat saw a scalar shape, but requires at least vectors")
        _merged(items[0].shape[1:], item.shape[1:])
    lengths = np.array(list(map(len, items)), np.int64)
    return [Constant.from_array(np.concatenate(items)), Constant.from_array(lengths)]


@_step("TensorArrayV3")
def _new_array(node: Node, length: Constant) -> list[Any]:
    count = _integer(length)
    verify(count >= 0, "Size should be >= 0, but it is {}", count)
    return [
        _Items(
            carried_dtype(dtype_attr(node, "dtype")), count, _declared_shape(node), array_op=node
        ),
        _FLOW,
    ]


def _has_option(array: _Items, name: str) -> bool:
    return array.array_op is not None and array.array_op.attr(name).b


def _write(array: _Items, index: int, item: Array) -> None:
    array.check_dtype(item.dtype)
    if _has_option(array, "dynamic_size"):
        array.length = max(array.length, index + 1)
    reason = "Tried to write to index {} but array is not resizeable and size is: {}"
    verify(0 <= index < array.length, reason, index, array.length)
    reason = "Could not write to TensorArray index {} because it has already been {}"
    verify(index not in array.cleared, reason, index, "read")
    verify(index not in array.items, reason, index, "written to")
    shape = _merged(array.item_shape, item.shape)
    if _has_option(array, "identical_element_shapes"):
        array.item_shape = shape
    array.items[index] = item


def _read(array: _Items, index: int) -> Array:
    reason = "Tried to read from index {} but array size is: {}"
    verify(0 <= index < array.length, reason, index, array.length)
    reason = "Could not read index {} twice because it was cleared after a previous read"
    verify(index not in array.cleared, reason, index)
    if index not in array.items:
        array.items[index] = np.zeros(_fully_known(array.item_shape), array.dtype)
    if not _has_option(array, "clear_after_read"):
        return array.items[index]
    array.cleared.add(index)
    return array.items.pop(index)


@_step("TensorArrayWriteV3")
def _write_one(node: Node, array: Any, place: Constant, x: Constant, flow: Any) -> list[Any]:
    _write(_as_items(array), _integer(place), x.read())
    return [flow]


@_step("TensorArrayScatterV3")
def _scatter(node: Node, array: Any, places: Constant, x: Constant, flow: Any) -> list[Any]:
    indices = _vector(places)
    reason = "Expected len(indices) == values.shape[0], but saw {} indices and the shape {}"
    verify(x.shape[:1] == places.shape, reason, len(indices), x.shape)
    for index, item in zip(indices, x.read(), strict=True):
        _write(_as_items(array), index, np.asarray(item))
    return [flow]


@_step("TensorArrayReadV3")
def _read_one(node: Node, array: Any, place: Constant, flow: Any) -> list[Constant]:
    _as_items(array).check_dtype(carried_dtype(dtype_attr(node, "dtype")))
    return [Constant.from_array(_read(array, _integer(place)))]


@_step("TensorArrayGatherV3")
def _gather(node: Node, given: Any, places: Constant, flow: Any) -> list[Constant]:
    array, indices, declared = _as_items(given), _vector(places), _declared_shape(node)
    array.check_dtype(carried_dtype(dtype_attr(node, "dtype")))
    array.item_shape = _merged(array.item_shape, declared)
    if not indices and (declared is None or None in declared):
        message = f"Tensor array has size zero, but element shape {declared} is not fully defined"
        raise Invalid(message, UnimplementedError)
    return array.stacked([_read(array, index) for index in indices], declared)
