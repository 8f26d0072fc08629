"""Elementwise operations, reductions and products, on operands that have one dtype."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit, emit_all
from tfcy._formats.keras.layer import is_float
from tfcy._formats.keras.layers.feedforward.activations import clip
from tfcy._formats.keras.layers.operations import moving
from tfcy._formats.keras.layers.operations.operands import (
    BOOL,
    axes_of,
    held,
    holding,
    require,
    size,
    tensor,
    whole,
    wholes,
)
from tfcy._formats.keras.ops import INT32, Size


def binary(op: str, a: Tensor, b: Tensor) -> Tensor:
    """Add an op of two operands, and work out what it makes of known sizes."""
    result = ops.apply("Add" if op == "AddV2" and a.dtype.hasobject else op, a, b)
    left, right = held(a), held(b)
    if op not in ops.ON_SIZES or not left or not right or result.rank > 1:
        return result
    count, items = max(len(left), len(right)), list[Size]()
    for i in range(count):
        item = ops.compute(op, left[i % len(left)], right[i % len(right)])
        if not isinstance(item, Tensor) and abs(item) >= 2**31:
            return result
        items.append(item)
    return holding(result, items)


def saturate_cast(x: Tensor, dtype: Any) -> Tensor:
    target = dtypes.as_dtype(dtype)
    if target.kind in "iu" and x.dtype != BOOL:
        limits = np.iinfo(target)
        own = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        low, high = max(limits.min, int(own.min)), min(limits.max, int(own.max))
        # The nearest float may lie above the largest integer.
        nearest = x.dtype.type(high)
        x = clip(x, low, np.nextafter(nearest, 0 * nearest) if int(nearest) > high else nearest)
    elif is_float(target) and is_float(x.dtype) and target.itemsize < x.dtype.itemsize:
        x = clip(x, np.finfo(target).min, np.finfo(target).max)
    return ops.cast(x, target)


def reduce(op: str, x: Tensor, axis: Any = None, keepdims: bool | None = False) -> Tensor:
    if x.dtype == BOOL:
        op = {"Max": "Any", "Min": "All"}.get(op, op)
    result = ops.reduce(op, x, axes_of(x, axis), bool(keepdims))
    if op == "Prod" and (items := held(x)) and x.rank == 1 and result.shape in ((), (1,)):
        return holding(result, [moving.product(items)])
    return result


def moments(x: Tensor, axis: Any, keepdims: bool | None) -> list[Tensor]:
    mean = reduce("Mean", x, axis, keepdims=True)
    variance = reduce("Mean", ops.apply("SquaredDifference", x, mean), axis, keepdims)
    return [mean if keepdims else moving.squeeze(mean, axes_of(x, axis)), variance]


def variance(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return moments(x, axis, keepdims)[1]


def deviation(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return ops.apply("Sqrt", variance(x, axis, keepdims))


def log_sum_exp(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    top = reduce("Max", x, axis, keepdims=True)
    top = ops.where(ops.apply("IsFinite", top), top, 0)
    total = reduce("Sum", ops.apply("Exp", ops.subtract(x, top)), axis, keepdims=True)
    result = ops.add(ops.apply("Log", total), top)
    return result if keepdims else moving.squeeze(result, axes_of(x, axis))


def norm(x: Tensor, order: Any, axis: Any, keepdims: bool | None) -> Tensor:
    """Return the norm of vectors, or Frobenius's."""
    is_euclidean = order in (None, "euclidean", "fro")
    require(is_euclidean or axis is None or len(wholes(axis)) == 1, "this norm of a matrix")
    if is_euclidean or order == 2:
        return ops.apply("Sqrt", reduce("Sum", ops.multiply(x, x), axis, keepdims))
    require(isinstance(order, int | float) and order > 0, f"the norm of order {order!r}")
    x = ops.apply("Abs", x)
    if order in (1, float("inf")):
        return reduce("Sum" if order == 1 else "Max", x, axis, keepdims)
    return ops.apply("Pow", reduce("Sum", ops.apply("Pow", x, order), axis, keepdims), 1 / order)


