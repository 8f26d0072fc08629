"""Rules for convolutions of images and volumes.

Limits: Channels first, groups and dilations work even where TensorFlow's CPU kernels refuse them.
Left to TensorFlow: integers, transposed convolutions with groups or with strides whose product
exceeds 256, and `SAME` volumes whose stride exceeds the window by two or more.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.window import STILL, WindowAxis, patches, slide
from tfcy._compiler.rules.table import expect, measured_sizes, rule, static_int, verify
from tfcy._compiler.rules.vision.geometry import (
    NO_PADDING,
    Placement,
    assume_filled,
    check_rank,
    images_in,
    images_out,
    place_windows,
    with_channels_last,
    zero_padded,
)
from tfcy._compiler.values import FLOAT
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, floordiv, is_at_least, product

_MAX_PHASES = 256
_FEW_CHANNELS, _FEW_PLACES = 8, 256


def _operands(b: Builder, node: Node, x: Value, kernel: Value, rank: int) -> Value:
    """Check the images and the kernel, and return the former with the channels last."""
    x = images_in(b, node, x, rank)
    check_rank(b, kernel, rank)
    expect(x.dtype.kind == "f", "it is not on floats")
    return x


@rule("Conv2D Conv3D")
def _convolution(b: Builder, node: Node, x: Value, kernel: Value) -> Value:
    return _convolution_of_rank(b, node, x, kernel, 5 if node.op == "Conv3D" else 4)


@rule("Conv")
def _general_convolution(b: Builder, node: Node, x: Value, kernel: Value) -> Value:
    count = node.attr("batch_dims").i
    expect(count > 0 and node.attr("groups").i == 1, "it has groups, or no batch")
    batch, image = x.shape[:count], x.shape[count:]
    verify(len(image) in (3, 4), "The input must have 2 or 3 spatial dimensions")
    x = b.reshape(x, (product(batch), *image))
    if len(kernel.shape) == len(x.shape):
        b.unify(with_channels_last(node, x.shape)[-1], kernel.shape[-2])
    result = _convolution_of_rank(b, node, x, kernel, len(x.shape))
    return b.reshape(result, (*batch, *result.shape[1:]))


def _convolution_of_rank(b: Builder, node: Node, x: Value, kernel: Value, rank: int) -> Value:
    x = _operands(b, node, x, kernel, rank)
    expect(0 not in kernel.shape or node.op != "Conv3D", "its filter is empty")
    verify(0 not in kernel.shape, "filter must not have zero elements")
    placement = place_windows(b, node, x.shape[1:-1], kernel.shape)
    return images_out(b, node, _convolve(b, x, kernel, placement))


@rule("DepthwiseConv2dNative")
def _depthwise(b: Builder, node: Node, x: Value, kernel: Value) -> Value:
    x = _operands(b, node, x, kernel, 4)
    b.unify(x.shape[3], kernel.shape[2])
    placement = place_windows(b, node, x.shape[1:3], kernel.shape)
    return images_out(b, node, _weigh(b, x, kernel, placement))


def _weigh(b: Builder, x: Value, kernel: Value, placement: Placement) -> Value:
    """Convolve each channel alone. The kernel is [taps down, taps across, channels, copies]."""
    *taps, channels, copies = kernel.shape
    if copies != 1:
        x = b.broadcast(b.reshape(x, (*x.shape[:3], channels, 1)), (*x.shape[:3], channels, copies))
    x = b.reshape(x, (*x.shape[:3], channels * copies))
    return slide(b, "weigh", x, *placement, b.reshape(kernel, (*taps, x.shape[3])))


def _count_groups(b: Builder, channels: Dim, kernel: Value) -> int:
    depth, filters = kernel.shape[-2:]
    groups = channels // static_int(depth) if isinstance(channels, int) else 1
    if isinstance(channels, int):
        reason = "input depth must be evenly divisible by filter depth: {} vs {}"
        verify(groups and channels == groups * depth, reason, channels, depth)
    b.unify(channels, groups * depth)
    reason = "its {} filters do not divide into its {} groups"
    verify(static_int(filters) % groups == 0, reason, filters, groups)
    return groups


def _convolve(b: Builder, x: Value, kernel: Value, placement: Placement) -> Value:
    """Convolve, as the product of the patches and each group's kernel."""
    groups = _count_groups(b, x.shape[-1], kernel)
    if len(x.shape) == 5:
        return _convolve_volumes(b, x, kernel, placement, groups)
    images, (axes, widths, counts) = x.shape[0], placement
    *taps, depth, filters = kernel.shape
    share = static_int(filters) // groups
    if depth == 1 and groups > 1:  # as in ConvNeXt
        return _weigh(b, x, b.reshape(kernel, (*taps, groups, share)), placement)
    covered = patches(b, zero_padded(b, x, widths), taps, axes, counts)
    covered = b.reshape(covered, (images, *counts, *taps, groups, depth))
    rows, terms = images * product(counts), product(taps) * depth
    products = b.matmul(
        b.reshape(b.transpose(covered, (5, 0, 1, 2, 3, 4, 6)), (groups, rows, terms)),
        b.transpose(b.reshape(kernel, (terms, groups, share)), (1, 0, 2)),
    )
    return b.reshape(b.transpose(products, (1, 0, 2)), (images, *counts, filters))


