"""Rules for convolutions, pooling, resizing, and the ops that move pixels between axes.

Images are NHWC, the only layout that TensorFlow's own kernels take on a CPU.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.window import WindowAxis, can_slide, patches, slide
from tfcy._compiler.rules.arrays import pairs_in
from tfcy._compiler.rules.table import expect, rule, sizes, static_int, verify
from tfcy._compiler.values import FLOAT, INT64, inverse_permutation
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, floordiv, product

_Widths = list[tuple[Dim, Dim]]
_NONE = (0, 0)
_WINDOW_TOO_LARGE = (
    "Computed output size would be negative: its window of {1} is larger than its images, with {0}"
)


def _check_images(b: Builder, node: Node, *arrays: Value) -> None:
    expect(node.attr("data_format").s in (b"", b"NHWC"), "its images are not NHWC")
    verify(all(len(x.shape) == 4 for x in arrays), "its input must be 4-dimensional")
    expect(not b.for_kernels or all(0 not in x.shape for x in arrays), "its input is empty")


def _spatial(numbers: Sequence[Dim]) -> list[int]:
    """Return the height and the width from one positive number for each axis of images."""
    given = list(map(static_int, numbers))
    expect(len(given) == 4 and given[0] == given[3] == 1 and min(given) > 0, "it is not spatial")
    return given[1:3]


def _place_windows(
    b: Builder, node: Node, image: Sequence[Dim], taps: Sequence[Dim], strides: Sequence[int]
) -> tuple[list[WindowAxis], _Widths, list[Dim]]:
    """Return, for height and width, the window, the padding, and the size of the result."""
    padding = node.attr("padding").s
    explicit = list(node.attr("explicit_paddings").list.i)
    dilations = _spatial(node.attr("dilations").list.i or [1] * 4)
    if padding == b"EXPLICIT":
        is_spatial = len(explicit) == 8 and explicit[:2] == explicit[6:] == [0, 0]
        expect(is_spatial and min(explicit) == 0, "its paddings are not spatial")
    else:
        expect(not explicit, "it has paddings that it does not use")
    axes, widths, counts = [], [], []
    for i, (size, stride, dilation) in enumerate(zip(image, strides, dilations, strict=True)):
        span = (static_int(taps[i]) - 1) * dilation + 1
        pair: tuple[Dim, Dim] = (explicit[2 * i + 2], explicit[2 * i + 3]) if explicit else _NONE
        if padding == b"SAME":
            count = floordiv(size + stride - 1, stride)
            total = symbols.maximum((count - 1) * stride + span - size, 0)
            pair = floordiv(total, 2), total - floordiv(total, 2)
        elif not b.for_kernels and 0 < span - static_int(size + sum(pair)) < 2 * stride:
            count = 0  # TensorFlow's division rounds towards zero
        else:
            b.require(size + sum(pair), span, _WINDOW_TOO_LARGE)
            count = floordiv(size + sum(pair) - span, stride) + 1
        axes.append(WindowAxis(static_int(taps[i]), stride, dilation, pair[0]))
        widths.append(pair)
        counts.append(count)
    return axes, widths, counts


def _convolve(
    b: Builder, padded: Value, kernel: Value, axes: Sequence[WindowAxis], counts: Sequence[Dim]
) -> Value:
    """Convolve padded images, as the product of their patches and each group's kernel."""
    images, _, _, channels = padded.shape
    *taps, depth, filters = kernel.shape
    groups = static_int(channels) // static_int(depth) if isinstance(channels, int) else 1
    if isinstance(channels, int):
        reason = "input depth must be evenly divisible by filter depth: {} vs {}"
        verify(groups and channels == groups * depth, reason, channels, depth)
    b.unify(channels, groups * depth)
    reason = "its {} filters do not divide into its {} groups"
    verify(static_int(filters) % groups == 0, reason, filters, groups)
    covered = patches(b, padded, taps, axes, counts)
    covered = b.reshape(covered, (images, *counts, *taps, groups, depth))
    rows, terms = images * product(counts), product(taps) * depth
    matrices = b.reshape(kernel, (terms, groups, static_int(filters) // groups))
    products = b.matmul(
        b.reshape(b.transpose(covered, (5, 0, 1, 2, 3, 4, 6)), (groups, rows, terms)),
        b.transpose(matrices, (1, 0, 2)),
    )
    return b.reshape(b.transpose(products, (1, 0, 2)), (images, *counts, filters))


@rule("Conv2D")
def _convolution(b: Builder, node: Node, x: Value, kernel: Value) -> Value:
    _check_images(b, node, x, kernel)
    expect(x.dtype == FLOAT, "it is not on float32")
    verify(0 not in kernel.shape, "filter must not have zero elements")
    strides = _spatial(node.attr("strides").list.i)
    axes, widths, counts = _place_windows(b, node, x.shape[1:3], kernel.shape, strides)
    *taps, depth, filters = kernel.shape
    is_depthwise = depth == 1 and filters == x.shape[3] and filters != 1  # as in ConvNeXt
    if is_depthwise and b.for_kernels and can_slide(axes):
        weights = b.reshape(kernel, (product(taps), filters))
        return slide(b, "weigh", x, axes, widths, counts, weights)
    return _convolve(b, b.pad(x, [_NONE, *widths, _NONE], b.scalar(0, FLOAT)), kernel, axes, counts)


@rule("Conv2DBackpropInput")
def _transposed_convolution(b: Builder, node: Node, shape: Value, kernel: Value, x: Value) -> Value:
    """Decompose a transposed convolution into plain ones, whose results are interleaved.

    Every `stride`th pixel of the result is a plain convolution with every `stride`th tap.
    """
    _check_images(b, node, x, kernel)
    dims = sizes(shape)
    strides = _spatial(node.attr("strides").list.i)
    verify(len(dims) in (2, 4), "it needs 2 or 4 sizes, but has {}", dims)
    expect(len(dims) == 4 and x.dtype == FLOAT and math.prod(strides) <= 256, "it is unusual")
    axes, _, counts = _place_windows(b, node, dims[1:3], kernel.shape, strides)
    expect(all(axis.dilation == 1 for axis in axes), "it is dilated")
    for given, wanted in zip(x.shape, (dims[0], *counts, kernel.shape[3]), strict=True):
        b.unify(given, wanted)
    channels = b.unify(dims[3], kernel.shape[2])
    if 0 in (*dims, *x.shape, *kernel.shape):
        b.require(min(map(static_int, dims)), 0, "the size {} is negative")
        return b.fill(0, FLOAT, tuple(dims))
    # The pixels are counted with the padding, which is cut off at the end.
    lengths = [
        floordiv(size + axis.padding + axis.stride - 1, axis.stride)
        for size, axis in zip(dims[1:3], axes, strict=True)
    ]
    margins = [(axis.taps - 1) // axis.stride for axis in axes]
    tails = [symbols.maximum(a - count, 0) for a, count in zip(lengths, x.shape[1:3], strict=True)]
    padded = b.pad(x, [_NONE, *zip(margins, tails, strict=True), _NONE], b.scalar(0, FLOAT))
    phases = []
    for offsets in itertools.product(*map(range, strides)):
        images, taps = padded, b.transpose(kernel, (0, 1, 3, 2))
        for i, (offset, axis) in enumerate(zip(offsets, axes, strict=True)):
            used = range(offset, axis.taps, axis.stride)[::-1]
            taps = b.slice_axis(taps, i, used.start, len(used), used.step)
            skipped = margins[i] + 1 - max(len(used), 1)
            images = b.slice_axis(images, i + 1, skipped, images.shape[i + 1] - skipped)
        part = (x.shape[0], lengths[0], 1, lengths[1], 1, channels)
        if 0 in taps.shape:
            phases.append(b.fill(0, FLOAT, part))
        else:
            plain = [axis._replace(stride=1) for axis in axes]
            phases.append(b.reshape(_convolve(b, images, taps, plain, lengths), part))
    lines = [b.concat(phases[i : i + strides[1]], 4) for i in range(0, len(phases), strides[1])]
    whole = (x.shape[0], lengths[0] * strides[0], lengths[1] * strides[1], channels)
    starts = (0, axes[0].padding, axes[1].padding, 0)
    result = (x.shape[0], dims[1], dims[2], channels)
    return b.slice(b.reshape(b.concat(lines, 2), whole), starts, (1,) * 4, result)


def _slide(
    b: Builder,
    node: Node,
    kind: str,
    x: Value,
    taps: Sequence[Dim],
    strides: Sequence[int],
    weights: Value | None = None,
) -> Value:
    """Slide a window over images, with the padding that the op asks for."""
    expect(x.dtype == FLOAT, "it is not on float32")
    axes, widths, counts = _place_windows(b, node, x.shape[1:3], taps, strides)
    return slide(b, kind, x, axes, widths, counts, weights)


@rule("DepthwiseConv2dNative")
def _depthwise(b: Builder, node: Node, x: Value, kernel: Value) -> Value:
    _check_images(b, node, x, kernel)
    strides = _spatial(node.attr("strides").list.i)
    is_dilated = _spatial(node.attr("dilations").list.i) != [1, 1]
    expect(strides[0] == strides[1] and not is_dilated, "it is dilated, or its strides differ")
    *taps, channels, copies = kernel.shape
    b.unify(x.shape[3], channels)
    if copies != 1:
        x = b.broadcast(b.reshape(x, (*x.shape[:3], channels, 1)), (*x.shape[:3], channels, copies))
    x = b.reshape(x, (*x.shape[:3], channels * copies))
    return _slide(
        b, node, "weigh", x, taps, strides, b.reshape(kernel, (product(taps), x.shape[3]))
    )


@rule("MaxPool MaxPoolV2 AvgPool")
def _pool(b: Builder, node: Node, x: Value, *given: Value) -> Value:
    _check_images(b, node, x)
    listed = map(sizes, given) if given else (node.attr(k).list.i for k in ("ksize", "strides"))
    taps, strides = map(_spatial, listed)
    explicit = node.attr("explicit_paddings").list.i[2:6]
    verify(all(width < taps[i // 2] for i, width in enumerate(explicit)), "its padding is too wide")
    if node.op != "AvgPool":
        return _slide(b, node, "maximum", x, taps, strides)
    count = b.scalar(product(taps), FLOAT)
    if node.attr("padding").s != b"VALID":  # the padding does not count
        count = _slide(b, node, "add", b.fill(1, FLOAT, (1, *x.shape[1:3], 1)), taps, strides)
    elif tuple(taps) == x.shape[1:3]:
        return b.map("divide", b.reduce("add", x, (1, 2)), count)
    return b.map("divide", _slide(b, node, "add", x, taps, strides), count)


@rule("ResizeBilinear ResizeNearestNeighbor")
def _resize(b: Builder, node: Node, x: Value, size: Value) -> Value:
    """Resize with TensorFlow's own float arithmetic, so that the same pixels are picked."""
    _check_images(b, node, x)
    corners, centers = node.attr("align_corners").b, node.attr("half_pixel_centers").b
    verify(size.shape == (2,) and not (corners and centers), "its size or its options do not fit")
    verify(0 not in x.shape[1:], "input image must be of non-zero size, and have a channel")
    is_nearest = node.op == "ResizeNearestNeighbor"
    if not is_nearest:
        x = b.cast(x, FLOAT)
        if tuple(sizes(size)) == x.shape[1:3]:
            return x
        # For an unchanged size TensorFlow copies the pixels, so infinities do not become NaN.
        changes = [new - old for new, old in zip(sizes(size), x.shape[1:3], strict=True)]
        b.require(sum(change * change for change in changes), 1, "it keeps the size")
    shift = 0.5 if centers else 0.0
    for axis, new in reversed(list(enumerate(sizes(size), 1))):
        old = x.shape[axis]
        inset = int(corners and (b.for_kernels or new != 1))  # one pixel has no two corners
        b.require(new, 1 + inset, "its size of {} is too small")
        if b.for_kernels:
            b.assume(2**24 - 1, symbols.maximum(old, new), "its size is too large")
        scale = b.map("divide", *(b.scalar(dim - inset, FLOAT) for dim in (old, new)))
        places = b.map("add", b.cast(b.count_to(new), FLOAT), shift)
        places = b.map("multiply", places, scale)
        if is_nearest:
            below = b.map("floor", places)
            if corners:  # halves round up
                rounds_up = b.map("less_equal", 0.5, b.map("subtract", places, below))
                below = b.map("add", below, b.cast(rounds_up, FLOAT))
            x = _pick(b, x, below, axis)
            continue
        places = b.map("subtract", places, shift)
        low, high = (_pick(b, x, b.map(name, places), axis) for name in ("floor", "ceil"))
        weights = b.map("subtract", places, b.map("floor", places))
        weights = b.reshape(weights, (new,) + (1,) * (3 - axis))
        x = b.map("add", low, b.map("multiply", b.map("subtract", high, low), weights))
    return x


def _pick(b: Builder, x: Value, places: Value, axis: int) -> Value:
    """Gather along an axis at float positions, which are clamped to that axis."""
    indices = b.map("maximum", b.cast(places, INT64), 0)
    return b.gather(x, b.map("minimum", indices, b.scalar(x.shape[axis] - 1, INT64)), axis)


def _part(b: Builder, size: Dim, parts: Dim) -> Dim:
    """Return `size / parts`, and make it a condition that the division is exact."""
    if isinstance(size, int) and isinstance(parts, int):
        verify(size % parts == 0, "the size {} is not divisible by {}", size, parts)
    b.unify(floordiv(size, parts) * parts, size)
    return floordiv(size, parts)


@rule("DepthToSpace SpaceToDepth")
def _depth_and_space(b: Builder, node: Node, x: Value) -> Value:
    _check_images(b, node, x)
    images, height, width, depth = x.shape
    side = node.attr("block_size").i
    if node.op == "DepthToSpace":
        split = (images, height, width, side, side, _part(b, depth, side * side))
        shape = (images, height * side, width * side, split[5])
    else:
        split = (images, _part(b, height, side), side, _part(b, width, side), side, depth)
        shape = (images, split[1], split[3], depth * side * side)
    return b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4, 5)), shape)


@rule("SpaceToBatchND BatchToSpaceND")
def _space_and_batch(b: Builder, node: Node, x: Value, block: Value, edges: Value) -> Value:
    """Move blocks of pixels into the batch axis or back, as around a dilated convolution."""
    sides = list(map(static_int, sizes(block)))
    count, places = len(sides), product(sides)
    expect(count and not (b.for_kernels and 0 in x.shape), "its block or its input is empty")
    verify(count < len(x.shape) and min(sides) > 0, "its block {} does not fit", sides)
    widths = pairs_in(b, edges, count)
    rest = x.shape[count + 1 :]
    # From [images, size, side, size, side..., rest] to [sides..., images, sizes..., rest].
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    if node.op == "SpaceToBatchND":
        x = b.pad(x, [_NONE, *widths, *[_NONE] * len(rest)], b.scalar(0, x.dtype))
        lengths = [_part(b, size, side) for size, side in zip(x.shape[1:], sides, strict=False)]
        split = itertools.chain(*zip(lengths, sides, strict=True))
        blocks = b.transpose(b.reshape(x, (x.shape[0], *split, product(rest))), order)
        return b.reshape(blocks, (places * x.shape[0], *lengths, *rest))
    images = _part(b, x.shape[0], places)
    lengths = list(x.shape[1 : count + 1])
    blocks = b.reshape(x, (*sides, images, *lengths, product(rest)))
    x = b.transpose(blocks, inverse_permutation(order))
    x = b.reshape(x, (images, *(a * side for a, side in zip(lengths, sides, strict=True)), *rest))
    for axis, (before, after) in enumerate(widths, 1):
        b.require(x.shape[axis], before + after, "it crops {1} of {0}")
        x = b.slice_axis(x, axis, before, x.shape[axis] - before - after)
    return x