def l2_normalize(x: Tensor, axis: Any, least_square: float) -> Tensor:
    total = reduce("Sum", ops.apply("Square", x), axis, keepdims=True)
    return ops.multiply(x, ops.apply("Rsqrt", ops.apply("Maximum", total, least_square)))


def softmax(op: str, x: Tensor, axis: Any = -1) -> Tensor:
    """Add a "Softmax" or a "LogSoftmax" over some axes together."""
    axes = axes_of(x, axis)
    last = list(range(-len(axes), 0))
    x = moving.move_axes(x, axes, last)
    if len(axes) == 1:
        x = ops.apply(op, x)
    else:
        shape = ops.sizes(x)
        flat = ops.reshape(x, [*shape[: last[0]], moving.product(shape[last[0] :])])
        x = ops.reshape(ops.apply(op, flat), shape)
    return moving.move_axes(x, last, axes)


def position(op: str, x: Tensor, axis: Any, dtype: Any) -> Tensor:
    """Add an "ArgMax" or an "ArgMin"."""
    x, axis = moving.along(x, axis)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return emit(op, x, constant(axis, INT32), shape=shape, output_type=dtype)


def accumulate(
    op: str, x: Tensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    x, axis = moving.along(x, axis)
    return emit(op, x, constant(axis, INT32), shape=x.shape, exclusive=exclusive, reverse=reverse)


def top_k(x: Tensor, k: Any, is_sorted: bool = True) -> list[Tensor]:
    require(is_sorted, "an unsorted top k, whose order is not defined")
    shape = (*x.shape[:-1], *ops.static([size(k)]))
    return emit_all("TopKV2", x, tensor(size(k)), shapes=[shape] * 2)


def sort(x: Tensor, axis: Any, descending: bool = False) -> list[Tensor]:
    """Return the sorted values, and where they were."""
    x, axis = moving.along(x, axis)
    require(x.dtype.kind in "if", "sorting these values")

    def mirror(y: Tensor) -> Tensor:
        return y if descending else ops.apply("Neg" if is_float(y.dtype) else "Invert", y)

    values, places = top_k(mirror(ops.move_axis(x, axis, -1)), ops.size(x, axis))
    return [ops.move_axis(y, -1, axis) for y in (mirror(values), places)]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply as NumPy does, which also takes vectors."""
    if b.rank == 1:
        return ops.squeeze(matmul(a, ops.expand_dims(b, 1)), -1)
    if a.rank == 1:
        return ops.squeeze(ops.matmul(ops.expand_dims(a, 0), b), -2)
    return ops.matmul(a, b)


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Sum products of any number of operands. The equation need not name its result."""
    given, arrow, target = equation.replace(" ", "").partition("->")
    terms, operands = given.split(","), list(operands)
    if not arrow:
        once = (label for label in string.ascii_letters if given.count(label) == 1)
        target = "..." * ("..." in given) + "".join(sorted(once))
    while len(operands) > 2:
        pair, later = ",".join(terms[:2]), "".join(terms[2:]) + target
        kept = (label for label in string.ascii_letters if label in pair and label in later)
        terms[:2] = ["..." * ("..." in pair) + "".join(kept)]
        operands[:2] = [ops.einsum(f"{pair}->{terms[0]}", *operands[:2])]
    return ops.einsum(f"{','.join(terms)}->{target}", *operands)


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    if isinstance(axes, int):
        require(0 <= axes <= a.rank, f"a product over {axes} axes")
        axes = [list(range(-axes, 0)), list(range(whole(axes)))]
    left, right = list(string.ascii_lowercase[: a.rank]), list(string.ascii_uppercase[: b.rank])
    for i, j in zip(axes_of(a, axes[0]), axes_of(b, axes[1]), strict=True):
        right[j] = left[i]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return ops.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)
