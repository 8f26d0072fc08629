"""Layers that pass their input on, unless a model is being trained."""

from __future__ import annotations

from typing import Any

from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type, map_tensors
from tfcy._formats.keras.layers.feedforward import arguments


@layer_type(
    "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout"
    " GaussianNoise",
    keeps_mask=True,
    differs_in_training=True,
)
def _noise(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("rate", "stddev", "noise_shape", "data_format")
    return inputs


@layer_type("ActivityRegularization", keeps_mask=True)
def _activity_regularization(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("l1", "l2")
    return inputs


@layer_type("Identity")
def _identity(layer: Layer, inputs: Any) -> Any:
    arguments.require_version(layer, 2, 12)
    return inputs if layer.version >= (3,) else map_tensors(lambda x: x.with_mask(None), inputs)


@layer_type("Layer")
def _base_class(layer: Layer, inputs: Tensor) -> Tensor:
    """In Keras 2, the base class is an identity."""
    if inputs.mask:
        layer.refuse("it gets a mask, which Keras passes on only in some of its modes")
    return inputs
