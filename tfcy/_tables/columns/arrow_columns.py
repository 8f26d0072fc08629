"""Reads an Arrow column of any type that a model can take."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.arrow import Chunk, import_chunks
from tfcy._tables.columns.nested import Array, Column, Dense, Lists
from tfcy.errors import InvalidArgumentError

_OFFSET_TYPES: dict[str, np.dtype[Any]] = {"l": np.dtype(np.int32), "L": np.dtype(np.int64)}
_WORD = np.dtype(np.int64)
_ENCODED = ("DictionaryScalar", "RunEndEncodedScalar", "UnionScalar")
_TENSOR = b"arrow.fixed_shape_tensor"


def read(source: Any) -> Column:
    """Read an object that has the Arrow PyCapsule interface."""
    column = nested.concatenate(list(map(_read, import_chunks(source))))
    # Ray's tensor type keeps the shape of a row only in its Python class.
    shape = getattr(getattr(source, "type", None), "shape", None)
    if shape is None or None in shape or len(column.row_shape) == len(shape):
        return column
    flat = nested.regular(column) if column.null_rows() is None else None
    return column if flat is None else flat.reshape((len(flat), *shape))


def scalar_value(scalar: Any) -> Any:
    """Return what one of pyarrow's scalars holds: None, a Python value, a list or an array."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, Mapping):  # a struct
        return list(scalar.values())
    if hasattr(scalar, "to_numpy") and not scalar.value.values.null_count:  # a tensor
        return scalar.to_numpy()
    if hasattr(scalar, "values"):  # a list
        return scalar.values
    encodes_another = type(scalar).__name__ in _ENCODED or hasattr(scalar.type, "storage_type")
    return scalar.value if encodes_another else scalar.as_py()


def _read(chunk: Chunk) -> Column:
    """Read one chunk, according to Arrow's format string for its type."""
    kind = chunk.format
    if kind == "n":  # all nulls
        return Dense(np.zeros(chunk.length), np.ones(chunk.length, bool))
    if kind.startswith("+u"):
        return _union(chunk)
    nulls = chunk.nulls()
    if (dictionary := chunk.dictionary) is not None:
        return nested.take_or_null(_read(dictionary), chunk.values().astype(np.int64), nulls)
    if (values := chunk.values()) is not None:
        return Dense(values, nulls)
    if kind == "b":
        return Dense(chunk.bits(1), nulls)
    if kind.startswith("d:"):
        return Dense(_decimals(chunk, nulls), nulls)
    if kind in ("+l", "+L", "+vl", "+vL"):
        return _lists(chunk, nulls)
    if kind.startswith("+w:"):
        return nested.with_nulls(_fixed_lists(chunk), nulls)
    if kind == "+s":
        return nested.with_nulls(_fields(chunk), nulls)
    if kind == "+r":  # run-end encoded
        ends, runs = chunk.children
        rows = np.arange(chunk.offset, chunk.offset + chunk.length)
        return _read(runs).take(np.searchsorted(ends.values(), rows, "right"))
    what = "dates or times" if kind.startswith("t") else f"values of the Arrow type {kind!r}"
    raise InvalidArgumentError(f"it holds {what}, which no input takes; convert it first")


def _lists(chunk: Chunk, nulls: Array | None) -> Lists:
    """Read a list or a list view, with offsets of 32 or 64 bits."""
    items = _read(chunk.children[0])
    offset_type = _OFFSET_TYPES[chunk.format[-1]]
    if chunk.format.startswith("+v"):
        starts, lengths = (chunk.buffer(i, offset_type, chunk.offset, chunk.length) for i in (1, 2))
    else:
        splits = chunk.buffer(1, offset_type, chunk.offset, chunk.length + 1).astype(np.int64)
        starts, lengths = splits[:-1], np.diff(splits)
        if nulls is None or not lengths[nulls].any():
            return Lists(items.take(slice(splits[0], splits[-1])), splits - splits[0], nulls)
    lengths = lengths if nulls is None else np.where(nulls, 0, lengths)
    return nested.gather_lists(items, starts, lengths, nulls)


