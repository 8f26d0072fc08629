"""`TextVectorization`. A batch of texts becomes flat tokens, and the splits between its rows."""

from __future__ import annotations

import string

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit, emit_all
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.operations import arithmetic, moving
from tfcy._formats.keras.layers.operations.operands import INT64, cast, strings
from tfcy._formats.keras.layers.preprocessing import encoding, lookups
from tfcy._formats.keras.layers.preprocessing.vocabularies import Vocabulary

_PUNCTUATION = "[" + "".join(f"\\x{ord(sign):x}" for sign in string.punctuation) + "]"
_LONGEST_NGRAM = 256


@layer_type("TextVectorization", casts_inputs=False)
def _text_vectorization(layer: Layer, inputs: Tensor) -> Tensor:
    mode = encoding.output_mode(layer, *lookups.MODES)
    if not inputs.dtype.hasobject:
        raise ops.ShapeError("it takes strings")
    tokens, splits = _ngrams(layer, *_split(layer, _standardize(layer, inputs)))
    vocabulary = Vocabulary(layer, mode, lookups.STRING, "", "[UNK]", 1)
    ids, dtype = lookups.ids_of(vocabulary, tokens), lookups.count_dtype(layer, mode)
    length = layer.get("output_sequence_length") and arguments.size(layer, "output_sequence_length")
    if mode == "int":
        return _fit(ids, length) if splits is None else _as_matrix(ids, splits, inputs, length)
    if splits is None:
        counts = encoding.encode(layer, ids, mode, vocabulary.depth, dtype)
    elif mode == "one_hot":
        layer.refuse("its result is ragged")
    else:
        rows = inputs.shape[:1]
        counts = encoding.count(
            "RaggedBincount", [splits, ids], rows, mode, vocabulary.depth, dtype
        )
    return lookups.weighted(vocabulary, counts)


def _option(layer: Layer, key: str, *allowed: str) -> str | None:
    if (value := layer[key]) is not None and value not in allowed:
        layer.refuse(f"its {key} is a custom function, which tfcy never runs")
    return None if value is None else str(value)


def _standardize(layer: Layer, x: Tensor) -> Tensor:
    how = _option(layer, "standardize", "lower_and_strip_punctuation", "lower", "strip_punctuation")
    if "lower" in (how or ""):
        x = ops.apply("StringLower", x)
    if "punctuation" in (how or ""):
        x = ops.apply("StaticRegexReplace", x, pattern=_PUNCTUATION, rewrite="")
    return x


def _split(layer: Layer, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the tokens and their splits. Texts that stay whole keep their shape, and have none."""
    if (how := _option(layer, "split", "whitespace", "character")) is None:
        return x, None
    if x.rank not in (1, 2) or x.shape[1:] not in ((), (1,)):
        layer.refuse("it must get one text for each row")
    x = ops.squeeze(x, 1) if x.rank == 2 else x
    if how == "character":
        splits, points = emit_all("UnicodeDecode", x, shapes=[[None]] * 2, input_encoding="UTF-8")
        each = moving.arange(0, ops.compute("AddV2", ops.size(points, 0), 1), 1, INT64)
        return emit("UnicodeEncode", points, each, shape=[None], output_encoding="UTF-8"), splits
    places, words = emit_all("StringSplitV2", x, strings([""], ()), shapes=[[None, 2], [None]])
    inputs = ops.sliced(places, slice(None), 0), cast(ops.size(x, 0), INT64), constant([], INT64)
    ends = arithmetic.accumulate("Cumsum", emit("DenseBincount", *inputs, shape=x.shape))
    return words, ops.concat([constant([0], INT64), ends], 0)


def _ngrams(layer: Layer, tokens: Tensor, splits: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if (given := layer.get("ngrams")) is None:
        return tokens, splits
    widths = given if isinstance(given, list) else range(1, arguments.size(layer, "ngrams") + 1)
    if len(widths) > _LONGEST_NGRAM:
        layer.refuse(f"it has more than {_LONGEST_NGRAM} widths of n-grams")
    if splits is None:
        if tokens.rank != 2:
            layer.refuse("it must get a row of tokens for each text")
        rows = moving.arange(0, ops.compute("AddV2", ops.size(tokens, 0), 1), 1, INT64)
        splits = ops.multiply(rows, cast(ops.size(tokens, 1), INT64))
        tokens = ops.reshape(tokens, [-1])
    grams, splits = emit_all(
        "StringNGrams",
        tokens,
        splits,
        shapes=[[None], splits.shape],
        separator=" ",
        ngram_widths=[arguments.checked_size(layer, "ngrams", width) for width in widths],
        left_pad="",
        right_pad="",
        pad_width=0,
        preserve_short_sequences=False,
    )
    return grams, splits


def _as_matrix(ids: Tensor, splits: Tensor, texts: Tensor, length: int | None) -> Tensor:
    inputs = constant([-1, length or -1], INT64), ids, constant(0, INT64), [splits]
    shape = texts.shape[0], length or None
    return emit("RaggedTensorToTensor", *inputs, shape=shape, row_partition_types=["ROW_SPLITS"])


def _fit(ids: Tensor, length: int | None) -> Tensor:
    """Cut or pad the last axis to a length."""
    if not length:
        return ids
    ids = moving.index(ids, (..., slice(length)))
    missing = ops.compute("Sub", length, ops.size(ids, -1))
    padded = moving.pad(ids, [*[[0, 0]] * (ids.rank - 1), [0, missing]])
    return ops.reshape(padded, [*ops.sizes(ids)[:-1], length])
