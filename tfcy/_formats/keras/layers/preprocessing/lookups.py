"""Layers that turn tokens into their positions in a vocabulary, and back."""

from __future__ import annotations

import numpy as np

from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import DType, Tensor, constant, emit
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.operations.operands import FLOAT32, INT64
from tfcy._formats.keras.layers.preprocessing import encoding
from tfcy._formats.keras.layers.preprocessing.vocabularies import Vocabulary

MODES = ("int", "one_hot", "multi_hot", "count", "tf_idf")
STRING = np.dtype(object)


@layer_type("StringLookup IntegerLookup", casts_inputs=False)
def _lookup(layer: Layer, inputs: Tensor) -> Tensor:
    mode = encoding.output_mode(layer, *MODES)
    dtype = STRING if layer.kind == "StringLookup" else INT64
    if not dtype.hasobject:
        dtype = np.dtype(layer.choice("vocabulary_dtype", "int64", "int32"))
    oov_count = arguments.checked_size(layer, "num_oov_indices", layer["num_oov_indices"], 0)
    vocabulary = Vocabulary(layer, mode, dtype, layer["mask_token"], layer["oov_token"], oov_count)
    layer.ignore("salt", "oov_method")
    is_inverse = layer.get("invert")
    if inputs.dtype.hasobject != (dtype.hasobject and not is_inverse):
        raise ops.ShapeError("strings and numbers are mixed up")
    if is_inverse:
        return _tokens_of(vocabulary, ops.cast(inputs, INT64))
    ids = ids_of(vocabulary, ops.cast(inputs, dtype))
    counted = (
        count_dtype(layer, mode) if layer.version >= (3,) else encoding.result_dtype(layer, mode)
    )
    return weighted(vocabulary, encoding.encode(layer, ids, mode, vocabulary.depth, counted))


def count_dtype(layer: Layer, mode: str) -> DType:
    """Return the dtype of a lookup that was given none. Keras 3 never gives it one."""
    return INT64 if mode == "int" or (layer.version >= (3,) and mode != "tf_idf") else FLOAT32


def weighted(vocabulary: Vocabulary, counts: Tensor) -> Tensor:
    return ops.multiply(counts, vocabulary.idf_weights()) if vocabulary.mode == "tf_idf" else counts


def ids_of(vocabulary: Vocabulary, x: Tensor) -> Tensor:
    layer, count = vocabulary.layer, vocabulary.oov_count
    with graph.at_top_level():
        types = {"key_dtype": x.dtype, "value_dtype": INT64}
        table = emit("HashTableV2", shape=(), use_node_name_sharing=True, **types)
        values = constant(np.arange(vocabulary.start, vocabulary.size), INT64)
        graph.run_at_load(
            "LookupTableImportV2", table, constant(vocabulary.tokens, x.dtype), values
        )
    default = constant(vocabulary.oov_start if count == 1 else -1, INT64)
    ids = emit("LookupTableFindV2", table, x, default, shape=x.shape)
    if vocabulary.mask_token is not None:
        is_masked = ops.apply("Equal", x, encoding.token(vocabulary.mask_token, x.dtype))
        ids = ops.where(is_masked, 0 if vocabulary.mode == "int" else vocabulary.depth, ids)
    if count == 1:
        return ids
    is_known = ops.apply("NotEqual", ids, -1)
    if not count:
        return encoding.checked(ids, is_known, f"{layer} got a token that its vocabulary lacks")
    if x.dtype.hasobject or layer.choice("oov_method", "floormod", "farmhash") == "farmhash":
        bins = encoding.hashed(layer, x, count)
    else:
        bins = ops.apply("FloorMod", ops.cast(x, INT64), count)
    return ops.where(is_known, ids, ops.add(bins, vocabulary.oov_start))


def _tokens_of(vocabulary: Vocabulary, ids: Tensor) -> Tensor:
    dtype, last = vocabulary.dtype, len(vocabulary.tokens)
    unknown = ops.expand_dims(encoding.token(vocabulary.oov_token, dtype), 0)
    table = ops.concat([constant(vocabulary.tokens, dtype), unknown], 0)
    places = ops.apply("Minimum", ops.subtract(ids, vocabulary.start), last)
    tokens = ops.gather(table, ops.where(ops.apply("Less", ids, vocabulary.start), last, places))
    if vocabulary.mask_token is None:
        return tokens
    return ops.where(
        ops.apply("Equal", ids, 0), encoding.token(vocabulary.mask_token, dtype), tokens
    )
