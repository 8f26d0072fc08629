"""Rules for the ops that combine many elements: reductions, normalizations and products.

Limits: an unsorted `TopKV2` is left to TensorFlow, unless it takes one element or all. So are a
`FusedBatchNorm`'s reserved outputs, and large products of integers wider than a byte.
`CumulativeLogsumexp` passes a NaN on, where TensorFlow loses it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.rules.arithmetic import channel_axis, per_channel
from tfcy._compiler.rules.arrays import reverse
from tfcy._compiler.rules.table import (
    axis_in,
    dtype_attr,
    expect,
    measured_size,
    rule,
    size,
    sizes,
    verify,
)
from tfcy._compiler.values import BOOL, DOUBLE, INT32, INT64, UINT64, carried_dtype, is_static
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import maximum, product

# Each with its result for no elements. For integers, the infinities stand for the extremes.
_REDUCTIONS = {
    "Sum": ("add", 0),
    "Prod": ("multiply", 1),
    "Max": ("maximum", -math.inf),
    "Min": ("minimum", math.inf),
    "All": ("and", 1),
    "Any": ("or", 0),
    "Mean": ("add", math.nan),
    "EuclideanNorm": ("add", 0),
}


@rule(" ".join(_REDUCTIONS))
def _reduce(b: Builder, node: Node, x: Value, along: Value) -> Value:
    operation, neutral = _REDUCTIONS[node.op]
    axes = [axis_in(axis, len(x.shape)) for axis in sizes(along, 0, 1)]
    verify(len(set(axes)) == len(axes), "it names an axis twice, in {}", axes)
    if node.op == "EuclideanNorm":
        expect(x.dtype.kind == "f", "it is not on floats")
        x = b.map("multiply", x, x)
    if any(x.shape[axis] == 0 for axis in axes):
        if x.dtype.kind in "iu" and not math.isfinite(neutral):
            neutral = _as_integer(neutral, x.dtype)
        result = b.fill(
            neutral, x.dtype, tuple(1 if i in axes else d for i, d in enumerate(x.shape))
        )
    else:
        result = _mean(b, x, axes) if node.op == "Mean" else b.reduce(operation, x, axes)
    if node.op == "EuclideanNorm":
        result = b.map("sqrt", result)
    if node.attr("keep_dims").b:
        return result
    return b.reshape(result, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def _as_integer(neutral: float, dtype: np.dtype[Any]) -> int:
    """Return the integer that stands for NaN or an infinity as the result of an empty reduction."""
    if math.isnan(neutral):
        return 0
    limits = np.iinfo(dtype)
    return limits.max if neutral > 0 else limits.min


def sum_along(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Add along some axes, which may be empty, and keep each with a size of 1."""
    if 0 not in x.shape:
        return b.reduce("add", x, axes)
    return b.fill(0, x.dtype, tuple(1 if i in axes else dim for i, dim in enumerate(x.shape)))


