"""`value[...]`, as NumPy means it."""

from __future__ import annotations

import numbers
from typing import Any

from tfcy import ops
from tfcy import raw_ops as raw
from tfcy._tensor import Tensor
from tfcy.building import scopes
from tfcy.building.values import Like, Value, convert_to_tensor, is_kind
from tfcy.errors import InvalidArgumentError

_MOST_ITEMS = 31  # the op's masks have 32 bits
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def index(value: Like, key: Any) -> Value:
    """Take integers, slices, None and ..., or one array of integers or bools among slices."""
    items = list(key) if isinstance(key, tuple) else [key]
    if len(items) > _MOST_ITEMS:
        raise InvalidArgumentError(f"an index has {len(items)} parts; the limit is {_MOST_ITEMS}")
    bounds = [p for i in items if isinstance(i, slice) for p in (i.start, i.stop, i.step)]
    with scopes.in_graph(scopes.graph_for([value, *items, *bounds])):
        items = list(map(_read, items))
        arrays = [i for i, item in enumerate(items) if _is_array(item)]
        if not arrays:
            return _slice(convert_to_tensor(value), items)
        if len(arrays) > 1 or not all(
            isinstance(x, slice) or x is ... or _is_array(x) for x in items
        ):
            raise InvalidArgumentError(
                "an array in an index may stand only among slices; use ops.gather or ops.gather_nd"
            )
        [at], picks = arrays, items[arrays[0]]
        span = len(picks.shape) if is_kind(picks, "b") else 1
        sliced = _slice(
            convert_to_tensor(value), [*items[:at], *[slice(None)] * span, *items[at + 1 :]]
        )
        axis = at - len(items) - span + 1 if any(x is ... for x in items[:at]) else at
        return _mask(sliced, picks, axis) if is_kind(picks, "b") else _pick(sliced, picks, axis)


def _read(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    value = convert_to_tensor(item, "int64" if isinstance(item, list) and not item else None)
    if value.shape is None or not is_kind(value, "ib" if value.shape else "i"):
        raise InvalidArgumentError(
            f"an index takes integers, slices, None, ... and arrays of a known rank, got {value!r}"
        )
    return value


def _is_array(item: Any) -> bool:
    return bool(getattr(item, "shape", ()))


def _integer(item: Any) -> Any:
    if isinstance(item, numbers.Integral):
        return max(min(int(item), 2**62), -(2**62))
    value = _read(item)
    if _is_array(value) or not hasattr(value, "dtype"):
        raise InvalidArgumentError(f"a slice takes integers, got {item!r}")
    return ops.cast(value, "int64")


def _slice(value: Value, items: list[Any]) -> Value:
    masks = dict.fromkeys(MASKS, 0)
    triples = []
    for position, item in enumerate(items):
        triple, flags = (0, 0, 1), ["ellipsis_mask" if item is ... else "new_axis_mask"]
        if isinstance(item, slice):
            given = item.start, item.stop, item.step
            triple = tuple(
                d if x is None else _integer(x) for x, d in zip(given, triple, strict=True)
            )  # type: ignore[assignment]
            flags = [mask for mask, x in zip(MASKS, given[:2], strict=False) if x is None]
        elif item is not None and item is not ...:
            start = _integer(item)
            triple, flags = (start, start + 1, 1), ["shrink_axis_mask"]
        triples.append(triple)
        for flag in flags:
            masks[flag] |= 1 << position
    vectors = [list(column) for column in zip(*triples, strict=True)] or [[], [], []]
    tensors = [v if scopes.holds_operands(v) else Tensor(v, "int64") for v in vectors]
    return raw.StridedSlice(value, *tensors, **masks)


def _pick(value: Value, picks: Value, axis: int) -> Value:
    picks = ops.cast(picks, "int64")
    from_start = ops.where(picks < 0, picks + ops.shape(value, "int64")[axis], picks)
    return ops.gather(value, from_start, axis=axis)


def _mask(value: Value, mask: Value, axis: int) -> Value:
    """Flatten the dimensions that the mask covers, and keep its rows."""
    span, dims = len(mask.shape or ()), ops.shape(value)
    covered, after = dims[axis:][:span], dims[axis:][span:]
    words = ["a mask of shape", ops.shape(mask), "does not fit the dimensions", covered]
    with scopes.control_dependencies(
        [raw.Assert(ops.reduce_all(ops.equal(covered, ops.shape(mask))), words)]
    ):
        flat = ops.reshape(value, ops.concat([dims[:axis], [ops.size(mask)], after], 0))
    if value.shape is not None:
        axis %= len(value.shape)
        flat = ops.ensure_shape(flat, (*value.shape[:axis], None, *value.shape[axis + span :]))
    kept = ops.reshape(ops.where(ops.reshape(mask, [-1])), [-1])
    return ops.gather(flat, kept, axis=axis if axis >= 0 else axis + span - 1)
