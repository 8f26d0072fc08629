"""Rules for pooling and other windows over images and volumes.

Limits: Channels may come first. A window with more than 65,536 elements along its sides, or 128 for
32-bit integers and 64-bit numbers, is left to TensorFlow, as is fractional pooling.
"""

from __future__ import annotations

import functools

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.window import STILL, slide
from tfcy._compiler.rules.table import dtype_attr, expect, rule, sizes, static_int, verify
from tfcy._compiler.rules.vision.geometry import (
    NO_PADDING,
    Placement,
    check_rank,
    explicit_widths,
    images_in,
    images_out,
    place_windows,
    spatial,
    with_channels_last,
)
from tfcy._compiler.values import FLOAT, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import floordiv, product

_MAX_RADIUS = 64


@rule("MaxPool MaxPoolV2 AvgPool MaxPool3D AvgPool3D")
def _pool(b: Builder, node: Node, x: Value, *given: Value) -> Value:
    rank = 5 if node.op.endswith("3D") else 4
    x = images_in(b, node, x, rank)
    listed = [*map(sizes, given)] or [node.attr(k).list.i for k in ("ksize", "strides")]
    window, steps = (with_channels_last(node, numbers) for numbers in listed)
    if node.op in ("MaxPool", "MaxPoolV2") and window[:3] == [1, 1, 1] and window[3:] != [1]:
        expect(len(window) == 4 and window == steps, "its windows in depth are not side by side")
        expect(explicit_widths(node, 4) == [NO_PADDING] * 2, "it pads, and pools in depth")
        return images_out(b, node, _pool_channels(b, x, static_int(window[3])))
    taps, strides = (spatial(node, numbers, rank) for numbers in listed)
    for pair, count in zip(explicit_widths(node, rank), taps, strict=True):
        verify(max(map(static_int, pair)) < count, "its padding is too wide")
    placement = place_windows(b, node, x.shape[1:-1], taps, strides)
    if node.op.startswith("Avg"):
        return images_out(b, node, _average(b, x, placement))
    is_small = x.dtype.kind in "iu" and x.dtype.itemsize <= 2  # a float holds it exactly
    greatest = _slide(b, "maximum", b.cast(x, FLOAT) if is_small else x, placement)
    return images_out(b, node, b.cast(greatest, x.dtype))


def _pool_channels(b: Builder, x: Value, size: int) -> Value:
    expect(size > 0, "its window is empty")
    parts = floordiv(x.shape[3], size)
    b.assume(parts * size, x.shape[3], "its window does not divide its channels")
    shape = (*x.shape[:3], parts)
    return b.reshape(b.reduce("maximum", b.reshape(x, (*shape, size)), [4]), shape)


def _average(b: Builder, x: Value, placement: Placement) -> Value:
    expect(x.dtype.kind == "f", "it is not on floats")
    taps = tuple(axis.taps for axis in placement.axes)
    count = b.scalar(product(taps), x.dtype)
    if any(pair != NO_PADDING for pair in placement.widths):  # the padding does not count
        count = _slide(b, "add", b.fill(1, x.dtype, (1, *x.shape[1:-1], 1)), placement)
    elif taps == x.shape[1:-1]:
        return b.map("divide", b.reduce("add", x, range(1, len(taps) + 1)), count)
    return b.map("divide", _slide(b, "add", x, placement), count)


def _slide(b: Builder, kind: str, x: Value, placement: Placement) -> Value:
    """Slide over images, or over each plane of volumes and then through their depth."""
    if len(x.shape) == 4:
        return slide(b, kind, x, *placement)
    (deep, *axes), (depths, *widths), (planes, *counts) = placement
    volumes, depth, *image = x.shape
    x = b.reshape(x, (volumes * depth, *image))
    if axes != [STILL, STILL]:
        x = slide(b, kind, x, axes, widths, counts)
    x = b.reshape(x, (volumes, depth, product(counts), image[2]))
    if deep != STILL or axes == [STILL, STILL]:
        x = slide(b, kind, x, (deep, STILL), (depths, NO_PADDING), (planes, product(counts)))
    return b.reshape(x, (volumes, planes, *counts, image[2]))


@rule("MaxPoolWithArgmax")
def _pool_with_places(b: Builder, node: Node, x: Value) -> list[Value]:
    x = images_in(b, node, x)
    expect(x.dtype.kind == "f" and dtype_attr(node, "Targmax") == INT64, "its dtypes are unusual")
    verify(0 not in x.shape, "tensor_in must not be empty")
    taps = spatial(node, node.attr("ksize").list.i)
    axes, _, counts = place_windows(b, node, x.shape[1:3], taps)
    shape = (x.shape[0], *counts, x.shape[3])
    parameters = [n for axis in axes for n in (axis.taps, axis.stride, axis.padding)]
    parameters.append(node.attr("include_batch_in_index").b)
    outputs = [(x.dtype, shape), (INT64, shape)]
    return b.invoke("pool_with_places", [x], outputs, parameters, can_fail=False)


@rule("Dilation2D")
def _dilation(b: Builder, node: Node, x: Value, heights: Value) -> Value:
    x = images_in(b, node, x)
    check_rank(b, heights, 3)
    expect(x.dtype.kind == "f" and 0 not in heights.shape, "it is on integers, or has no filter")
    b.unify(x.shape[3], heights.shape[2])
    return slide(b, "maximum", x, *place_windows(b, node, x.shape[1:3], heights.shape), heights)


@rule("LRN")
def _local_response(b: Builder, node: Node, x: Value) -> Value:
    x = images_in(b, node, x)
    channels, radius = x.shape[3], node.attr("depth_radius").i
    expect(0 <= radius < 2**30, "its radius is unusual")
    if 0 in x.shape:
        return x
    if isinstance(channels, int):
        radius = min(radius, channels - 1)
    expect(radius <= _MAX_RADIUS, "its radius is too large")
    widths = [NO_PADDING] * 3 + [(radius, radius)]
    squares = b.pad(b.map("multiply", x, x), widths, b.scalar(0, x.dtype))
    near = (b.slice_axis(squares, 3, start, channels) for start in range(2 * radius + 1))
    total = functools.reduce(functools.partial(b.map, "add"), near)
    base = b.map("add", b.map("multiply", total, node.attr("alpha").f), node.attr("bias").f)
    beta = node.attr("beta").f
    if beta == 1:
        return b.map("divide", x, base)
    if beta not in (0.5, 0.75):
        return b.map("multiply", x, b.map("exp", b.map("multiply", b.map("log", base), -beta)))
    root = b.map("sqrt", base)
    return b.map("divide", x, root if beta == 0.5 else b.map("multiply", root, b.map("sqrt", root)))
