"""Common operations on tensors. A number among the operands takes the dtype of the first tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats.keras.graph import Shape, Tensor, constant, emit, emit_all
from tfcy._messages import format_shape

Size = int | Tensor
"""A size, which is a scalar of int32 if only a call decides it."""
INT32 = np.dtype(np.int32)
ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
}


class ShapeError(ValueError):
    """Tensors do not fit together. The layer in which that happens is refused."""


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise ShapeError(f"the shapes {' and '.join(map(format_shape, shapes))} do not fit")
        result.append(known.pop() if known else None if None in sizes else 1)
    return tuple(reversed(result))


def as_tensors(*operands: Any) -> list[Tensor]:
    dtype = next(x.dtype for x in operands if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


def apply(op: str, *operands: Any, **attrs: Any) -> Tensor:
    """Add an elementwise op, which broadcasts."""
    tensors = as_tensors(*operands)
    if len({x.dtype for x in tensors}) > 1:
        raise ShapeError(f"{op} gets {' and '.join(dtypes._name(x.dtype) for x in tensors)}")
    return emit(op, *tensors, shape=broadcast_shapes(*(x.shape for x in tensors)), **attrs)


add, subtract, multiply, divide = (partial(apply, op) for op in ("AddV2", "Sub", "Mul", "RealDiv"))


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    tensors = condition, *as_tensors(a, b)
    return emit("SelectV2", *tensors, shape=broadcast_shapes(*(x.shape for x in tensors)))


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Convert `x`, and keep its mask."""
    if x.dtype == dtypes.as_dtype(dtype):
        return x
    return emit("Cast", x, shape=x.shape, DstT=dtype).with_mask(x.mask)


def axis_of(x: Tensor, axis: int) -> int:
    """Return an axis counted from the start."""
    if not -x.rank <= axis < x.rank:
        raise ShapeError(f"the shape {format_shape(x.shape)} has no axis {axis}")
    return axis % x.rank


def fixed_size(x: Tensor, axis: int) -> int:
    """Return a size that a layer's weights depend on."""
    if (known := x.shape[axis_of(x, axis)]) is None:
        raise ShapeError(f"axis {axis} of the shape {format_shape(x.shape)} needs a fixed size")
    return known


def size(x: Tensor, axis: int) -> Size:
    if (known := x.shape[axis]) is not None:
        return known
    shape = emit("Shape", x, shape=[x.rank])
    return emit("GatherV2", shape, constant(axis % x.rank, INT32), constant(0, INT32), shape=())


def sizes(x: Tensor) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def as_sizes(*items: Size) -> list[Tensor]:
    return [item if isinstance(item, Tensor) else constant(item, INT32) for item in items]


def compute(op: str, a: Size, b: Size) -> Size:
    """Do arithmetic on sizes, at once if both are known."""
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return apply(op, a, b)
    return ON_SIZES[op](a, b)


def vector(items: Sequence[Size]) -> Tensor:
    """Return sizes as a vector of int32."""
    if not any(isinstance(item, Tensor) for item in items):
        return constant(items, INT32)
    return emit("Pack", as_tensors(*items), shape=[len(items)])


def pairs(items: Sequence[Sequence[Size]]) -> Tensor:
    """Return pairs of sizes as a matrix of int32."""
    if not any(isinstance(item, Tensor) for pair in items for item in pair):
        return constant(items, INT32)
    return emit("Pack", [vector(pair) for pair in items], shape=[len(items), 2])


def static(items: Sequence[Size]) -> Shape:
    return tuple(None if isinstance(item, Tensor) or item < 0 else item for item in items)


