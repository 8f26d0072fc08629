"""Convolves and pools channels-last signals, in forms that TensorFlow's CPU kernels take too."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Shape, Tensor, emit
from tfcy._formats.keras.ops import Size

_MAX_PLANES = 256


def windowed_shape(
    shape: Shape, window: Sequence[int], strides: Sequence[int], padding: str
) -> list[int | None]:
    """Return how many windows fit along each spatial axis."""
    counts = []
    for size, extent, stride in zip(shape[1:-1], window, strides, strict=True):
        if size is not None and padding == "valid":
            if size < extent:
                raise ops.ShapeError(f"a window of {extent} does not fit in an axis of {size}")
            size -= extent - 1
        counts.append(None if size is None else -(-size // stride))
    return counts


def extents(kernel: Tensor, dilations: Sequence[int]) -> list[int]:
    """Return the size of a dilated kernel along each spatial axis."""
    return [(ops.fixed_size(kernel, axis) - 1) * rate + 1 for axis, rate in enumerate(dilations)]


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """Convolve along one to three axes, with the padding "valid", "same" or "causal"."""
    if x.rank != kernel.rank or x.shape[-1] != ops.fixed_size(kernel, -2) * groups:
        raise ops.ShapeError(f"a kernel of {kernel.shape} does not fit the shape {x.shape}")
    if padding == "causal":
        before = [(extent - 1, 0) for extent in extents(kernel, dilations)]
        x, padding = ops.pad(x, [(0, 0), *before, (0, 0)]), "valid"
    if x.rank == 5 and (groups > 1 or max(dilations) > 1):
        return _convolve_planes(x, kernel, strides, padding, dilations)
    if kernel.shape[:-2] == (3, 3) and groups == max(strides) == 1 < max(dilations):
        return _convolve_interleaved(x, kernel, padding, dilations)
    op = "Conv3D" if x.rank == 5 else "Conv2D"
    return _slide(op, x, kernel, strides, padding, dilations, ops.fixed_size(kernel, -1))


def convolve_depthwise(
    x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilations: Sequence[int]
) -> Tensor:
    """Convolve each channel alone, along one or two axes."""
    *window, channels, multiplier = (ops.fixed_size(kernel, i) for i in range(kernel.rank))
    filters = channels * multiplier
    # TensorFlow's depthwise kernel takes neither dilations nor unequal strides.
    if max(dilations) > 1 or len(set(strides)) > 1 or padding == "causal":
        kernel = ops.reshape(kernel, [*window, 1, filters])
        return convolve(x, kernel, strides, padding, dilations, channels)
    return _slide("DepthwiseConv2dNative", x, kernel, strides, padding, dilations, filters)


def convolve_transposed(
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: str,
    output_padding: Sequence[int] | None,
    dilations: Sequence[int],
) -> Tensor:
    """Apply the transpose of a convolution, whose kernel ends in its filters and its channels."""
    spans = extents(kernel, dilations)
    extras: Sequence[int | None] = output_padding or [None for _ in spans]
    lengths = [
        _spread_size(ops.size(x, axis + 1), span, stride, padding, extra)
        for axis, (span, stride, extra) in enumerate(zip(spans, strides, extras, strict=True))
    ]
    if max(dilations) > 1:
        if max(strides) > 1:
            raise ops.ShapeError("a transposed convolution cannot have both strides and dilations")
        widths = [(n - 1, n - 1) if padding == "valid" else (n // 2, (n - 1) // 2) for n in spans]
        kernel = ops.move_axis(flipped(kernel), -1, -2)
        return convolve(ops.pad(x, [(0, 0), *widths, (0, 0)]), kernel, strides, "valid", dilations)
    if is_line := x.rank == 3:
        x, kernel = ops.expand_dims(x, 1), ops.expand_dims(kernel, 0)
        strides, lengths = [1, *strides], [1, *lengths]
    shape = [ops.size(x, 0), *lengths, ops.fixed_size(kernel, -2)]
    result = emit(
        "Conv2DBackpropInput" if x.rank == 4 else "Conv3DBackpropInputV2",
        *(ops.vector(shape), kernel, x),
        shape=ops.static(shape),
        strides=[1, *strides, 1],
        padding=padding.upper(),
    )
    return ops.squeeze(result, 1) if is_line else result


def _spread_size(size: Size, extent: int, stride: int, padding: str, extra: int | None) -> Size:
    """Return the size of an axis after a transposed convolution."""
    least = extent if padding == "valid" else 1
    if extra is None:
        last = max(extent, stride) if padding == "valid" else stride
    else:
        last = extra + (extent if padding == "valid" else extent % 2)
    if not least <= last < least + stride:
        raise ops.ShapeError(f"no convolution of stride {stride} has an output padding of {extra}")
    return ops.compute("AddV2", ops.compute("Mul", size, stride), last - stride)


def flipped(kernel: Tensor) -> Tensor:
    """Reverse a kernel along its spatial axes."""
    return emit("ReverseV2", kernel, ops.vector(range(kernel.rank - 2)), shape=kernel.shape)


def pool(op: str, x: Tensor, window: Sequence[int], strides: Sequence[int], padding: str) -> Tensor:
    """Apply "MaxPool" or "AvgPool" along one to three axes."""
    if x.rank == 3:
        return ops.squeeze(pool(op, ops.expand_dims(x, 1), [1, *window], [1, *strides], padding), 1)
    return emit(
        op if x.rank == 4 else f"{op}3D",
        x,
        shape=[x.shape[0], *windowed_shape(x.shape, window, strides, padding), x.shape[-1]],
        ksize=[1, *window, 1],
        strides=[1, *strides, 1],
        padding=padding.upper(),
    )


def _slide(
    op: str,
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    filters: int,
) -> Tensor:
    if x.rank == 3:
        x, kernel = ops.expand_dims(x, 1), ops.expand_dims(kernel, 0)
        strides = [1 if op == "Conv2D" else strides[0], *strides]
        return ops.squeeze(_slide(op, x, kernel, strides, padding, [1, *dilations], filters), 1)
    counts = windowed_shape(x.shape, extents(kernel, dilations), strides, padding)
    return emit(
        op,
        x,
        kernel,
        shape=[x.shape[0], *counts, filters],
        strides=[1, *strides, 1],
        padding=padding.upper(),
        dilations=[1, *dilations, 1],
    )


def _convolve_interleaved(
    x: Tensor, kernel: Tensor, padding: str, dilations: Sequence[int]
) -> Tensor:
    """Dilate a 3×3 kernel by parting the image into grids, on which Winograd's algorithm works."""
    filters = ops.fixed_size(kernel, -1)
    counts = windowed_shape(x.shape, extents(kernel, dilations), [1, 1], padding)
    widths, crops = [], []
    for axis, rate in enumerate(dilations, 1):
        margin = rate if padding == "same" else 0
        excess = ops.compute("FloorMod", ops.compute("Sub", 0, ops.size(x, axis)), rate)
        widths.append((margin, ops.compute("AddV2", excess, margin)))
        crops.append((0, excess))
    rates = ops.vector(dilations)
    grids = emit("SpaceToBatchND", x, rates, ops.pairs(widths), shape=[None] * 4)
    grids = _slide("Conv2D", grids, kernel, [1, 1], "valid", [1, 1], filters)
    shape = [x.shape[0], *counts, filters]
    return emit("BatchToSpaceND", grids, rates, ops.pairs(crops), shape=shape)


