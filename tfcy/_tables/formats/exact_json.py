"""Reads and writes JSON without rounding its numbers, for the values that a job only keeps."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

_MAX_EXACT_INTEGER = 2**53


def parse_number(text: str) -> float | Decimal:
    """Return a float, unless that would print as another number."""
    number = float(text)
    if repr(number) == text or Decimal(repr(number)) == Decimal(text):
        return number
    return Decimal(text)


loads = json.JSONDecoder(parse_float=parse_number).decode


def exceeds_floats(value: Any) -> bool:
    """Tell whether a value holds a number that a column of floats would round."""
    if isinstance(value, list | dict):
        return any(map(exceeds_floats, value.values() if isinstance(value, dict) else value))
    if isinstance(value, Decimal):
        return Decimal(repr(float(value))) != value
    return type(value) is int and abs(value) > _MAX_EXACT_INTEGER


def dumps(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(dumps, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{dumps(key)}:{dumps(item)}' for key, item in value.items())}}}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str | None:
    """Return a value for a column of text, in which a string needs no quotes."""
    return value if value is None or isinstance(value, str) else dumps(value)