def _fixed_lists(chunk: Chunk) -> Column:
    """Read lists of a fixed size, which may be the storage of Arrow's tensor type."""
    size, rows = int(chunk.format[3:]), chunk.length
    items = _read(chunk.children[0]).take(slice(chunk.offset * size, (chunk.offset + rows) * size))
    if isinstance(items, Lists):
        return Lists(items, np.arange(rows + 1) * size)
    metadata = chunk.metadata
    if metadata.get(b"ARROW:extension:name") != _TENSOR:
        return items.reshape((rows, size, *items.values.shape[1:]))
    layout = json.loads(metadata[b"ARROW:extension:metadata"])
    stored = items.reshape((rows, *layout["shape"]))
    axes = [0, *(axis + 1 for axis in layout.get("permutation") or range(len(layout["shape"])))]
    nulls = None if stored.nulls is None else stored.nulls.transpose(axes)
    return Dense(stored.values.transpose(axes), nulls)


def _fields(chunk: Chunk) -> Dense:
    """Read structs, whose fields become the elements of each row."""
    rows = slice(chunk.offset, chunk.offset + chunk.length)
    fields = [_read(child).take(rows) for child in chunk.children]
    if not fields or len({field.row_shape for field in fields}) > 1 or None in fields[0].row_shape:
        raise InvalidArgumentError("it holds structs whose fields do not form an array")
    return nested.stack([field.leaves for field in fields])


def _union(chunk: Chunk) -> Column:
    """Read a dense or a sparse union. It has no nulls of its own, only those of its members."""
    codes = chunk.buffer(0, np.dtype(np.int8), chunk.offset, chunk.length)
    if chunk.format.startswith("+ud"):
        offsets = chunk.buffer(1, np.dtype(np.int32), chunk.offset, chunk.length)
    else:
        offsets = np.arange(chunk.offset, chunk.offset + chunk.length)
    members: list[Column] = []
    places = np.full(chunk.length, -1)
    for code, child in zip(chunk.format[4:].split(","), chunk.children, strict=False):
        rows = np.flatnonzero(codes == int(code))
        if rows.size and child.format != "n":
            places[rows] = sum(map(len, members)) + np.arange(rows.size)
            members.append(_read(child).take(offsets[rows].astype(np.int64)))
    leaves = [member.leaves for member in members]
    filled = [part for part in leaves if part.nulls is None or not part.nulls.all()]
    if len({part.values.dtype == np.bool_ for part in filled}) > 1:
        raise InvalidArgumentError("it mixes bools with other values")
    joined = nested.concatenate(members or [Dense(np.zeros(0))])
    return nested.take_or_null(joined, places, places < 0)


def _decimals(chunk: Chunk, nulls: Array | None) -> Array:
    """Read decimals: as integers if they have no decimal places and fit, and else as floats."""
    _, scale, *width = map(int, chunk.format[2:].split(","))  # "d:precision,scale[,bits]"
    bits = width[0] if width else 128
    if bits == 32:
        words = chunk.buffer(1, np.dtype(np.int32), chunk.offset, chunk.length)[:, None]
    else:
        count = bits // 64
        words = chunk.buffer(1, _WORD, chunk.offset * count, chunk.length * count)
        words = words.reshape(chunk.length, count)
    words = words if nulls is None else np.where(nulls[:, None], 0, words)
    unscaled = words[:, 0]
    is_wide = (words[:, 1:] != (unscaled >> 63)[:, None]).any(1)
    if scale == 0 and not is_wide.any():
        return unscaled
    values = unscaled.astype(np.float64)
    values[is_wide] = [float(int.from_bytes(row, "little", signed=True)) for row in words[is_wide]]
    return values / 10.0**scale