def fill(shape: Sequence[Size], value: Any, dtype: Any) -> Tensor:
    return emit("Fill", vector(shape), constant(value, dtype), shape=static(shape))


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Reshape `x`. One size may be -1."""
    known = list(static(shape))
    if None not in x.shape and known.count(None) <= 1:
        total, others = (math.prod(n for n in dims if n is not None) for dims in (x.shape, known))
        known = [total // max(others, 1) if n is None else n for n in known]
        if math.prod(n or 0 for n in known) != total:
            raise ShapeError(f"the shape {x.shape} cannot become {format_shape(static(shape))}")
    return emit("Reshape", x, vector(shape), shape=known)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    axis %= x.rank + 1
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return emit("ExpandDims", x, constant(axis, INT32), shape=shape)


def squeeze(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(x, axis)
    return emit("Squeeze", x, shape=x.shape[:axis] + x.shape[axis + 1 :], squeeze_dims=[axis])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"{[*order]} is no order of the axes of {format_shape(x.shape)}")
    if list(order) == sorted(order):
        return x
    return emit("Transpose", x, constant(order, INT32), shape=[x.shape[axis] for axis in order])


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != axis_of(x, source)]
    order.insert(axis_of(x, target), axis_of(x, source))
    return transpose(x, order)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    axis, shape = axis_of(parts[0], axis), list[int | None]()
    for at, dims in enumerate(zip_longest(*(x.shape for x in parts), fillvalue=-1)):
        known = [dim for dim in dims if dim is not None]
        if -1 in known or (at != axis and len(set(known)) > 1):
            listed = " and ".join(format_shape(x.shape) for x in parts)
            raise ShapeError(f"the shapes {listed} cannot be joined along axis {axis}")
        shape.append(
            next(iter(known), None) if at != axis else None if None in dims else sum(known)
        )
    return emit("ConcatV2", parts, constant(axis, INT32), shape=shape)


def split(x: Tensor, count: int, axis: int) -> list[Tensor]:
    axis = axis_of(x, axis)
    shape = [*x.shape[:axis], fixed_size(x, axis) // count, *x.shape[axis + 1 :]]
    return emit_all("Split", constant(axis, INT32), x, shapes=[shape] * count, num_split=count)


def sliced(x: Tensor, *items: int | slice | None) -> Tensor:
    """Index the first axes with numbers and slices of numbers, as NumPy does. None adds an axis."""
    bounds, shape, dims = [], list[int | None](), list(x.shape)
    masks = dict.fromkeys(("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    for i, item in enumerate(items):
        if item is None:
            bounds.append((0, 0, 1))
            masks["new_axis_mask"] |= 1 << i
            shape.append(1)
        elif not dims:
            raise ShapeError(f"the shape {format_shape(x.shape)} has too few axes for its index")
        elif isinstance(item, slice):
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
            masks["begin_mask"] |= (item.start is None) << i
            masks["end_mask"] |= (item.stop is None) << i
            shape.append(None if (dim := dims.pop(0)) is None else len(range(dim)[item]))
        else:
            bounds.append((item, item + 1, 1))
            masks["shrink_axis_mask"] |= 1 << i
            dims.pop(0)
    vectors = (constant([bound[i] for bound in bounds], INT32) for i in range(3))
    return emit("StridedSlice", x, *vectors, shape=shape + dims, **masks)


def repeat(x: Tensor, axis: int, count: int) -> Tensor:
    """Repeat the one element of an axis."""
    counts = [count if i == axis else 1 for i in range(x.rank)]
    return emit("Tile", x, vector(counts), shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))


def pad(x: Tensor, widths: Sequence[Sequence[Size]], value: Any = 0) -> Tensor:
    shape = [
        None if None in (parts := (n, *static(pair))) else sum(filter(None, parts))
        for n, pair in zip(x.shape, widths, strict=True)
    ]
    paddings = pairs(widths)
    if value == 0:
        return emit("Pad", x, paddings, shape=shape)
    return emit("PadV2", x, paddings, constant(value, x.dtype), shape=shape)


def reduce(op: str, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """Add a reduction, such as "Sum" or "Any"."""
    axes = [axis_of(x, axis) for axis in axes]
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return emit(op, x, constant(axes, INT32), shape=shape, keep_dims=keepdims)


def gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis = axis_of(table, axis)
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    return emit("GatherV2", table, indices, constant(axis, INT32), shape=shape)


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """Multiply matrices, with broadcasting over the axes before them."""
    if min(a.rank, b.rank) < 2:
        raise ShapeError("a product needs matrices")
    depth, columns = b.shape[-2:][::-1] if transpose_b else b.shape[-2:]
    if None not in (depth, a.shape[-1]) and depth != a.shape[-1]:
        raise ShapeError(f"{format_shape(a.shape)} and {format_shape(b.shape)} have no product")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)
    if a.rank == b.rank == 2:
        return emit("MatMul", a, b, shape=shape, transpose_b=transpose_b)
    return emit("BatchMatMulV2", a, b, shape=shape, adj_y=transpose_b)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Add an `Einsum` of one or two operands. The equation must name its result."""
    terms, _, target = equation.replace(" ", "").partition("->")
    dims: dict[str, int | None] = {}
    hidden = []
    for term, x in zip(terms.split(","), operands, strict=True):
        before, ellipsis, after = term.partition("...")
        end = x.rank - len(after)
        if end < len(before) or (not ellipsis and end != len(before)):
            raise ShapeError(f"{term!r} does not fit the shape {format_shape(x.shape)}")
        hidden.append(x.shape[len(before) : end])
        for label, dim in zip(before + after, x.shape[: len(before)] + x.shape[end:], strict=True):
            dims[label] = dims.get(label) or dim
    before, ellipsis, after = target.partition("...")
    middle = broadcast_shapes(*hidden) if ellipsis else ()
    shape = (*(dims[label] for label in before), *middle, *(dims[label] for label in after))
    return emit("Einsum", operands, shape=shape, equation=equation.replace(" ", ""))
