"""The layers that only `keras.applications` has.

An HDF5 file does not say which module a layer is from, so they are known by their arguments too.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments


def _require_arguments(layer: Layer, *keys: str) -> None:
    arguments.require_version(layer, 2, 9)
    if not layer.config.keys() >= set(keys):
        layer.refuse("it is a custom layer, and not that of keras.applications")
    layer.ignore(*keys)


@layer_type("LayerScale")
def _layer_scale(layer: Layer, x: Tensor) -> Tensor:
    _require_arguments(layer, "init_values", "projection_dim")
    return ops.multiply(x, layer.weight("gamma", [arguments.size(layer, "projection_dim")]))


@layer_type("StochasticDepth", differs_in_training=True)
def _stochastic_depth(layer: Layer, x: Tensor) -> Tensor:
    _require_arguments(layer, "drop_path_rate")
    return x


@layer_type("CustomScaleLayer Custom>CustomScaleLayer")
def _scaled_sum(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    _require_arguments(layer, "scale")
    shortcut, residual = inputs
    return ops.add(shortcut, ops.multiply(residual, arguments.number(layer, "scale")))
