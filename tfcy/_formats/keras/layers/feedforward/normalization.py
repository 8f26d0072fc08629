"""Normalizing layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments


def unit_length(x: Tensor, axes: Sequence[int], floor: float) -> Tensor:
    """Divide by the Euclidean norm, whose square is taken to be at least `floor`."""
    squares = ops.reduce("Sum", ops.apply("Square", x), axes, keepdims=True)
    return ops.multiply(x, ops.apply("Rsqrt", ops.apply("Maximum", squares, floor)))


def _widened(layer: Layer, x: Tensor) -> Tensor:
    """Return `x` in the dtype that statistics are computed in, which is at least float32."""
    return ops.cast(x, "float64" if layer.dtype == "float64" else "float32")


def _parameter(
    layer: Layer, name: str, x: Tensor, stored: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Return a weight in a shape and a dtype that fit `x`."""
    is_trainable = name in ("gamma", "beta")
    weight = layer.weight(name, stored, trainable=is_trainable, dtype=x.dtype, casts=False)
    is_in_place = list(shape) == [1] * (len(shape) - len(stored)) + list(stored)
    return weight if is_in_place else ops.reshape(weight, shape)


def _scale_and_offset(
    layer: Layer, x: Tensor, stored: Sequence[int], shape: Sequence[int]
) -> list[Tensor | None]:
    return [
        _parameter(layer, name, x, stored, shape) if layer.get(key, True) else None
        for name, key in (("gamma", "scale"), ("beta", "center"))
    ]


