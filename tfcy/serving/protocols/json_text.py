"""Parses the JSON of both protocols, in bounded memory and without holding up the event loop."""

from __future__ import annotations

import asyncio
import json
import math
from typing import Any

import numpy as np
import orjson

from tfcy._tables.matching import json_values
from tfcy.errors import InvalidArgumentError
from tfcy.serving.budget import Reservation
from tfcy.serving.protocols import json_arrays, parsed_size
from tfcy.serving.work_threads import LARGE_BYTES

Array = np.ndarray[Any, Any]

SHORT_TEXT = 8 << 10  # Whatever it holds, such a text is parsed in a moment.
_ARRAY_BYTES = 256  # What an extracted array takes besides its numbers.
# orjson holds the GIL to its end, so it gets no text whose objects would take more than this.
_MOST_FOR_ORJSON = 32 << 20
_INTEGERS = range(-(2**63), 2**64)


async def extract_arrays(body: bytes, reservation: Reservation) -> tuple[bytes, list[Array]]:
    """Take the arrays out of a body, and reserve what they take and what parsing the rest will."""
    if len(body) < SHORT_TEXT:
        return json_arrays.extract(body)
    if len(body) < LARGE_BYTES:
        return _extract_within_limits(body, reservation)
    return await asyncio.to_thread(_extract_within_limits, body, reservation)


def _extract_within_limits(body: bytes, reservation: Reservation) -> tuple[bytes, list[Array]]:
    if len(body) >= LARGE_BYTES:
        reservation.add(parsed_size.of_json_arrays(body))
    text, arrays = json_arrays.extract(body, lambda n: reservation.expect_parsed(n * _ARRAY_BYTES))
    reservation.expect_parsed(len(arrays) * _ARRAY_BYTES + parsed_size.of_json(text))
    return text, arrays


def parse(text: bytes) -> dict[str, Any]:
    is_long = len(text) >= LARGE_BYTES and parsed_size.of_json(text) > _MOST_FOR_ORJSON
    document = None if is_long else _parse_if_plain(text)
    if document is None:
        document = _parse_any(text)
    if not isinstance(document, dict):
        raise InvalidArgumentError("the body must be a JSON object")
    return document


def parse_with_arrays(text: bytes) -> dict[str, Any]:
    """Parse a short text. Each key's value that is a regular array of numbers is an ndarray."""
    return parse_marked(text, *json_arrays.extract(text))


def parse_marked(text: bytes, marked: bytes, arrays: list[Array]) -> dict[str, Any]:
    """Parse the `marked` text that `extract` made of `text`, and put `arrays` at the marks."""
    try:
        document = parse(marked)
    except InvalidArgumentError as error:
        if not arrays:
            raise
        if len(text) >= LARGE_BYTES:  # The position is in the marked text, so it would mislead.
            raise InvalidArgumentError(error.message.partition(": line ")[0]) from None
        return parse(text)  # This raises too, with the position in the client's own text.
    pending: list[Any] = [document] if arrays else []
    while pending:
        item = pending.pop()
        if type(item) is list:
            pending += [part for part in item if type(part) in (dict, list)]
            continue
        for key, value in item.items():
            if type(value) is str and value[:1] == json_arrays.MARK:
                item[key] = arrays[int(value[1:])]
            elif type(value) in (dict, list):
                pending.append(value)
    return document


def _parse_if_plain(text: bytes) -> dict[str, Any] | None:
    """Parse with orjson, or return None if the standard parser has to decide.

    orjson is several times faster, but it refuses NaN and does not report a repeated key.
    """
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    if type(document) is not dict:
        return None
    uncounted = text.count(b":") - len(document)  # Each key in the text has a colon.
    if uncounted:
        values = document.get("instances") or document.get("inputs")
        listed = values if type(values) is list else [values]
        uncounted -= sum(len(item) for item in listed if type(item) is dict)
    return None if uncounted else document


def _parse_any(text: bytes) -> Any:
    """Parse with the standard parser. Other threads get the GIL whenever it calls a hook."""
    try:
        return json.loads(
            text,
            object_pairs_hook=json_values._without_duplicates,
            parse_int=_integer,
            parse_float=_real,
            parse_constant=_real,
        )
    except RecursionError:
        raise InvalidArgumentError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidArgumentError(f"invalid JSON: {error}") from None


def _integer(digits: str) -> int | float:
    """Read an integer beyond 64 bits as a float, as orjson and TensorFlow Serving do."""
    number = int(digits)
    return number if number in _INTEGERS or math.isinf(real := float(digits)) else real


def _real(digits: str) -> float:
    return float(digits)


def check_kinds(item: Any) -> None:
    """Refuse lists of strings and numbers. NumPy would widen each to the longest string."""
    if json_arrays.mixes_strings_and_numbers(item):
        raise InvalidArgumentError("a list has both strings and numbers")
