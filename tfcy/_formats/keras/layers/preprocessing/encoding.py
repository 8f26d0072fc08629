"""The output modes that the layers for categories share."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import DType, Tensor, constant, emit, emit_all
from tfcy._formats.keras.layer import Layer, is_float
from tfcy._formats.keras.layers.operations import moving
from tfcy._formats.keras.layers.operations.operands import FLOAT32, INT64, strings

_FORMER_NAMES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def output_mode(layer: Layer, *modes: str) -> str:
    """Return a layer's mode, of which the first is the default."""
    if layer.version < (2, 6):
        layer.refuse("it is the experimental form, from before TensorFlow 2.6")
    if layer.get("sparse") or layer.get("ragged"):
        layer.refuse("its result is sparse or ragged")
    former = (name for name, mode in _FORMER_NAMES.items() if mode in modes)
    mode: str = layer.choice("output_mode", *modes, *former)
    return _FORMER_NAMES.get(mode, mode)


def result_dtype(layer: Layer, mode: str) -> DType:
    if layer.version < (2, 8):
        return INT64 if mode == "int" else FLOAT32
    return layer.dtype


def encode(
    layer: Layer, ids: Tensor, mode: str, depth: int, dtype: DType, weights: Tensor | None = None
) -> Tensor:
    """Return the ids, a vector for each, or a vector for each row. Large ids count for nothing."""
    if mode == "int":
        return ops.cast(ids, dtype)
    ids = ids if ids.dtype == ops.INT32 else ops.cast(ids, INT64)
    ids = ids if ids.rank else ops.expand_dims(ids, 0)
    # These two layers had their own code at first in Keras 3.
    is_early = (3,) <= layer.version < (3, 4) and layer.kind in (
        "CategoryEncoding",
        "Discretization",
    )
    if mode == "one_hot":
        if ids.rank > 1 and ids.shape[-1] == 1 and not is_early:
            ids = ops.squeeze(ids, -1)
        return moving.one_hot(ids, depth, -1, dtype)
    # Keras 3 took negative ids as padding, until it came to count with `bincount`.
    if ids.rank > 2 or (layer.kind == "CategoryEncoding" and (3,) <= layer.version < (3, 6)):
        hot = moving.one_hot(ids, depth, -1, dtype)
        hot = hot if weights is None else ops.multiply(hot, ops.expand_dims(weights, -1))
        axis = -2 if is_early and layer.kind == "Discretization" else int(ids.rank > 1)
        return ops.reduce("Max" if mode == "multi_hot" else "Sum", hot, [axis])
    return count("DenseBincount", [ids], ids.shape[:-1], mode, depth, dtype, weights)


def count(
    op: str,
    inputs: list[Tensor],
    rows: Any,
    mode: str,
    depth: int,
    dtype: DType,
    weights: Tensor | None = None,
) -> Tensor:
    """Count the ids of each row, which are the last of the op's `inputs`."""
    counted = dtype if dtype.itemsize >= 4 else FLOAT32 if is_float(dtype) else ops.INT32
    weights = constant(np.zeros(0), counted) if weights is None else ops.cast(weights, counted)
    inputs = [*inputs, constant(depth, inputs[-1].dtype), weights]
    return ops.cast(
        emit(op, *inputs, shape=[*rows, depth], binary_output=mode == "multi_hot"), dtype
    )


def checked(x: Tensor, is_good: Tensor, complaint: str) -> Tensor:
    """Return `x`, in a call that fails unless all of `is_good` is true."""
    condition = ops.reduce("All", is_good, range(is_good.rank))
    emit_all("Assert", condition, [strings([complaint], ())], shapes=[])
    return emit_all("Identity", x, shapes=[x.shape], after=[condition.scope.nodes[-1].name])[0]


def hashed(layer: Layer, x: Tensor, bins: int) -> Tensor:
    """Return the bin of each string or integer, by the layer's salt."""
    text = x if x.dtype.hasobject else ops.apply("AsString", x)
    if (salt := layer.get("salt")) is None:
        return ops.apply("StringToHashBucketFast", text, num_buckets=bins)
    first, second = salt if isinstance(salt, list) else (salt, salt)
    return ops.apply("StringToHashBucketStrong", text, num_buckets=bins, key=[first, second])


def token(value: Any, dtype: DType) -> Tensor:
    return strings([value], ()) if dtype.hasobject else constant(value, dtype)
