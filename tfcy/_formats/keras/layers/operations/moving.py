"""Operations that measure, pick and rearrange elements, with NumPy's meanings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit, emit_all
from tfcy._formats.keras.layers.operations.operands import (
    BOOL,
    INT64,
    axes_of,
    cast,
    held,
    holding,
    require,
    size,
    sizes,
    tensor,
    whole,
    wholes,
)
from tfcy._formats.keras.ops import INT32, Size

_MOST_PIECES = 1 << 14
SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def shape_of(x: Tensor, out_type: Any = INT32) -> Tensor:
    return holding(emit("Shape", x, shape=[x.rank], out_type=out_type), ops.sizes(x))


def index(x: Tensor, key: Any) -> Tensor:
    """Return `x[key]`. A bound may be a tensor."""
    if isinstance(key, Tensor) and key.dtype == BOOL:
        return boolean_mask(x, key)
    items = list(key) if isinstance(key, list | tuple) else [key]
    require(len(items) < 32 and sum(item is ... for item in items) < 2, "such an index")
    bounds: list[tuple[Size, Size, Size]] = []
    masks = dict.fromkeys(SLICE_MASKS, 0)
    for i, item in enumerate(items):
        if item is None or item is ...:
            bounds.append((0, 0, 1))
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << i
        elif isinstance(item, slice):
            start, stop = (_bound(item.start or 0), _bound(item.stop or 0))
            bounds.append((start, stop, 1 if item.step is None else size(item.step)))
            masks["begin_mask"] |= (item.start is None) << i
            masks["end_mask"] |= (item.stop is None) << i
        else:
            at = size(item)
            bounds.append((at, ops.add(at, 1) if isinstance(at, Tensor) else at + 1, 1))
            masks["shrink_axis_mask"] |= 1 << i
    return strided_slice(x, *([bound[i] for bound in bounds] for i in range(3)), **masks)


def _bound(value: Any) -> Size:
    # Programs write sys.maxsize for the end of an axis.
    return size(max(min(value, 2**31 - 1), 1 - 2**31) if isinstance(value, int) else value)


def strided_slice(x: Tensor, begin: Any, end: Any, strides: Any = None, **masks: int) -> Tensor:
    begin, end = sizes(begin), sizes(end)
    strides = [1] * len(begin) if strides is None else sizes(strides)
    require(set(masks) <= set(SLICE_MASKS), f"the arguments {[*masks]}")
    # Each item is None for a new axis, an ellipsis, a slice or one position.
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        no_start, no_stop, is_ellipsis, is_new, is_one = (
            masks.get(name, 0) >> i & 1 for name in SLICE_MASKS
        )
        part = slice(None if no_start else start, None if no_stop else stop, step)
        key.append(... if is_ellipsis else None if is_new else start if is_one else part)
    vectors = map(ops.vector, (begin, end, strides))
    result = emit("StridedSlice", x, *vectors, shape=_sliced_shape(x, key), **masks)
    items = held(x)
    if items and x.rank == len(key) == 1 and _is_fixed(key[0]):
        return holding(result, items[key[0]] if result.rank else [items[key[0]]])
    return result


def _is_fixed(item: Any) -> bool:
    if isinstance(item, slice):
        return not any(isinstance(n, Tensor) for n in (item.start, item.stop, item.step))
    return isinstance(item, int)


def _sliced_shape(x: Tensor, key: Sequence[Any]) -> list[int | None]:
    spare = x.rank - sum(item is not None and item is not ... for item in key)
    if spare < 0:
        raise ops.ShapeError(f"the shape {x.shape} has too few axes for its index")
    shape, dims = list[int | None](), list(x.shape)
    for item in key:
        if item is None:
            shape.append(1)
        elif item is ...:
            shape.extend(dims.pop(0) for _ in range(spare))
        elif isinstance(item, slice):
            dim = dims.pop(0)
            shape.append(len(range(dim)[item]) if dim is not None and _is_fixed(item) else None)
        else:
            dims.pop(0)
    return shape + dims


def block(x: Tensor, begin: Any, extent: Any) -> Tensor:
    """Return a block by its corner and its sizes, of which -1 reaches to the end."""
    begin, extent = sizes(begin), sizes(extent)
    shape = [
        dim - start if n == -1 and dim and isinstance(start, int) else ops.static([n])[0]
        for dim, start, n in zip(x.shape, begin, extent, strict=True)
    ]
    return emit("Slice", x, ops.vector(begin), ops.vector(extent), shape=shape)


def boolean_mask(x: Tensor, mask: Tensor) -> Tensor:
    return gather_nd(x, emit("Where", mask, shape=[None, mask.rank]))


def gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    axis = ops.axis_of(x, axis)
    batch_dims += indices.rank if batch_dims < 0 else 0
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    indices = indices if indices.dtype == INT64 else cast(indices, INT32)
    result = emit("GatherV2", x, indices, constant(axis, INT32), shape=shape, batch_dims=batch_dims)
    items, places = held(x), held(indices)
    if items and places and x.rank == 1 and all(at in range(len(items)) for at in places):
        return holding(result, [items[whole(at)] for at in places])
    return result


def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    shape = (*indices.shape[:-1], *x.shape[ops.fixed_size(indices, -1) :])
    return emit("GatherNd", x, indices, shape=shape)


def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(tensor(x), axis)
    return gather(x, _from_start(tensor(indices), ops.size(x, axis)), axis)


def take_along_axis(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    x, indices = (ops.move_axis(y, axis, -1) for y in (x, tensor(indices)))
    outer = [
        m if n == 1 else n if m == 1 or isinstance(n, int) else ops.apply("Maximum", n, m)
        for n, m in zip(ops.sizes(x)[:-1], ops.sizes(indices)[:-1], strict=True)
    ]
    x, indices = (broadcast_to(y, [*outer, ops.size(y, -1)]) for y in (x, indices))
    picked = gather(x, _from_start(indices, ops.size(x, -1)), -1, x.rank - 1)
    return ops.move_axis(picked, -1, axis)


def _from_start(indices: Tensor, count: Size) -> Tensor:
    end = cast(count, indices.dtype)
    return ops.where(ops.apply("Less", indices, 0), ops.add(indices, end), indices)


def along(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """Return a tensor and its axis. Without an axis, it is flattened."""
    return (ops.reshape(x, [-1]), 0) if axis is None else (x, ops.axis_of(x, whole(axis)))


def reshape(x: Tensor, shape: Any) -> Tensor:
    return ops.reshape(x, sizes(shape))


def broadcast_to(x: Any, shape: Any) -> Tensor:
    wanted = sizes(shape)
    return emit("BroadcastTo", tensor(x), ops.vector(wanted), shape=ops.static(wanted))


def expand_dims(x: Tensor, axis: Any) -> Tensor:
    axes, items = wholes(axis), held(x)
    rank = x.rank + len(axes)
    require(all(-rank <= at < rank for at in axes), f"the axis {axis}")
    for at in sorted(at % rank for at in axes):
        x = ops.expand_dims(x, at)
    return holding(x, items) if items and rank == 1 else x


def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    if axis is None:
        require(None not in x.shape, "squeezing without an axis where a size is not fixed")
        axis = [at for at, n in enumerate(x.shape) if n == 1]
    for at in sorted(axes_of(x, axis), reverse=True):
        x = ops.squeeze(x, at)
    return x


def transpose(x: Tensor, axes: Any = None) -> Tensor:
    return ops.transpose(x, range(x.rank)[::-1] if axes is None else axes_of(x, axes))


def swap_axes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    a, b = axes_of(x, [axis1, axis2])
    return ops.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


def move_axes(x: Tensor, source: Any, destination: Any) -> Tensor:
    sources = axes_of(x, source)
    order = [axis for axis in range(x.rank) if axis not in sources]
    for target, axis in sorted(zip(axes_of(x, destination), sources, strict=True)):
        order.insert(target, axis)
    return ops.transpose(x, order)


def concat(parts: Sequence[Tensor], axis: Any) -> Tensor:
    result = ops.concat(parts, whole(axis))
    if result.rank == 1 and all(held(x) is not None for x in parts):
        return holding(result, [item for x in parts for item in held(x) or []])
    return result


def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    axis = ops.axis_of(x, axis)
    count = ops.fixed_size(x, axis) if num is None else whole(num)
    require(count <= _MOST_PIECES, f"{count} pieces")
    shapes = [x.shape[:axis] + x.shape[axis + 1 :]] * count
    pieces = emit_all("Unpack", x, shapes=shapes, num=count, axis=axis)
    for piece, item in zip(pieces, held(x) or [] if x.rank == 1 else [], strict=False):
        holding(piece, [item])
    return pieces


def split(x: Tensor, count: Any, axis: Any) -> list[Tensor]:
    """Split into equal pieces."""
    count, axis = whole(count), ops.axis_of(x, whole(axis))
    dim = x.shape[axis]
    require(0 < count <= _MOST_PIECES and not (dim or 0) % count, f"{count} pieces of {dim}")
    shape = [*x.shape[:axis], dim and dim // count, *x.shape[axis + 1 :]]
    return emit_all("Split", constant(axis, INT32), x, shapes=[shape] * count, num_split=count)


def split_by_sizes(x: Tensor, lengths: Any, axis: Any) -> list[Tensor]:
    lengths, axis = sizes(lengths), ops.axis_of(x, whole(axis))
    known, dim = list(ops.static(lengths)), x.shape[axis]
    if dim is not None and known.count(None) == 1:
        known[known.index(None)] = dim - sum(n or 0 for n in known)
    shapes = [[*x.shape[:axis], n, *x.shape[axis + 1 :]] for n in known]
    inputs = x, ops.vector(lengths), constant(axis, INT32)
    return emit_all("SplitV", *inputs, shapes=shapes, num_split=len(lengths))


def split_at(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, int):
        return split(x, indices_or_sections, axis)
    lengths = [stop - start for start, stop in pairwise([0, *wholes(indices_or_sections)])]
    require(min(lengths, default=0) >= 0, "splitting at falling positions")
    return split_by_sizes(x, [*lengths, -1], axis)


def tile(x: Any, repeats: Any) -> Tensor:
    x, counts = tensor(x), sizes(repeats)
    x = expand_dims(x, list(range(len(counts) - x.rank)))
    counts = [1] * (x.rank - len(counts)) + counts
    shape = [n and m and n * m for n, m in zip(x.shape, ops.static(counts), strict=True)]
    return emit("Tile", x, ops.vector(counts), shape=shape)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = along(tensor(x), axis)
    counts = sizes(repeats)
    if len(counts) > 1:
        fixed = wholes(counts)
        require(sum(fixed) <= 1 << 20 and len(fixed) == x.shape[axis], "such repeats")
        return ops.gather(x, constant(np.repeat(range(len(fixed)), fixed), INT32), axis)
    shape = ops.sizes(x)
    tiled = tile(ops.expand_dims(x, axis + 1), [*counts, *[1] * (x.rank - axis - 1)])
    shape[axis] = product([shape[axis], *counts])
    return ops.reshape(tiled, shape)


def product(items: Sequence[Size]) -> Size:
    result: Size = math.prod(n for n in items if isinstance(n, int))
    for n in items:
        if isinstance(n, Tensor):
            result = n if result == 1 else ops.multiply(n, result)
    return result


def pad(x: Tensor, widths: Any, mode: str = "constant", value: Any = None) -> Tensor:
    if isinstance(widths, Tensor):
        flat = held(widths) or sizes(ops.reshape(widths, [-1]))
        widths = list(zip(flat[::2], flat[1::2], strict=True))
    pairs = [sizes(pair) for pair in widths]
    shape = [
        None if None in (n, *ops.static(pair)) else (n or 0) + sum(wholes(pair))
        for n, pair in zip(x.shape, pairs, strict=True)
    ]
    paddings = tensor(pairs, INT32)
    require(mode.lower() in ("constant", "reflect", "symmetric"), f"the mode {mode!r}")
    if mode.lower() != "constant":
        return emit("MirrorPad", x, paddings, shape=shape, mode=mode.upper())
    if value is None or (isinstance(value, int | float) and value == 0):
        return emit("Pad", x, paddings, shape=shape)
    return emit("PadV2", x, paddings, tensor(value, x.dtype), shape=shape)


def flip(x: Tensor, axis: Any = None) -> Tensor:
    return emit("ReverseV2", x, constant(axes_of(x, axis), INT32), shape=x.shape)


def roll(x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return ops.reshape(roll(ops.reshape(x, [-1]), shift, 0), ops.sizes(x))
    shifts, axes = sizes(shift), axes_of(x, axis)
    count = max(len(shifts), len(axes))
    shifts, axes = shifts * (count // len(shifts)), axes * (count // len(axes))
    return emit("Roll", x, ops.vector(shifts), constant(axes, INT32), shape=x.shape)


def full_like(x: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    dtype = dtype or x.dtype
    return broadcast_to(cast(tensor(fill_value, dtype), dtype), ops.sizes(x))


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Tensor:
    bounds = [cast(tensor(bound, dtype), dtype) for bound in (start, stop, step)]
    known = [(held(bound) or [bound])[0] for bound in bounds]
    count = len(range(*wholes(known))) if all(isinstance(n, int) for n in known) else None
    return emit("Range", *bounds, shape=[count])


def triangle(x: Tensor, k: int, comparison: str) -> Tensor:
    """Keep the elements whose column, less their row, compares so with `k`."""
    rows, columns = (arange(0, ops.size(x, axis), 1, INT32) for axis in (-2, -1))
    offsets = ops.subtract(columns, ops.expand_dims(rows, 1))
    return ops.where(ops.apply(comparison, offsets, whole(k)), x, 0)


def one_hot(x: Tensor, depth: Any, axis: int, dtype: Any, on: Any = 1, off: Any = 0) -> Tensor:
    depth, shape = size(depth), list(x.shape)
    require(-x.rank - 1 <= axis <= x.rank, f"the axis {axis}")
    axis %= x.rank + 1
    shape.insert(axis, ops.static([depth])[0])
    x = x if x.dtype == INT32 else cast(x, INT64)
    values = tensor(depth), tensor(on, dtype), tensor(off, dtype)
    return emit("OneHot", x, *values, shape=shape, axis=axis)


def regroup_pixels(op: str, x: Tensor, block_size: int, is_channels_first: bool) -> Tensor:
    """Add a "DepthToSpace" or a "SpaceToDepth"."""
    x, n = ops.move_axis(x, 1, -1) if is_channels_first else x, whole(block_size)
    require(n > 1, f"the block size {n}")
    batch, *sides, depth = x.shape
    if op == "DepthToSpace":
        shape = [batch, *(side and side * n for side in sides), depth and depth // n**2]
    else:
        shape = [batch, *(side and side // n for side in sides), depth and depth * n**2]
    x = emit(op, x, shape=shape, block_size=n)
    return ops.move_axis(x, -1, 1) if is_channels_first else x
