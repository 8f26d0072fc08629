"""Layers that scale numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments

EPSILON = 1e-7


def _array(value: Any) -> np.ndarray[Any, Any]:
    if value is None:
        raise ValueError("None is no number")
    return np.asarray(value, np.float64)


def _with_mask(layer: Layer, result: Tensor, inputs: Tensor) -> Tensor:
    return result.with_mask(inputs.mask if layer.version >= (3,) else None)


@layer_type("Rescaling")
def _rescaling(layer: Layer, inputs: Tensor) -> Tensor:
    scale, offset = _array(layer["scale"]), _array(layer.get("offset", 0))
    # The file does not say whether channels came first, but then only that axis fits the scales.
    if layer.version >= (3,) and inputs.rank == 4 and scale.shape == inputs.shape[1:2]:
        scale = scale if scale.shape == inputs.shape[3:] else scale.reshape(-1, 1, 1)
    result = ops.multiply(ops.cast(inputs, layer.dtype), scale)
    return _with_mask(layer, ops.add(result, offset), inputs)


@layer_type("Normalization")
def _normalization(layer: Layer, inputs: Tensor) -> Tensor:
    x = ops.cast(inputs, layer.dtype)
    axes = [] if layer.get("axis", -1) is None else sorted(arguments.axes(layer, x))
    kept = [ops.fixed_size(x, axis) for axis in axes]

    def spread(shape: list[int]) -> list[int]:
        """Return a shape with these sizes on the last of the kept axes."""
        sizes = dict(zip(axes[len(axes) - len(shape) :], shape, strict=True))
        return [sizes.get(axis, 1) for axis in range(x.rank)]

    def given(key: str) -> Tensor:
        array = _array(layer[key])
        if not (3, 8) <= layer.version < (3, 14):  # Those versions broadcast it as it is.
            is_whole = array.size == math.prod(kept)
            array = array.reshape(spread(kept if is_whole else [*array.shape]))
        return constant(array, x.dtype)

    if layer.get("mean") is None and layer.get("variance") is None:
        mean, variance = (
            ops.reshape(layer.weight(name, kept, trainable=False), spread(kept))
            for name in ("mean", "variance")
        )
        layer.weight("count", (), trainable=False, dtype=np.int64)
    else:
        mean, variance = given("mean"), given("variance")
    deviation = ops.apply("Maximum", ops.apply("Sqrt", variance), EPSILON)
    if layer.get("invert"):
        return _with_mask(layer, ops.add(mean, ops.multiply(x, deviation)), inputs)
    return _with_mask(layer, ops.divide(ops.subtract(x, mean), deviation), inputs)
