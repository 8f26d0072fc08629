"""Writes each value of an Arrow column as JSON text, with all its digits."""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcy.errors import InvalidArgumentError

_TEXT = pa.large_string()
_NOT_FINITE = r"-?(?:nan|inf(?:inity)?)"
_STRING_OR_NOT_FINITE = re.compile(rf'"[^"\\]*(?:\\.[^"\\]*)*"|({_NOT_FINITE})', re.IGNORECASE)
_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class Encoder:
    """Encodes columns. JSON has no NaN and no infinity, so `is_strict` makes nulls of those."""

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self.not_finite = 0
        """How many values have become nulls."""

    def encode(self, column: Any) -> Any:
        """Return the text of each value. A null stays a null."""
        column = plain(column)
        kind = column.type
        if pa.types.is_struct(kind):
            members = list(map(self.encode, column.flatten()))
            texts = objects([field.name for field in kind], members, len(column))
            return pc.if_else(column.is_valid(), texts, None)
        if pa.types.is_map(kind):
            return self._maps(column)
        if pa.types.is_union(kind) or pa.types.is_interval(kind):  # Arrow has no casts for these.
            texts = (json.dumps(v, default=str, separators=(",", ":")) for v in column.to_pylist())
            return self.checked(pa.array(texts, _TEXT))
        if pa.types.is_nested(kind):
            items = self.encode(column.flatten()).fill_null("null")
            return _joined("[", _join_rows(items, pc.list_value_length(column)), "]")
        if pa.types.is_floating(kind):
            return self._floats(column)
        if is_binary(kind):  # This is how TensorFlow Serving writes it.
            return _joined('{"b64":"', as_base64(column).cast(_TEXT), '"}')
        if pa.types.is_duration(kind):  # ISO 8601, since a bare number would have no unit.
            seconds = column.cast(pa.int64()).cast(pa.decimal128(19, 0))
            seconds = seconds.view(pa.decimal128(19, _DECIMAL_PLACES[kind.unit])).to_pylist()
            signed = (s if s is None else f'"{"-" * (s < 0)}PT{abs(s):f}S"' for s in seconds)
            return pa.array(signed, _TEXT)
        is_bare = pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
        texts = column.cast(_TEXT)
        return texts if any(check(kind) for check in is_bare) else _quoted(texts)

    def checked(self, texts: Any) -> Any:
        """Return text that is JSON already, without the NaN and infinities that Python writes."""
        texts = texts.cast(_TEXT)
        is_doubtful = pc.match_substring_regex(texts, rf"(?i)(^|[:,[]){_NOT_FINITE}([],}}]|$)")
        if not pc.any(is_doubtful).as_py():
            return texts

        def replace(match: re.Match[str]) -> str:
            self.not_finite += bool(match[1])
            return "null" if match[1] else match[0]

        mended = (
            _STRING_OR_NOT_FINITE.sub(replace, t) for t in texts.filter(is_doubtful).to_pylist()
        )
        return pc.replace_with_mask(texts, is_doubtful.fill_null(False), pa.array(mended, _TEXT))

    def _floats(self, column: Any) -> Any:
        texts = column.cast(_TEXT)
        # Without its point, a reader would take a whole number for an integer.
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        if pc.any(is_whole).as_py():
            texts = pc.if_else(is_whole, _joined(texts, ".0"), texts)
        is_finite = pc.is_finite(column)
        if not (count := is_finite.false_count):
            return texts
        if self._is_strict:
            self.not_finite += count
            return pc.if_else(is_finite, texts, None)
        return pc.replace_substring(pc.replace_substring(texts, "inf", "Infinity"), "nan", "NaN")

    def _maps(self, column: Any) -> Any:
        """Write each map as an object, whose keys have to be strings."""
        kind = column.type
        entries = column.view(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        keys, values = map(self.encode, entries.flatten().flatten())
        keys = keys.fill_null("null")
        keys = pc.if_else(pc.starts_with(keys, '"'), keys, _quoted(keys))
        members = _joined(keys, ":", values.fill_null("null"))
        return _joined("{", _join_rows(members, entries.value_lengths()), "}")


def objects(names: Sequence[str], members: Sequence[Any], rows: int, end: str = "") -> Any:
    """Return an object for each row, from the text of each of its members."""
    parts = [pa.repeat(pa.scalar("{", _TEXT), rows)]
    for at, (name, texts) in enumerate(zip(names, members, strict=True)):
        parts += [f"{',' * bool(at)}{json.dumps(name)}:", texts.fill_null("null")]
    return _joined(*parts, "}" + end)


def _joined(*parts: Any) -> Any:
    """Concatenate arrays and strings, row by row."""
    values = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*values)


def _join_rows(items: Any, lengths: Any) -> Any:
    """Join the items of each row with commas. A row whose length is null is null."""
    splits = np.concatenate([[0], np.cumsum(lengths.fill_null(0).to_numpy())])
    lists = pa.LargeListArray.from_arrays(splits, items, mask=lengths.is_null())
    return pc.binary_join(lists, pa.scalar(",", _TEXT))


def _quoted(texts: Any) -> Any:
    quoted = _joined('"', texts, '"')
    has_special = pc.match_substring_regex(texts, r'["\\\x00-\x1f]').fill_null(False)
    if not has_special.true_count:
        return quoted
    escaped = map(
        json.JSONEncoder(ensure_ascii=False).encode, texts.filter(has_special).to_pylist()
    )
    return pc.replace_with_mask(quoted, has_special, pa.array(escaped, _TEXT))


def plain(column: Any) -> Any:
    """Convert extension, dictionary, view and float16 columns to types that every writer takes."""
    kind = column.type
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        items = column.storage.to_pylist()
        return pa.array([item and str(uuid.UUID(bytes=item)) for item in items], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_dictionary(kind):
        return plain(plain(column.dictionary).take(column.indices))
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return column.cast(pa.string() if pa.types.is_string_view(kind) else pa.binary())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        extremes = pa.array(pc.min_max(column).values(), kind)
        if pc.any(pc.starts_with(extremes.cast(_TEXT), "<")).as_py():  # Arrow prints an apology.
            raise InvalidArgumentError(
                "a kept date is too far off for text; write Parquet or Arrow"
            )
    return column.cast(pa.float32()) if kind == pa.float16() else column


def is_binary(kind: Any) -> bool:
    checks = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return any(check(kind) for check in checks)


def as_base64(column: Any) -> Any:
    items = column.to_pylist()
    return pa.array([item and base64.b64encode(item) for item in items], pa.string())