def _convolve_volumes(
    b: Builder, x: Value, kernel: Value, placement: Placement, groups: int
) -> Value:
    """Convolve the planes of volumes as images, with what a window covers in depth as channels.

    That copy costs little beside the product, which can then use Winograd's algorithm.
    """
    (deep, *axes), (depths, *widths), (planes, *counts) = placement
    volumes, _, *plane, channels = x.shape
    _, *taps, depth, filters = kernel.shape
    shape, in_plane = (volumes, planes, *counts, filters), Placement(axes, widths, counts)
    if axes == [STILL, STILL]:  # each plane is then one line of an image
        lines = b.reshape(x, (*x.shape[:2], product(plane), channels))
        along = Placement((deep, STILL), (depths, NO_PADDING), (planes, product(plane)))
        kernel = b.reshape(kernel, (deep.taps, 1, depth, filters))
        return b.reshape(_convolve(b, lines, kernel, along), shape)
    if b.for_kernels and groups == 1 and _is_better_in_place(x, placement):
        return _convolve_in_place(b, x, kernel, placement)
    x = zero_padded(b, x, [depths])
    if depth == 1 and groups > 1:  # stacked, it would be no depthwise convolution
        parts = []
        for tap in range(deep.taps):
            images = b.slice_axis(x, 1, tap * deep.dilation, planes, deep.stride)
            images = b.reshape(images, (volumes * planes, *plane, channels))
            own = b.reshape(b.slice_axis(kernel, 0, tap, 1), kernel.shape[1:])
            parts.append(_convolve(b, images, own, in_plane))
        return b.reshape(functools.reduce(functools.partial(b.map, "add"), parts), shape)
    stacks = patches(b, x, (deep.taps, 1, 1), (deep, STILL, STILL), (planes, *plane))
    stacks = b.reshape(stacks, (volumes, planes, *plane, deep.taps, groups, depth))
    stacks = b.transpose(stacks, (0, 1, 2, 3, 5, 4, 6))
    images = b.reshape(stacks, (volumes * planes, *plane, groups * deep.taps * depth))
    kernel = b.reshape(b.transpose(kernel, (1, 2, 0, 3, 4)), (*taps, deep.taps * depth, filters))
    return b.reshape(_convolve(b, images, kernel, in_plane), shape)


def _is_better_in_place(x: Value, placement: Placement) -> bool:
    """Tell whether stacking the planes would cost more than it gains.

    It gains Winograd's algorithm, and lets small volumes share a product.
    """
    deep, *axes = placement.axes
    if x.dtype != FLOAT or deep == STILL or axes[1].dilation > 1:
        return False
    if is_at_least(_FEW_CHANNELS, x.shape[4]):
        return True
    suits_winograd = all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)
    return not suits_winograd and not is_at_least(_FEW_PLACES, product(placement.counts))


def _convolve_in_place(b: Builder, x: Value, kernel: Value, placement: Placement) -> Value:
    """Multiply the patches where they are, in a product for each volume."""
    volumes, (axes, widths, counts), filters = x.shape[0], placement, kernel.shape[4]
    covered = patches(b, zero_padded(b, x, widths), kernel.shape[:3], axes, counts)
    rows, terms = product(counts), product(kernel.shape[:4])
    inputs = b.reshape(covered, (volumes, rows, terms)), b.reshape(kernel, (1, terms, filters))
    result = b.add(Product(), inputs, x.dtype, (volumes, rows, filters))
    return b.reshape(result, (volumes, *counts, filters))