def _mean(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if (count := product(x.shape[axis] for axis in axes)) == 1:
        return x
    wide = {"i": INT64, "u": UINT64}.get(x.dtype.kind, x.dtype)
    total = b.reduce("add", b.cast(x, wide), axes)
    return b.cast(b.map("divide", total, b.scalar(count, wide)), x.dtype)


def _move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    return b.transpose(x, [*order[:target], source, *order[target:]])


@rule("ArgMax ArgMin")
def _search(b: Builder, node: Node, x: Value, along: Value) -> Value:
    verify(len(x.shape) <= 7, "its rank is above 7")
    axis = axis_in(size(along), len(x.shape))
    verify(x.shape[axis] != 0, "Reduction axis {} is empty in shape {}", axis, x.shape)
    x = _move_axis(b, b.cast(x, INT32) if x.dtype == BOOL else x, axis, len(x.shape) - 1)
    found = b.reshape(b.rows(node.op.lower(), x, INT64, 1), x.shape[:-1])
    return b.cast(found, dtype_attr(node, "output_type"))


@rule("Cumsum Cumprod CumulativeLogsumexp")
def _accumulate(b: Builder, node: Node, x: Value, along: Value) -> Value:
    axis = axis_in(size(along), len(x.shape))
    if 0 in x.shape:
        return x
    last, shape = len(x.shape) - 1, x.shape
    if product(base_of(x).shape) == 1:  # Keras numbers the rows of a causal mask in this way
        line = [dim if i == axis else 1 for i, dim in enumerate(shape)]
        x = b.broadcast(b.reshape(base_of(x), ()), tuple(line))
    is_reversed = node.attr("reverse").b
    if is_reversed:
        x = reverse(b, x, axis)
    x = _move_axis(b, x, axis, last)
    numbers = x.shape[-1], int(node.attr("exclusive").b)
    if node.op == "CumulativeLogsumexp":
        x = b.cast(b.rows("cumlogsumexp", b.cast(x, DOUBLE), DOUBLE, *numbers), x.dtype)
    else:
        x = b.rows(node.op.lower(), x, x.dtype, *numbers)
    x = _move_axis(b, x, last, axis)
    return b.broadcast(reverse(b, x, axis) if is_reversed else x, shape)


@rule("TopKV2")
def _top_k(b: Builder, node: Node, x: Value, count: Value) -> tuple[Value, Value]:
    verify(x.shape, "its input is a scalar")
    k = measured_size(b, count)
    last = len(x.shape) - 1
    expect(node.attr("sorted").b or k in (1, x.shape[-1]), "it is unsorted")
    b.require(k, 0, "Need k >= 0, got {}")
    b.require(x.shape[-1], k, "input must have at least k columns. Had {}, needed {}")
    b.assume(2**31 - 1, x.shape[-1], "its rows are too long")
    is_empty = x.shape[-1] == 0
    keys = b.map("xor", x, 2**63) if x.dtype == UINT64 else x  # which keeps their order as int64
    keys = b.cast(keys, INT64) if x.dtype.kind in "iu" else keys
    indices = b.cast(x, INT32) if is_empty else b.rows("top_k", keys, INT32, k, k)
    dtype = dtype_attr(node, "index_type") if node.attr("index_type").type else INT32
    if dtype.itemsize < 4:
        b.assume(np.iinfo(dtype).max, x.shape[-1], "its rows are too long")
    return b.gather(x, indices, last, last), b.cast(indices, dtype)


@rule("Softmax LogSoftmax")
def _softmax(b: Builder, node: Node, x: Value) -> Value:
    verify(x.shape, "its input is a scalar")
    return softmax(b, x, node.op == "LogSoftmax")


def softmax(b: Builder, x: Value, is_logarithm: bool) -> Value:
    if 0 in x.shape:
        return x
    if x.dtype != DOUBLE:
        return b.rows("softmax", x, x.dtype, x.shape[-1], int(is_logarithm))
    last = [len(x.shape) - 1]
    shifted = b.map("subtract", x, b.reduce("maximum", x, last))
    grown = b.map("exp", shifted)
    total = b.reduce("add", grown, last)
    if is_logarithm:
        return b.map("subtract", shifted, b.map("log", total))
    return b.map("divide", grown, total)


@rule("L2Loss")
def _l2_loss(b: Builder, node: Node, x: Value) -> Value:
    total = sum_along(b, b.map("multiply", x, x), range(len(x.shape)))
    return b.reshape(b.map("multiply", total, 0.5), ())


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(b: Builder, node: Node, x: Value, *vectors: Value) -> list[Value]:
    """Normalize, also in the form for training, which Keras 2's layer normalization uses.

    The outputs after the mean and the variance are left out: they differ with oneDNN.
    """
    verify(len(x.shape) in (4, 5), "input must be 4 or 5-dimensional")
    is_usual = len(x.shape) == len(node.attr("data_format").s)
    expect(is_usual or not b.for_kernels, "its input does not fit")
    scale, offset = (per_channel(b, node, x, vector) for vector in vectors[:2])
    is_training, share = node.attr("is_training").b, node.attr("exponential_avg_factor").f
    if not is_training or share != 1:
        mean, variance = (per_channel(b, node, x, vector) for vector in vectors[2:])
    if 0 in x.shape:
        return [x, *[b.fill(math.nan, x.dtype, vectors[0].shape)] * 2]
    statistics = vectors[2:]
    if is_training:
        axes = [axis for axis in range(len(x.shape)) if axis != channel_axis(node, x)]
        mean = _mean(b, x, axes)
    centered = b.map("subtract", x, mean)
    if is_training:
        variance = _mean(b, b.map("multiply", centered, centered), axes)
        count = product(x.shape[axis] for axis in axes)
        correction = b.map(
            "divide", *(b.scalar(n, x.dtype) for n in (count, maximum(count - 1, 1)))
        )
        own = (
            b.reshape(y, scale.shape[:1]) for y in (mean, b.map("multiply", variance, correction))
        )
        statistics = tuple(map(partial(_moved_towards, b, share), statistics, own))
    factor = b.map("divide", scale, b.map("sqrt", b.map("add", variance, node.attr("epsilon").f)))
    return [b.map("add", b.map("multiply", centered, factor), offset), *statistics]


def _moved_towards(b: Builder, share: float, old: Value, new: Value) -> Value:
    """Return a running average. With a share of 1, the old one may be empty."""
    if share == 1:
        return new
    return b.map("add", b.map("multiply", old, 1 - share), b.map("multiply", new, share))


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    ranks = len(x.shape), len(y.shape)
    verify(
        ranks == (2, 2) if node.op == "MatMul" else min(ranks) >= 2, "its inputs are no matrices"
    )
    if node.op == "BatchMatMul":  # which does not broadcast
        verify(ranks[0] == ranks[1], "its inputs differ in rank")
        for first, second in zip(x.shape[:-2], y.shape, strict=False):
            b.unify(first, second)
    if node.op == "BatchMatMulV3":
        x, y = (b.cast(each, carried_dtype(dtype_attr(node, "Tout"))) for each in (x, y))
    x_flag, y_flag = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    if node.attr(x_flag).b:
        x = _move_axis(b, x, ranks[0] - 1, ranks[0] - 2)
    if node.attr(y_flag).b:
        y = _move_axis(b, y, ranks[1] - 1, ranks[1] - 2)
    depths = x.shape[-1], y.shape[-2]
    reason = "Matrix size-incompatible: {} columns against {} rows"
    verify(depths[0] == depths[1] or not is_static(depths), reason, *depths)
    return b.matmul(x, y)
