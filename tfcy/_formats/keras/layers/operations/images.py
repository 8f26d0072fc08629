"""Operations on images. These have their channels last, and may lack the axis of the batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit
from tfcy._formats.keras.layers.operations import arithmetic, moving
from tfcy._formats.keras.layers.operations.operands import (
    FLOAT32,
    cast,
    require,
    sizes,
    wholes,
)
from tfcy._formats.keras.ops import Size

RESIZE_OPS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_FILTERS = {
    "bilinear": "triangle",
    "bicubic": "keyscubic",
    **{name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")},
}


def in_batch(function: Callable[[Tensor], Tensor], x: Tensor, data_format: Any = None) -> Tensor:
    """Apply a function that takes a batch with its channels last."""
    require(data_format in (None, "channels_last", "channels_first"), f"{data_format!r}")
    require(x.rank in (3, 4), f"images with {x.rank} axes")
    channels = -3 if data_format == "channels_first" else -1
    x = ops.move_axis(x, channels, -1)
    x = function(x) if x.rank == 4 else ops.squeeze(function(ops.expand_dims(x, 0)), 0)
    return ops.move_axis(x, -1, channels)


def resize_by(op: str, x: Tensor, new_size: Any, **attrs: Any) -> Tensor:
    sides = sizes(new_size)
    shape = (x.shape[0], *ops.static(sides), x.shape[3])
    require(len(shape) == 4, f"the size {new_size!r}")
    return emit(op, x, ops.vector(sides), shape=shape, **attrs)


def resize(x: Tensor, new_size: Any, method: str, antialias: bool = False) -> Tensor:
    """Resize a batch as `tf.image.resize` does. Only "nearest" keeps the dtype."""
    if method == "area":
        return resize_by("ResizeArea", x, new_size)
    if method == "nearest" or (method in RESIZE_OPS and not antialias):
        return resize_by(RESIZE_OPS[method], x, new_size, half_pixel_centers=True)
    require(method in _FILTERS, f"the interpolation {method!r}")
    sides = sizes(new_size)
    scale = ops.divide(*(cast(ops.vector(n), FLOAT32) for n in (sides, ops.sizes(x)[1:3])))
    inputs = x, ops.vector(sides), scale, constant([0, 0], FLOAT32)
    shape = (x.shape[0], *ops.static(sides), x.shape[3])
    attrs = {"kernel_type": _FILTERS[method], "antialias": antialias}
    return emit("ScaleAndTranslate", *inputs, shape=shape, **attrs)


def _sides_at_ratio(x: Tensor, new_size: Any) -> list[tuple[Size, Size]]:
    """Pair each side with what it would be at the new size's ratio, if the other side stayed."""
    (height, width), (m, n) = ops.sizes(x)[1:3], wholes(new_size)
    require(min(m, n) > 0, f"the size {new_size!r}")
    return [
        (height, ops.compute("FloorDiv", ops.compute("Mul", width, m), n)),
        (width, ops.compute("FloorDiv", ops.compute("Mul", height, n), m)),
    ]


def crop_center(x: Tensor, height: Size, width: Size) -> Tensor:
    top, left = (
        ops.compute("FloorDiv", ops.compute("Sub", ops.size(x, axis), side), 2)
        for axis, side in ((1, height), (2, width))
    )
    return moving.block(x, [0, top, left, 0], [-1, height, width, -1])


def cropped_sides(x: Tensor, new_size: Any) -> list[Size]:
    """Return the size of the largest part of `x` that has the new size's ratio."""
    sides = (ops.compute("Minimum", *pair) for pair in _sides_at_ratio(x, new_size))
    return [ops.compute("Maximum", side, 1) for side in sides]


def crop_to_ratio(x: Tensor, new_size: Any) -> Tensor:
    return crop_center(x, *cropped_sides(x, new_size))


def pad_to_ratio(x: Tensor, new_size: Any, value: float) -> Tensor:
    margins = [
        ops.compute("FloorDiv", ops.compute("Maximum", ops.compute("Sub", wanted, side), 0), 2)
        for side, wanted in _sides_at_ratio(x, new_size)
    ]
    return moving.pad(x, [[n, n] for n in (0, *margins, 0)], value=value)


def keras_resize(
    images: Tensor,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Resize as Keras does, but for the result's dtype, which depends on the version."""
    require(fill_mode == "constant", f"the fill mode {fill_mode!r}")

    def change(x: Tensor) -> Tensor:
        if crop_to_aspect_ratio:
            x = crop_to_ratio(x, size)
        elif pad_to_aspect_ratio:
            x = pad_to_ratio(x, size, fill_value)
        return resize(x, size, interpolation, antialias)

    return in_batch(change, images, data_format)


def rounded_to(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype.kind not in "iu":
        return ops.cast(x, dtype)
    return arithmetic.saturate_cast(ops.apply("Round", x), dtype)


def grayscale(x: Tensor) -> Tensor:
    if x.shape[-1] == 1:
        return x
    require(x.dtype.kind == "f", "gray from integers")
    return ops.matmul(x, constant([[0.2989], [0.587], [0.114]], x.dtype))


def patches(x: Tensor, window: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    """Cut out patches. The window, the strides and the rates each have four items."""
    window, strides, rates, padding = *map(wholes, (window, strides, rates)), padding.upper()
    require(padding in ("SAME", "VALID") and min(*window, *strides, *rates) > 0, "such patches")
    reaches = [(n - 1) * rate * (padding == "VALID") for n, rate in zip(window, rates, strict=True)]
    sides = [
        n and -((reach - n) // step)
        for n, reach, step in zip(x.shape, reaches, strides, strict=True)
    ]
    shape = (*sides[:3], x.shape[3] and x.shape[3] * window[1] * window[2])
    attrs = {"ksizes": window, "strides": strides, "rates": rates, "padding": padding}
    return emit("ExtractImagePatches", x, shape=shape, **attrs)
