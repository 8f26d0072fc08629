"""Convolutions that have other weights at each position. Each `implementation` stores its own."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.activations import activation

_MAX_CONNECTIONS = 2**24  # along one axis


class _Axis(NamedTuple):
    size: int
    window: int
    stride: int
    is_padded: bool

    @property
    def padding(self) -> tuple[int, int]:
        return (self.window // 2, (self.window - 1) // 2) if self.is_padded else (0, 0)

    @property
    def positions(self) -> int:
        return (self.size + sum(self.padding) - self.window) // self.stride + 1

    def starts(self, width: int) -> np.ndarray[Any, Any]:
        """Return where each window starts, as a column that is to be broadcast to a width."""
        if self.positions * width > _MAX_CONNECTIONS:
            raise ops.ShapeError(f"an axis may have at most {_MAX_CONNECTIONS} connections")
        return np.arange(self.positions)[:, None] * self.stride - self.padding[0]


@layer_type("LocallyConnected1D LocallyConnected2D")
def _locally_connected(layer: Layer, inputs: Tensor) -> Tensor:
    rank, filters = arguments.spatial_rank(layer), arguments.size(layer, "filters")
    implementation = layer.choice("implementation", 1, 2, 3)
    is_padded = layer.choice("padding", "valid", *["same"] * (implementation > 1)) == "same"
    windows = arguments.sizes(layer, "kernel_size", rank)
    strides = arguments.sizes(layer, "strides", rank, 1)

    def connect(x: Tensor) -> Tensor:
        axes = [
            _Axis(ops.fixed_size(x, i + 1), windows[i], strides[i], is_padded) for i in range(rank)
        ]
        if min(axis.positions for axis in axes) < 1:
            raise ops.ShapeError(f"a window of {windows} does not fit the shape {x.shape}")
        multiply = _multiply_whole if implementation == 2 else _multiply_patches
        y = multiply(layer, ops.cast(x, layer.dtype), axes, filters)
        return ops.reshape(y, [-1, *(axis.positions for axis in axes), filters])

    y = arguments.with_channels_last(layer, inputs, connect)
    if layer.get("use_bias", True):
        shape = [ops.fixed_size(y, axis) for axis in range(1, y.rank)]
        # With channels first, Keras reshapes the bias and does not transpose it.
        stored = [*shape[1:], filters] if arguments.has_channels_first(layer) else shape
        y = ops.add(y, ops.reshape(layer.weight("bias", stored), shape))
    return activation(layer, layer.get("activation"), y)


def _multiply_patches(layer: Layer, x: Tensor, axes: list[_Axis], filters: int) -> Tensor:
    channels = ops.fixed_size(x, -1)
    kernel = _patch_kernel(layer, axes, channels, filters)
    x = ops.pad(x, [(0, 0), *(axis.padding for axis in axes), (0, 0)])
    if len(axes) == 1:
        x, axes = ops.expand_dims(x, 1), [_Axis(1, 1, 1, False), *axes]
    positions, area = math.prod(a.positions for a in axes), math.prod(a.window for a in axes)
    patches = emit(
        "ExtractImagePatches",
        x,
        shape=[x.shape[0], *(axis.positions for axis in axes), area * channels],
        ksizes=[1, *(axis.window for axis in axes), 1],
        strides=[1, *(axis.stride for axis in axes), 1],
        rates=[1] * 4,
        padding="VALID",
    )
    patches = ops.move_axis(ops.reshape(patches, [-1, positions, area * channels]), 0, 1)
    kernel = ops.reshape(kernel, [positions, area * channels, filters])
    return ops.move_axis(ops.matmul(patches, kernel), 0, 1)


def _patch_kernel(layer: Layer, axes: list[_Axis], channels: int, filters: int) -> Tensor:
    """Return weights by position, place in the window, channel and filter."""
    sizes = {"p": math.prod(a.positions for a in axes), "w": math.prod(a.window for a in axes)}
    sizes |= {"c": channels, "f": filters}
    is_first = arguments.has_channels_first(layer)
    if layer.get("implementation", 1) == 1:
        order = "pcwf" if is_first else "pwcf"
        stored = layer.weight("kernel", [sizes["p"], sizes["w"] * channels, filters])
    else:
        order = "fpcw" if is_first else "pfwc"
        stored = _unpacked(layer, axes, {label: sizes[label] for label in order})
    kernel = ops.reshape(stored, [sizes[label] for label in order])
    return ops.transpose(kernel, [order.index(label) for label in "pwcf"])


def _unpacked(layer: Layer, axes: list[_Axis], sizes: dict[str, int]) -> Tensor:
    """Return a flat kernel, with zeros for the places in the padding, which Keras leaves out."""
    total = math.prod(sizes.values())
    if not axes[0].is_padded:
        return layer.weight("kernel", [total])
    places = [axis.starts(axis.window) + np.arange(axis.window) for axis in axes]
    inside = [(at >= 0) & (at < axis.size) for at, axis in zip(places, axes, strict=True)]
    count = math.prod(int(part.sum()) for part in inside) * sizes["c"] * sizes["f"]
    stored = layer.weight("kernel", [count])
    shape = [size if label in "pw" else 1 for label, size in sizes.items()]
    is_stored = ops.reshape(_outer_product(inside, ops.INT32), shape)
    is_stored = ops.reshape(
        ops.multiply(is_stored, ops.fill([*sizes.values()], 1, ops.INT32)), [-1]
    )
    numbers = emit("Cumsum", is_stored, constant(0, ops.INT32), shape=[total])
    return ops.gather(ops.pad(stored, [(1, 0)]), ops.multiply(numbers, is_stored))


def _multiply_whole(layer: Layer, x: Tensor, axes: list[_Axis], filters: int) -> Tensor:
    """Multiply by a kernel that joins each input to each output, less those out of its window."""
    channels, rank = ops.fixed_size(x, -1), len(axes)
    sizes, counts = [axis.size for axis in axes], [axis.positions for axis in axes]
    if arguments.has_channels_first(layer):
        kernel = layer.weight("kernel", [channels, *sizes, filters, *counts])
        kernel = ops.move_axis(ops.move_axis(kernel, 0, rank), rank + 1, -1)
    else:
        kernel = layer.weight("kernel", [*sizes, channels, *counts, filters])
    offsets = [(-axis.starts(axis.size) + np.arange(axis.size)).T for axis in axes]
    joined = [(at >= 0) & (at < axis.window) for at, axis in zip(offsets, axes, strict=True)]
    mask = ops.reshape(_outer_product(joined, kernel.dtype), [*sizes, 1, *counts, 1])
    depth = math.prod(sizes) * channels
    matrix = ops.reshape(ops.multiply(kernel, mask), [depth, -1])
    return ops.matmul(ops.reshape(x, [-1, depth]), matrix)


def _outer_product(matrices: list[np.ndarray[Any, Any]], dtype: Any) -> Tensor:
    """Return the products of all their elements, with the rows' axes before the columns'."""
    factors = []
    for i, matrix in enumerate(matrices):
        shape = [size if j == i else 1 for size in matrix.shape for j in range(len(matrices))]
        factors.append(constant(matrix.reshape(shape), dtype))
    return functools.reduce(ops.multiply, factors)
