"""Writes a call's results as .npz or JSON."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tfcy import dtypes
from tfcy._tables.matching import json_values
from tfcy._values import composite
from tfcy._values.convert import plain_numbers
from tfcy.errors import InvalidArgumentError, _in_context

_ELEMENTS_AT_ONCE = 1 << 16


def write_npz(results: Mapping[str, Any], stream: IO[bytes]) -> None:
    # np.savez takes the names as keywords, so it cannot store one called 'file'.
    with zipfile.ZipFile(stream, "w") as archive:
        for key, array in composite.spread_parts(results).items():
            if hasattr(array, "mask") or _has_row_objects(array):
                raise InvalidArgumentError(
                    f"{key!r} has nulls or rows of differing shapes, which .npz cannot hold; write "
                    "Parquet or JSON"
                )
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                if array.dtype == dtypes.string:
                    _write_strings(key, array, member)
                else:
                    np.lib.format.write_array(member, plain_numbers(array), allow_pickle=False)


def _has_row_objects(array: Any) -> bool:
    """Tell whether an array holds arrays or None, as for uneven rows, and not strings."""
    return array.dtype == object and any(type(item) is not bytes for item in array.flat)


def _write_strings(key: str, strings: np.ndarray[Any, Any], stream: IO[bytes]) -> None:
    """Write strings as .npy. It pads each to the longest, so one at a time saves memory."""
    if any(item.endswith(b"\0") for item in strings.flat):
        raise InvalidArgumentError(
            f"output {key!r} has a string that ends in a NUL, which .npz would drop; write JSON"
        )
    width = max(map(len, strings.flat), default=0) or 1
    header = {"descr": f"|S{width}", "fortran_order": False, "shape": strings.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    stream.writelines(item.ljust(width, b"\0") for item in strings.flat)


def write_json(results: Mapping[str, Any], stream: IO[bytes]) -> None:
    stream.write(b"{")
    for i, (key, value) in enumerate(results.items()):
        if i:
            stream.write(b", ")
        stream.write(json.dumps(key).encode() + b": ")
        try:
            _write_value(value, stream)
        except InvalidArgumentError as error:
            raise _in_context(error, f"output {key!r}") from None
    stream.write(b"}\n")


def _write_value(value: Any, stream: IO[bytes]) -> None:
    """Write a large array in pieces, since it grows tenfold as Python objects."""
    if not isinstance(value, np.ndarray) or value.size <= _ELEMENTS_AT_ONCE:
        stream.write(json.dumps(_encode(value), default=_as_text).encode())
        return
    step = max(1, _ELEMENTS_AT_ONCE * len(value) // value.size)
    for start in range(0, len(value), step):
        rows = json.dumps(_encode(value[start : start + step]))[1:-1]
        stream.write((b", " if start else b"[") + rows.encode())
    stream.write(b"]")


def _encode(value: Any) -> Any:
    """Convert a value to what `json.dumps` takes. A masked row becomes null."""
    if isinstance(value, list):
        return value
    if hasattr(value, "mask"):
        nulls = [row.any() for row in np.ma.getmaskarray(value)]
        return [None if null else row for row, null in zip(_encode(value.data), nulls, strict=True)]
    if isinstance(value, np.ndarray) and _has_row_objects(value):
        return [None if row is None else _encode(row) for row in value]
    return json_values.encode(value)


def _as_text(item: object) -> Any:
    """Convert a kept value for which JSON has no type, such as a date, to text."""
    return json_values.encode(np.array(item, object)) if isinstance(item, bytes) else str(item)