def _along(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Return the shape of a weight that varies along some axes of `x`."""
    return [ops.fixed_size(x, axis) if axis in axes else 1 for axis in range(x.rank)]


def _moments(x: Tensor, average: Callable[[Tensor], Tensor]) -> list[Tensor]:
    mean = average(x)
    return [mean, average(ops.apply("SquaredDifference", x, mean))]


def _inverse_root(layer: Layer, variance: Tensor, default: float = 1e-3) -> Tensor:
    return ops.apply("Rsqrt", ops.add(variance, arguments.number(layer, "epsilon", default)))


def _standardized(
    layer: Layer, x: Tensor, moments: Sequence[Tensor], scale: Tensor | None, offset: Tensor | None
) -> Tensor:
    mean, variance = moments
    y = ops.multiply(ops.subtract(x, mean), _inverse_root(layer, variance))
    y = ops.multiply(y, scale) if scale else y
    return ops.cast(ops.add(y, offset) if offset else y, layer.dtype)


def _least_epsilon(layer: Layer, x: Tensor) -> float:
    """Before TensorFlow 2.12, its fused batch normalization raised epsilon to cuDNN's minimum."""
    origin = layer.origin
    could_fuse = origin.is_tensorflows or (
        origin.backend == "tensorflow" and layer.version >= (2, 2)
    )
    is_plain = not layer.get("renorm") and layer.get("virtual_batch_size") is None
    is_fused = (
        could_fuse
        and is_plain
        and layer.kind != "SyncBatchNormalization"
        and layer.dtype != "float64"
        and x.rank in ((4, 5) if layer.version >= (2, 5) else (4,))
        and arguments.axes(layer, x) in ([1], [x.rank - 1])
    )
    return 1.001e-5 if is_fused and layer.version < (2, 12) else -math.inf


@layer_type(
    "BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    keeps_mask=True,
    differs_in_training=True,
)
def _batch_normalization(layer: Layer, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
    layer.ignore("momentum", "renorm_clipping", "renorm_momentum", "synchronized", "fused")
    x = _widened(layer, inputs)
    if layer.get("virtual_batch_size") is None:
        axes = arguments.axes(layer, x)
        shape = _along(x, axes)
        stored = shape if len(axes) > 1 else [shape[axes[0]]]
    else:  # Keras's axes and weights allow for a second axis of the batch.
        divided = ops.expand_dims(x, 1)
        stored = _along(divided, arguments.axes(layer, divided))
        shape = [stored[0], *stored[2:]]
    scale, offset = _scale_and_offset(layer, x, stored, shape)
    mean, variance = (
        _parameter(layer, name, x, stored, shape) for name in ("moving_mean", "moving_variance")
    )
    for name in ("moving_stddev", "renorm_mean", "renorm_stddev") if layer.get("renorm") else ():
        layer.weight(name, stored, trainable=False)
    epsilon = max(arguments.number(layer, "epsilon", 1e-3), _least_epsilon(layer, x))
    factor = ops.apply("Rsqrt", ops.add(variance, epsilon))
    factor = ops.multiply(factor, scale) if scale else factor
    shift = ops.subtract(offset or 0, ops.multiply(mean, factor))
    return ops.cast(ops.add(ops.multiply(x, factor), shift), layer.dtype)


@layer_type("LayerNormalization", keeps_mask=True, casts_inputs=False)
def _layer_normalization(layer: Layer, inputs: Tensor) -> Tensor:
    arguments.require_version(layer, 2, 2, 4)
    x = _widened(layer, inputs)
    axes = arguments.axes(layer, x)
    stored, shape = [ops.fixed_size(x, axis) for axis in axes], _along(x, axes)
    moments = _moments(x, lambda terms: ops.reduce("Mean", terms, axes, keepdims=True))
    if not layer.get("rms_scaling"):
        return _standardized(layer, x, moments, *_scale_and_offset(layer, x, stored, shape))
    # Despite the argument's name, Keras divides by the standard deviation.
    layer.ignore("scale", "center")
    y = ops.multiply(x, _inverse_root(layer, moments[1]))
    return ops.cast(ops.multiply(y, _parameter(layer, "gamma", x, stored, shape)), layer.dtype)


@layer_type("RMSNormalization")
def _rms_normalization(layer: Layer, x: Tensor) -> Tensor:
    arguments.require_version(layer, 3, 9)
    x = _widened(layer, x)
    axes = arguments.axes(layer, x)
    scale = layer.weight("scale", [ops.fixed_size(x, axis) for axis in axes])
    mean_square = ops.reduce("Mean", ops.apply("Square", x), axes, keepdims=True)
    y = ops.multiply(x, _inverse_root(layer, mean_square, 1e-6))
    return ops.cast(ops.multiply(y, ops.cast(scale, x.dtype)), layer.dtype)


@layer_type("GroupNormalization", keeps_mask=True)
def _group_normalization(layer: Layer, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
    arguments.require_version(layer, 2, 11)
    x = _widened(layer, inputs)
    [axis] = arguments.axes(layer, x)
    channels = ops.fixed_size(x, axis)
    groups = channels if layer.get("groups") == -1 else arguments.size(layer, "groups", 32)
    if channels % groups or axis == 0:
        raise ops.ShapeError(f"axis {axis} of the shape {x.shape} forms no {groups} groups")
    weights = mask and ops.multiply(ops.cast(mask, x.dtype), ops.fill(ops.sizes(x), 1, x.dtype))

    def average(terms: Tensor) -> Tensor:
        if weights is None:
            return _mean_of_group(terms, axis, groups)
        parts = ops.multiply(terms, weights), weights
        return ops.apply("DivNoNan", *(_mean_of_group(part, axis, groups) for part in parts))

    parameters = _scale_and_offset(layer, x, [channels], _along(x, [axis]))
    return _standardized(layer, x, _moments(x, average), *parameters)


def _mean_of_group(x: Tensor, axis: int, groups: int) -> Tensor:
    """Return for each channel the mean of its group.

    Averaging each channel first is many times faster than reducing `x` in the shape of the groups.
    """
    width = ops.fixed_size(x, axis) // groups
    means = ops.reduce("Mean", x, [i for i in range(1, x.rank) if i != axis])
    means = ops.reduce("Mean", ops.reshape(means, [-1, groups, width]), [2], keepdims=True)
    return ops.reshape(ops.repeat(means, 2, width), [-1, *_along(x, [axis])[1:]])


@layer_type("UnitNormalization", keeps_mask=True)
def _unit_normalization(layer: Layer, inputs: Tensor) -> Tensor:
    arguments.require_version(layer, 2, 9)
    x = ops.cast(inputs, layer.dtype)
    return unit_length(x, arguments.axes(layer, x), 1e-24 if layer.version >= (3, 6) else 1e-12)


@layer_type("SpectralNormalization", differs_in_training=True, casts_inputs=False)
def _spectral_normalization(layer: Layer, inputs: Tensor) -> Tensor:
    """Training leaves the inner layer's kernel normalized."""
    arguments.require_version(layer, 2, 12)
    layer.ignore("power_iterations")
    inner = layer.part("layer", layer["layer"])
    result: Tensor = inner(inputs)
    kernel = next(iter(inner.weights.values()), None)
    if kernel is None:
        layer.refuse("the layer inside it has no kernel")
    if layer.origin.is_archive:  # It stores the kernel for both layers.
        layer.weights["kernel"] = kernel
    layer.weight("vector_u", [1, ops.fixed_size(kernel.variable.value, -1)], trainable=False)
    return ops.cast(result, inputs.dtype) if layer.version >= (3,) else result
