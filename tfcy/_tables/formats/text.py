"""Parses a file's text for an input's dtype."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcy._tables.columns import containers, nested, object_columns
from tfcy._tables.columns.nested import Array, Column, Dense, Report
from tfcy._tables.formats import list_cells
from tfcy._tables.matching import json_values
from tfcy._tables.matching.column_rule import Holds
from tfcy._tables.matching.column_values import Source
from tfcy.dtypes import _name
from tfcy.specs import TensorSpec

HOLDS_JSON = {b"tfcy": b"json"}
"""The metadata of a field whose strings are JSON values."""

_NULL_WORDS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n")
_TRUTH = {"true": 1, "false": 0}
_BOOL_WORDS = {**_TRUTH, "t": 1, "f": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "1": 1, "0": 0}
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# The cells that Arrow's cast certainly takes, for each kind of dtype. Python parses the others.
_CASTABLE = {"b": r"^[01]$", "i": r"^-?\d{1,18}$", "u": r"^\d{1,19}$", "f": _NUMBER}
_WIDE_TYPES = {"b": pa.bool_(), "i": pa.int64(), "u": pa.uint64(), "f": pa.float64()}


def is_number(cell: str) -> bool:
    return re.match(_NUMBER, cell, re.ASCII) is not None


def is_value(cell: str) -> bool:
    """Tell whether a cell holds a number, a bool or a list, and so is hardly a name."""
    is_word = cell.lower().lstrip("+-") in (*_TRUTH, "nan", "inf")
    return (
        is_word or is_number(cell.replace(",", ".")) or re.match(r"\[[-\s\d.[]", cell) is not None
    )


def holds(cells: Iterable[str | None]) -> Holds:
    """Say whether most of the cells are lists or numbers, or else strings."""
    filled = [cell.strip() for cell in cells if cell and cell.strip().lower() not in _NULL_WORDS]
    if 2 * sum(cell.startswith(list_cells.STARTS) for cell in filled) > len(filled):
        return Holds.LISTS
    numbers = sum(is_number(cell.replace(",", ".")) or cell.lower() in _TRUTH for cell in filled)
    return Holds.NUMBERS if 2 * numbers > len(filled) else Holds.STRINGS


def read(array: Any, field: Any, source: Source, decimal: str, report: Report) -> Column:
    """Read a column of a text file. JSON has given it types of its own, and CSV has not."""
    spec = source.spec
    is_text = pa.types.is_string(array.type)
    if is_text and (field.metadata == HOLDS_JSON or _has_lists(array, source)):
        return _parse_cells(array, spec.dtype, report)
    if spec.dtype.hasobject:
        return containers.read(array, report)
    column = containers.read(array, report)
    leaves = array
    while pa.types.is_list(leaves.type) or pa.types.is_large_list(leaves.type):
        leaves = leaves.flatten()
    is_float_for_integer = pa.types.is_floating(leaves.type) and spec.dtype.kind in "iu"
    if not pa.types.is_string(leaves.type) and not is_float_for_integer:
        return column

    def report_leaves(positions: Array, problem: str) -> None:
        report(nested.rows_of_leaves(column, positions), problem)

    cells = leaves.cast(pa.string())
    return column.with_leaves(_numbers(cells, spec.dtype, decimal, source.is_matrix, report_leaves))


def _has_lists(cells: Any, source: Source) -> bool:
    """Tell whether the cells are lists. They never are for an input of single strings."""
    spec = source.spec
    takes_one = type(spec) is TensorSpec and (spec.shape or ())[1:] in ((), (1,))
    if source.is_matrix or (spec.dtype.hasobject and takes_one):
        return False
    cells = pc.ascii_ltrim_whitespace(cells)
    is_list = reduce(pc.or_, (pc.starts_with(cells, start) for start in list_cells.STARTS))
    if not spec.dtype.hasobject and not takes_one and spec.shape is not None:
        return bool(pc.any(is_list).as_py())
    return bool((pc.mean(is_list).as_py() or 0) > 0.5)


def _parse_cells(cells: Any, dtype: np.dtype[Any], report: Report) -> Column:
    """Parse each cell as a list or a JSON value, and report those that are neither."""
    parse_float = _as_integer_if_whole if dtype.kind in "iu" else float
    rows = []
    for row, cell in enumerate(cells.to_pylist()):
        try:
            value = list_cells.parse(cell, parse_float) if cell else None
            rows.append(json_values.with_bytes(value) if dtype.hasobject else value)
        except (ValueError, RecursionError) as error:
            is_shortened = isinstance(error, list_cells.ShortenedError)
            problem = 'NumPy has shortened with "..."' if is_shortened else "is not a list"
            report(np.array([row]), f"has {_quoted(cell)}, which {problem}")
            rows.append(None)
    return object_columns.read(rows, report)


def _as_integer_if_whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _numbers(
    cells: Any, dtype: np.dtype[Any], decimal: str, is_matrix: bool, report: Report
) -> Dense:
    """Parse cells as the widest type of `dtype`'s kind, and report those that do not fit."""
    kind = dtype.kind if dtype.kind in "biu" else "f"
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # Most columns need none of what follows.
            return containers.read(cells.cast(_WIDE_TYPES[kind])).leaves
    cells = pc.utf8_trim_whitespace(cells)
    with_points = cells
    if decimal != ".":  # A point may then group thousands, so a cell with one is refused.
        with_points = pc.replace_substring(pc.replace_substring(cells, ".", " "), decimal, ".")
    try:
        return containers.read(with_points.cast(_WIDE_TYPES[kind])).leaves
    except pa.ArrowInvalid:
        is_castable = pc.match_substring_regex(with_points, _CASTABLE[kind]).fill_null(True)
    castable = pc.if_else(is_castable, with_points, "0").fill_null("0").cast(_WIDE_TYPES[kind])
    values = castable.to_numpy(zero_copy_only=False, writable=True)
    nulls = cells.is_null().to_numpy(zero_copy_only=False, writable=True)
    parse = _parser(kind, is_matrix)
    for at in np.flatnonzero(pc.invert(is_castable)).tolist():
        cell = with_points[at].as_py().lower()
        try:
            nulls[at] = cell in _NULL_WORDS
            values[at] = 0 if nulls[at] else parse(cell)
        except (ValueError, KeyError, OverflowError, InvalidOperation):
            cell = cells[at].as_py()
            is_decimal_comma = decimal == "." and kind == "f" and is_number(cell.replace(",", "."))
            problem = f"has {_quoted(cell)}, which is no {_name(dtype)}"
            if is_decimal_comma:
                problem += "; if its comma is a decimal mark, set `decimal` to that"
            report(np.array([at]), problem)
    return Dense(values, nulls)


def _parser(kind: str, is_matrix: bool) -> Callable[[str], Any]:
    def parse(cell: str) -> Any:
        if kind == "b" or (is_matrix and cell in _TRUTH):
            return _BOOL_WORDS[cell]
        if "_" in cell:
            raise ValueError(cell)
        number = Decimal(cell.replace("\N{MINUS SIGN}", "-"))
        if kind == "f":
            return float(number)
        if not abs(number) < 2**64 or number != int(number) or (kind == "u" and number < 0):
            raise ValueError(cell)
        return int(number)

    return parse


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else f"{cell[:60]}...")
