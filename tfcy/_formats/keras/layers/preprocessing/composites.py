"""`Pipeline`, and the layers that a `FeatureSpace` leaves in a model beside the public ones."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type

_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


@layer_type("Pipeline", casts_inputs=False)
def _pipeline(layer: Layer, inputs: Any, mask: Any = None) -> Any:
    if isinstance(inputs, Tensor) and isinstance(mask, Tensor):
        inputs = inputs.with_mask(mask)
    seen = Counter[str]()
    for description in layer["layers"]:
        name = _WORD_START.sub("_", description["class_name"]).lower()
        key = f"layers/{name}_{seen[name]}" if seen[name] else f"layers/{name}"
        seen[name] += 1
        inputs = layer.part(key, description)(inputs)
    return inputs


@layer_type("TFDConcat")
def _concatenate_features(layer: Layer, xs: Sequence[Tensor]) -> Tensor:
    return ops.concat([ops.cast(x, layer.dtype) for x in xs], layer["axis"])


@layer_type("TFDIdentity")
def _float_feature(layer: Layer, x: Tensor) -> Tensor:
    return ops.cast(x, layer.dtype)
