"""Pooling layers."""

from __future__ import annotations

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments, windows

_MAX_ADAPTED_SIZE = 2**20


def _of_each_rank(names: str) -> str:
    return " ".join(f"{name}{rank}D" for name in names.split() for rank in (1, 2, 3))


def _op_of(layer: Layer) -> str:
    return "MaxPool" if "Max" in layer.kind else "AvgPool"


@layer_type(_of_each_rank("MaxPooling MaxPool AveragePooling AvgPool"))
def _pooling(layer: Layer, inputs: Tensor) -> Tensor:
    rank = arguments.spatial_rank(layer)
    window = arguments.sizes(layer, "pool_size", rank, 2)
    strides = arguments.sizes(layer, "strides", rank, window)
    padding = layer.choice("padding", "valid", "same")
    backend = arguments.foreign_backend(layer)
    if backend and padding == "same" and (max(strides) > 1 or not set(window) <= {1, 3}):
        layer.refuse(f"its back end, {backend:.50}, pads such a window in its own way")
    return arguments.with_channels_last(
        layer, inputs, lambda x: windows.pool(_op_of(layer), x, window, strides, padding)
    )


@layer_type(_of_each_rank("GlobalMaxPooling GlobalMaxPool GlobalAveragePooling GlobalAvgPool"))
def _global_pooling(layer: Layer, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
    rank, is_first = arguments.spatial_rank(layer), arguments.has_channels_first(layer)
    if inputs.rank != rank + 2:
        raise ops.ShapeError(f"it needs {rank + 2} axes, and gets {inputs.rank}")
    x = ops.move_axis(inputs, 1, -1) if is_first else inputs
    axes, keepdims = range(1, rank + 1), bool(layer.get("keepdims"))
    mask = mask or inputs.mask
    if "Max" in layer.kind:
        y = ops.reduce("Max", x, axes, keepdims)
    elif mask and rank == 1:
        y = _mean_of_steps(x, ops.expand_dims(mask, 2), keepdims)
    else:
        y = ops.reduce("Mean", x, axes, keepdims)
    return ops.move_axis(y, -1, 1) if is_first and keepdims else y


def _mean_of_steps(x: Tensor, mask: Tensor, keepdims: bool) -> Tensor:
    weights = ops.cast(mask, x.dtype)
    kept = ops.where(mask, x, 0) if mask.dtype == "bool" else ops.multiply(x, weights)
    return ops.divide(*(ops.reduce("Sum", terms, [1], keepdims) for terms in (kept, weights)))


@layer_type(_of_each_rank("AdaptiveMaxPooling AdaptiveAveragePooling"))
def _adaptive_pooling(layer: Layer, inputs: Tensor) -> Tensor:
    arguments.require_version(layer, 3, 13)
    counts = arguments.sizes(layer, "output_size", arguments.spatial_rank(layer))
    if max(counts) > _MAX_ADAPTED_SIZE:
        layer.refuse(f"its output_size is over {_MAX_ADAPTED_SIZE}")

    def pool(x: Tensor) -> Tensor:
        for axis, count in enumerate(counts, 1):
            x = _adapted(_op_of(layer), x, axis, count)
        return x

    return arguments.with_channels_last(layer, inputs, pool)


def _adapted(op: str, x: Tensor, axis: int, count: int) -> Tensor:
    """Pool one axis in `count` windows that cover it evenly. They have at most two widths."""

    def pool(width: int, stride: int) -> Tensor:
        window, strides = (
            [n if i == axis else 1 for i in range(1, x.rank - 1)] for n in (width, stride)
        )
        return windows.pool(op, x, window, strides, "valid")

    size = ops.fixed_size(x, axis)
    if size % count == 0:
        return pool(size // count, size // count)
    edges = np.arange(count + 1) * size
    starts, narrow = edges[:-1] // count, -(-size // count)
    is_wide = -(-edges[1:] // count) - starts > narrow
    pooled = ops.concat([pool(narrow + extra, 1) for extra in range(1 + is_wide.any())], axis)
    return ops.gather(pooled, constant(starts + is_wide * (size - narrow + 1), ops.INT32), axis)
