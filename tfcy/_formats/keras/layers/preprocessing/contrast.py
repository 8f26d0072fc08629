"""Layers that change the contrast of images, in inference too."""

from __future__ import annotations

from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.activations import clip
from tfcy._formats.keras.layers.operations import arithmetic, moving
from tfcy._formats.keras.layers.operations.operands import FLOAT32, cast
from tfcy._formats.keras.layers.preprocessing import encoding, images
from tfcy._formats.keras.ops import INT32, add, apply, divide, multiply, subtract

_LEVELS = 256
_BYTES = [0.0, 255.0]


def _rescale(x: Tensor, source: list[float], target: list[float]) -> Tensor:
    if source == target:
        return x
    fraction = divide(subtract(x, source[0]), source[1] - source[0])
    return add(multiply(fraction, target[1] - target[0]), target[0])


@layer_type("AutoContrast")
def _auto_contrast(layer: Layer, data: Any) -> Tensor:
    value_range = sorted(layer["value_range"])

    def stretch(batch: Tensor) -> Tensor:
        x = _rescale(batch, value_range, _BYTES)
        # Keras takes the second and third axes, even if the channels come first.
        axes = [3, 1] if arguments.has_channels_first(layer) else [1, 2]
        low, high = (ops.reduce(op, x, axes, keepdims=True) for op in ("Min", "Max"))
        scale = divide(255, subtract(high, low))
        x = subtract(multiply(x, scale), multiply(low, scale))
        return ops.where(apply("IsNan", x), batch, _rescale(clip(x, 0, 255), _BYTES, value_range))

    return images.transform(layer, data, stretch)


@layer_type("ContrastLimitedAdaptiveHistogramEqualization")
def _clahe(layer: Layer, data: Any) -> Tensor:
    value_range, grid = layer["value_range"], arguments.sizes(layer, "tile_grid_size", 2)
    layer.ignore("factor")

    def equalize(batch: Tensor) -> Tensor:
        x = _rescale(ops.cast(batch, FLOAT32), value_range, _BYTES)
        levels = ops.cast(clip(x, 0, 255), INT32)
        tile = [-(-ops.fixed_size(x, axis) // count) for axis, count in enumerate(grid, 1)]
        curves = _curves(levels, grid, tile, arguments.number(layer, "clip_limit"))
        return _rescale(_blend(curves, levels, grid, tile), _BYTES, value_range)

    return images.transform(layer, data, equalize)


def _curves(levels: Tensor, grid: list[int], tile: list[int], clip_limit: float) -> Tensor:
    """Return the new value of each level, by tile and channel, in a row for each image."""
    height, width, channels = (ops.fixed_size(levels, axis) for axis in (1, 2, 3))
    extra = [[0, 0], [0, grid[0] * tile[0] - height], [0, grid[1] * tile[1] - width], [0, 0]]
    padded, area = moving.pad(levels, extra, "symmetric"), tile[0] * tile[1]
    tiles = ops.reshape(padded, [-1, grid[0], tile[0], grid[1], tile[1], channels])
    rows = ops.reshape(ops.transpose(tiles, [0, 1, 3, 5, 2, 4]), [-1, area])
    counts = encoding.count("DenseBincount", [rows], [None], "count", _LEVELS, FLOAT32)
    if clip_limit > 0:
        kept = apply("Minimum", counts, clip_limit * area / _LEVELS)
        counts = add(kept, ops.reduce("Mean", subtract(counts, kept), [1], keepdims=True))
    totals = arithmetic.accumulate("Cumsum", counts, 1)
    least = ops.sliced(totals, slice(None), slice(1))
    span = subtract(area, least)
    span = ops.where(apply("Equal", span, 0), 1, span)
    curves = clip(divide(multiply(subtract(totals, least), 255), span), 0, 255)
    return ops.reshape(curves, [ops.size(levels, 0), grid[0] * grid[1] * channels * _LEVELS])


def _blend(curves: Tensor, levels: Tensor, grid: list[int], tile: list[int]) -> Tensor:
    """Interpolate for each pixel between the curves of the four nearest tiles."""
    channels = ops.fixed_size(levels, 3)

    def between(axis: int, places: Tensor) -> Tensor:
        if axis == 2:
            return moving.gather(curves, places, 1, batch_dims=1)
        pixels = cast(moving.arange(0, ops.size(levels, axis + 1), 1, INT32), FLOAT32)
        pixels = ops.reshape(pixels, [-1, *[1] * (2 - axis)])
        position = divide(subtract(pixels, tile[axis] / 2), tile[axis])
        before = apply("Floor", position)
        stride = constant(_LEVELS * channels * (1 if axis else grid[1]), INT32)
        near, far = (
            between(
                axis + 1, add(places, multiply(cast(clip(at, 0, grid[axis] - 1), INT32), stride))
            )
            for at in (before, add(before, 1))
        )
        return add(near, multiply(subtract(far, near), subtract(position, before)))

    return between(0, add(levels, moving.arange(0, channels * _LEVELS, _LEVELS, INT32)))
