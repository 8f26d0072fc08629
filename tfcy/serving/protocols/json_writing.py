"""Writes JSON whose arrays of numbers are NumPy arrays, for both protocols."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import numpy as np
import orjson

from tfcy._tables.matching import json_values
from tfcy._values.convert import plain_numbers

Array = np.ndarray[Any, Any]

_NUMBERS_AT_ONCE = 1 << 16  # orjson holds the GIL, so a long list is written in pieces.
OBJECT_WEIGHT = 8  # A value that is a Python object counts for this many numbers of an array.
# The one float32 whose shortest digits give its neighbour when they are read as a float64 first.
_MISREAD, _MISREAD_SAFELY = b"7.038531e-26", b"7.0385307e-26"
_SPECIAL = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}


class _LongList:
    """A list whose items are made a few at a time, as it is written. See `as_list`."""

    def __init__(self, length: int, weight: int, make: Callable[[slice], Any]) -> None:
        self._length, self._make = length, make
        self._step = _NUMBERS_AT_ONCE * length // weight

    def pieces(self) -> Iterator[bytes]:
        for start in range(0, self._length, self._step or 1):
            yield b"," if start else b"["
            items = self._make(slice(start, start + (self._step or 1)))
            if self._step:
                yield dump(items)[1:-1]
            else:
                yield from _pieces(items[0])
        yield b"]"


def as_list(length: int, weight: int, make: Callable[[slice], Any]) -> Any:
    """Return a list for `dump`, which takes as long to write as an array of `weight` numbers.

    `make` returns a slice of the list. A slice of one item may hold further long lists.
    """
    return make(slice(None)) if weight <= _NUMBERS_AT_ONCE else _LongList(length, weight, make)


def weight_of(array: Array) -> int:
    return array.size * OBJECT_WEIGHT if array.dtype.kind in "Oc" else array.size


def as_json_value(result: Any, binary: bool = False) -> Any:
    """Convert an output to the form that `dump` takes. With `binary`, strings are base64."""
    if isinstance(result, tuple):  # It is sparse or ragged.
        return {key: as_json_value(part, binary) for key, part in result._asdict().items()}  # type: ignore[attr-defined]
    if result.dtype.char not in "fdil?" and result.dtype.kind not in "Oc":
        plain = plain_numbers(result)
        result = _with_shortest_digits(result) if plain.dtype.kind == "f" else plain
    if (weight := weight_of(result)) > _NUMBERS_AT_ONCE:
        return _LongList(len(result), weight, lambda some: _as_items(result[some], binary))
    if result.dtype.kind in "Oc":
        return json_values.encode(result, binary)
    return result if result.ndim else result[()]


def _as_items(rows: Array, binary: bool) -> Any:
    return [as_json_value(rows[0, ...], binary)] if len(rows) == 1 else as_json_value(rows, binary)


def _with_shortest_digits(narrow: Array) -> Array:
    """Widen floats to float32 values that print with the fewest digits that round-trip."""
    distinct, places = np.unique(narrow.view(f"u{narrow.itemsize}"), return_inverse=True)
    exact = distinct.view(narrow.dtype).astype(np.float32)
    shortest = exact.copy()
    with np.errstate(all="ignore"):
        for digits in range(5, 0, -1):
            rounded = np.array([f"{number:.{digits}g}" for number in exact.tolist()], np.float32)
            fits = rounded.astype(narrow.dtype).astype(np.float32) == exact
            shortest[fits] = rounded[fits]
    return np.asarray(shortest[places.reshape(-1)].reshape(narrow.shape))


def dump(document: Any) -> bytes:
    """Write JSON. Each float gets the fewest digits that round-trip in its own type."""
    try:
        text = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
        if b"null" not in text and _MISREAD not in text:  # orjson writes null for NaN
            return text
    except TypeError:  # A list is long, an array not contiguous, or a client's text not Unicode.
        pass
    written = BytesIO()  # Unlike a list of pieces, it needs no second copy at the end.
    for piece in _pieces(document):
        written.write(piece)
    return written.getvalue()


def _pieces(item: Any) -> Iterator[bytes]:
    """Write a value that has parts which orjson might refuse or misspell."""
    if isinstance(item, _LongList):
        yield from item.pieces()
    elif isinstance(item, np.ndarray | np.generic):
        yield _numbers(np.asarray(item))
    elif isinstance(item, dict) and item:
        for i, (key, part) in enumerate(item.items()):
            yield b"%b%b:" % (b"," if i else b"{", orjson.dumps(key))
            yield from _pieces(part)
        yield b"}"
    elif isinstance(item, list | tuple) and item:
        for i, part in enumerate(item):
            yield b"," if i else b"["
            yield from _pieces(part)
        yield b"]"
    else:
        yield json.dumps(item).encode()


def _numbers(array: Array) -> bytes:
    """Write an array of numbers as JSON, with NaN and the infinities by name."""
    if not array.size:
        return orjson.dumps(array.tolist())
    plain = np.ascontiguousarray(array) if array.ndim else array[()]
    text = orjson.dumps(plain, option=orjson.OPT_SERIALIZE_NUMPY)
    if array.dtype == np.float32:
        text = text.replace(_MISREAD, _MISREAD_SAFELY)
    if b"null" not in text:
        return text
    specials = tuple(_SPECIAL[str(number)] for number in array[~np.isfinite(array)].tolist())
    return text.replace(b"null", b"%b") % specials