@rule("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(b: Builder, node: Node, shape: Value, kernel: Value, x: Value) -> Value:
    rank = 5 if node.op == "Conv3DBackpropInputV2" else 4
    x = _operands(b, node, x, kernel, rank)
    dims = measured_sizes(b, shape)
    if len(dims) == 2 and node.op == "Conv2DBackpropInput":
        dims = [x.shape[0], *dims, kernel.shape[2]]
    else:
        verify(len(dims) == rank, "it needs {} sizes, but has {}", rank, dims)
        dims = with_channels_last(node, dims)
    for dim in dims:
        b.require(dim, 0, "the size {} is negative")
    assume_filled(b, dims[1:])
    axes, _, counts = place_windows(b, node, dims[1:-1], kernel.shape)
    expect(math.prod(axis.stride for axis in axes) <= _MAX_PHASES, "its strides are too large")
    filters = product(kernel.shape[-2:]) if node.op.startswith("Depthwise") else kernel.shape[-1]
    for given, wanted in zip(x.shape, (dims[0], *counts, filters), strict=True):
        b.unify(given, wanted)
    if isinstance(dims[-1], int) and isinstance(depth := kernel.shape[-2], int) and depth:
        has_groups = dims[-1] > depth and dims[-1] % depth == 0
        expect(not has_groups or node.op.startswith("Depthwise"), "it has groups")
    result = (x.shape[0], *dims[1:-1], b.unify(dims[-1], kernel.shape[-2]))
    if 0 in (*dims, *x.shape, *kernel.shape):
        return images_out(b, node, b.fill(0, x.dtype, result))
    kernel = b.transpose(kernel, (*range(rank - 2), rank - 1, rank - 2))
    return images_out(b, node, _spread(b, x, kernel, axes, result))


def _spread(
    b: Builder, x: Value, kernel: Value, axes: Sequence[WindowAxis], shape: tuple[Dim, ...]
) -> Value:
    """Decompose a transposed convolution into plain ones, whose results are interleaved.

    Every `stride`th pixel of the result is a plain convolution with the taps that reach it.
    """
    images, *sides, channels = shape
    rank, strides = len(axes), [axis.stride for axis in axes]
    # The pixels are counted with the padding, which is cut off at the end.
    lengths = [
        floordiv(size + axis.padding + axis.stride - 1, axis.stride)
        for size, axis in zip(sides, axes, strict=True)
    ]
    margins = [(axis.span - 1) // axis.stride for axis in axes]
    tails = [symbols.maximum(a - count, 0) for a, count in zip(lengths, x.shape[1:-1], strict=True)]
    padded = zero_padded(b, x, [*zip(margins, tails, strict=True)])
    phases = [
        _phase(b, padded, kernel, axes, offsets, lengths)
        for offsets in itertools.product(*map(range, strides))
    ]
    apart = b.reshape(b.concat(phases, rank + 1), (images, *lengths, *strides, channels))
    order = [axis for i in range(1, rank + 1) for axis in (i, i + rank)]
    whole = (images, *(a * stride for a, stride in zip(lengths, strides, strict=True)), channels)
    interleaved = b.reshape(b.transpose(apart, (0, *order, 2 * rank + 1)), whole)
    starts = (0, *(axis.padding for axis in axes), 0)
    return b.slice(interleaved, starts, (1,) * (rank + 2), shape)


def _phase(
    b: Builder,
    padded: Value,
    kernel: Value,
    axes: Sequence[WindowAxis],
    offsets: Sequence[int],
    lengths: Sequence[Dim],
) -> Value:
    """Compute the pixels of a transposed convolution that lie `offsets` after a whole stride."""
    plain = []
    for i, (offset, axis) in enumerate(zip(offsets, axes, strict=True)):
        stride, dilation = axis.stride, axis.dilation
        used = [tap for tap in range(axis.taps) if tap * dilation % stride == offset]
        if not used:
            return b.fill(0, padded.dtype, (padded.shape[0], *lengths, kernel.shape[-1]))
        common = math.gcd(stride, dilation)
        kernel = b.slice_axis(kernel, i, used[-1], len(used), -(stride // common))
        plain.append(WindowAxis(len(used), 1, dilation // common if len(used) > 1 else 1, 0))
        skipped = (axis.span - 1) // stride - used[-1] * dilation // stride
        padded = b.slice_axis(padded, i + 1, skipped, lengths[i] + plain[i].span - 1)
    return _convolve(b, padded, kernel, Placement(plain, [NO_PADDING] * len(axes), lengths))
