"""Layers that put numbers and strings into bins, and encode those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, emit_all
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.operations.operands import FLOAT32, INT64
from tfcy._formats.keras.layers.preprocessing import encoding

_MODES = ("int", "one_hot", "multi_hot", "count")
_CROSS_KEY = 0xDECAFCAFFE  # that of `tf.sparse.cross_hashed`


@layer_type("CategoryEncoding", casts_inputs=False)
def _category_encoding(layer: Layer, inputs: Tensor, count_weights: Tensor | None = None) -> Tensor:
    mode = encoding.output_mode(layer, "multi_hot", "one_hot", "count")
    depth, dtype = arguments.size(layer, "num_tokens"), encoding.result_dtype(layer, mode)
    if count_weights is not None and mode != "count":
        layer.refuse("only the mode 'count' takes weights")
    weights = count_weights and ops.cast(count_weights, dtype)
    if layer.version < (3,):
        inputs = inputs if is_float(inputs.dtype) else ops.cast(inputs, INT64)
        bounds = ops.apply("GreaterEqual", inputs, 0), ops.apply("Less", inputs, depth)
        complaint = f"{layer} takes values from 0 to {depth - 1}"
        inputs = encoding.checked(inputs, ops.apply("LogicalAnd", *bounds), complaint)
    return encoding.encode(layer, inputs, mode, depth, dtype, weights)


@layer_type("Discretization")
def _discretization(layer: Layer, inputs: Tensor) -> Tensor:
    mode = encoding.output_mode(layer, *_MODES)
    boundaries, dtype = _boundaries(layer), encoding.result_dtype(layer, mode)
    is_cut = layer.version >= (3,) and is_float(inputs.dtype) and not is_float(dtype)
    if is_cut and not all(bound > 0 and bound.is_integer() for bound in boundaries):
        layer.refuse("with an integer dtype, Keras drops fractions in predict(), but not in a call")
    if inputs.dtype.itemsize < 4:
        inputs = ops.cast(inputs, FLOAT32)
    if mode == "int" and layer.version >= (3, 12):
        dtype = ops.INT32
    ids = ops.apply("Bucketize", inputs, boundaries=boundaries)
    return encoding.encode(layer, ids, mode, len(boundaries) + 1, dtype)


def _boundaries(layer: Layer) -> list[float]:
    layer.ignore("num_bins", "epsilon")
    summaries = list(layer.origin.arrays(layer).values())
    if (given := layer.get("bin_boundaries")) is not None:
        return [float(bound) for bound in given]
    if len(summaries) != 1 or not summaries[0].size:
        layer.refuse("the file does not hold its boundaries")
    # tf.keras keeps only a summary of the data: sorted values, and the weight of each.
    values, weights = summaries[0]
    bins = arguments.size(layer, "num_bins")
    if len(values) * (1 / bins) >= 1:
        totals = weights.cumsum()
        values = np.interp(np.arange(0, 1, 1 / bins) + 1 / bins, totals / totals[-1], values)
    return [float(bound) for bound in values[:-1]]


@layer_type("Hashing", casts_inputs=False)
def _hashing(layer: Layer, inputs: Tensor) -> Tensor:
    mode, bins = encoding.output_mode(layer, *_MODES), arguments.size(layer, "num_bins")
    if mode == "one_hot" and layer.version >= (3, 4) and inputs.shape[-1] == 1:
        inputs = ops.squeeze(inputs, -1)
    keys = ops.cast(inputs, INT64) if is_float(inputs.dtype) else inputs
    if (masked := layer.get("mask_value")) is None or bins == 1:
        ids = encoding.hashed(layer, keys, bins)
    else:
        is_masked = ops.apply("Equal", inputs, encoding.token(masked, inputs.dtype))
        ids = ops.where(is_masked, 0, ops.add(encoding.hashed(layer, keys, bins - 1), 1))
    return encoding.encode(layer, ids, mode, bins, encoding.result_dtype(layer, mode))


@layer_type("HashedCrossing", casts_inputs=False)
def _hashed_crossing(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    mode, bins = encoding.output_mode(layer, "int", "one_hot"), arguments.size(layer, "num_bins")
    if any(x.shape[1:] not in ((), (1,)) or is_float(x.dtype) for x in inputs):
        raise ops.ShapeError("it takes one integer or string for each row")
    columns = [ops.reshape(x if x.dtype.hasobject else ops.cast(x, INT64), [-1, 1]) for x in inputs]
    attrs: dict[str, Any] = {"hashed_output": True, "num_buckets": bins, "hash_key": _CROSS_KEY}
    attrs.update(out_type=INT64, internal_type=INT64)
    shapes = (None, 2), (None,)
    _, values = emit_all("SparseCross", [], [], [], columns, shapes=shapes, **attrs)
    ids = ops.reshape(values, ops.sizes(inputs[0]))
    return encoding.encode(layer, ids, mode, bins, layer.dtype)
