"""The layer that makes a mask, and what the layers that use one have in common."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, is_float, layer_type


@layer_type("Masking")
def _masking(layer: Layer, inputs: Tensor) -> Tensor:
    value = layer.get("mask_value", 0.0)
    if isinstance(value, dict):  # an array or a scalar of NumPy's
        value = value.get("config", value)["value"]
    compared = inputs if is_float(inputs.dtype) else ops.cast(inputs, "float64")
    kept = ops.reduce("Any", ops.apply("NotEqual", compared, value), [-1], keepdims=True)
    if layer.version >= (3, 15):
        result = ops.where(kept, inputs, 0)
    else:
        result = ops.multiply(inputs, ops.cast(kept, inputs.dtype))
    return result.with_mask(ops.squeeze(kept, -1))


def given_mask(mask: Any, otherwise: Tensor | None = None) -> Tensor | None:
    """Return the mask that a call is given, which may be a constant, or else another one."""
    if mask is None:
        return otherwise
    return mask if isinstance(mask, Tensor) else graph.constant(np.asarray(mask), "float32")


def first_mask(mask: Any, x: Tensor) -> Tensor | None:
    """Return the mask of a call's first input, `x`. A list has one for each input."""
    is_list = isinstance(mask, list | tuple) and all(isinstance(m, Tensor | None) for m in mask)
    found = given_mask(next(iter(mask), None) if is_list else mask, x.mask)
    return found and ops.cast(found, "bool")


def passes_masks_on(layer: Layer) -> bool:
    """Tell whether the sequence that a recurrent layer or a wrapper returns may have a mask."""
    return layer.version < (3, 16)


def both(*masks: Tensor | None) -> Tensor | None:
    """Return what all of the masks keep. A single mask keeps its dtype."""
    present = [mask for mask in masks if mask is not None]
    if len(present) < 2:
        return next(iter(present), None)
    return reduce(
        lambda a, b: ops.apply("LogicalAnd", a, b), (ops.cast(mask, "bool") for mask in present)
    )


def expanded(mask: Tensor | None, axis: int) -> Tensor | None:
    return mask and ops.expand_dims(mask, axis)


def distances(queries: ops.Size, keys: ops.Size) -> Tensor:
    """Return a matrix of how many places each query comes after each key."""
    zero, one = (graph.constant(n, ops.INT32) for n in (0, 1))
    rows, columns = (
        graph.emit("Range", *ops.as_tensors(zero, count, one), shape=ops.static([count]))
        for count in (queries, keys)
    )
    return ops.subtract(ops.expand_dims(rows, 1), columns)


def causal(queries: ops.Size, keys: ops.Size) -> Tensor:
    return ops.apply("GreaterEqual", distances(queries, keys), 0)


def lowered(scores: Tensor, mask: Tensor, *, adds: bool) -> Tensor:
    """Make the scores that a mask leaves out so low that a softmax ignores them.

    It matters whether it `adds` a low number to them, or replaces them, if a whole row is left out.
    """
    low = -3e4 if scores.dtype == np.float16 else -1e9
    if not adds:
        return ops.where(ops.cast(mask, "bool"), scores, low)
    return ops.add(scores, ops.multiply(ops.subtract(1, ops.cast(mask, scores.dtype)), low))


def zeroed(x: Tensor, mask: Tensor) -> Tensor:
    return ops.where(ops.cast(mask, "bool"), x, 0)