def _convolve_planes(
    x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilations: Sequence[int]
) -> Tensor:
    """Sum a convolution of images for each plane of a kernel. Conv3D lacks groups and dilations."""
    if (depth := ops.fixed_size(kernel, 0)) > _MAX_PLANES:
        raise ops.ShapeError(f"a kernel with groups or dilations may have {_MAX_PLANES} planes")
    extent, filters = extents(kernel, dilations)[0], ops.fixed_size(kernel, -1)
    windowed_shape(x.shape, extents(kernel, dilations), strides, padding)
    if padding == "same":
        last = ops.compute("FloorMod", ops.compute("Sub", ops.size(x, 1), 1), strides[0])
        total = ops.compute("Maximum", ops.compute("Sub", extent - 1, last), 0)
        before = ops.compute("FloorDiv", total, 2)
        x = ops.pad(x, [(0, 0), (before, ops.compute("Sub", total, before)), *[(0, 0)] * 3])
    terms = []
    for plane in range(depth):
        start = plane * dilations[0]
        part = ops.sliced(x, slice(None), slice(start, start + 1 - extent or None, strides[0]))
        images = ops.reshape(part, [-1, *ops.sizes(part)[2:]])
        weights = ops.sliced(kernel, plane)
        terms.append(
            _slide("Conv2D", images, weights, strides[1:], padding, dilations[1:], filters)
        )
    summed = functools.reduce(ops.add, terms)
    return ops.reshape(summed, [*ops.sizes(part)[:2], *ops.sizes(summed)[1:]])
