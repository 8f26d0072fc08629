"""Reads a column of Python objects: numbers, strings, nulls, and lists or arrays of those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.nested import Array, Column, Dense, Lists, Report
from tfcy._tables.columns.plain import MAX_DEPTH
from tfcy.errors import InvalidArgumentError

_NULL_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


def is_null(item: object) -> bool:
    """Tell whether `item` is None, or what NumPy or pandas has for a missing value."""
    if isinstance(item, np.datetime64 | np.timedelta64):
        return bool(np.isnat(item))
    return type(item).__name__ in _NULL_TYPES


def nulls_of(array: Array) -> Array | None:
    """Return which elements are masked, or are missing strings. None: the array has no such."""
    nulls: Any = np.ma.getmaskarray(array) if hasattr(array, "mask") else None
    if nulls is not None and nulls.dtype.names:  # a quantized type
        nulls = nulls[nulls.dtype.names[0]]
    if hasattr(array.dtype, "na_object"):
        with_nan: Any = type(array.dtype)
        missing = np.isnan(np.asarray(array).astype(with_nan(na_object=np.nan)))
        nulls = missing if nulls is None else nulls | missing
    return nulls if nulls is not None and nulls.any() else None


def read_array(array: Array, report: Report = nested.refuse) -> Column:
    """Read a NumPy array, whose masked elements and missing strings are nulls."""
    if type(array) is np.ndarray and not array.dtype.hasobject:
        return Dense(array)
    nulls, values = nulls_of(array), np.asarray(array)
    if hasattr(values.dtype, "na_object"):
        values = values.astype(object)
    if values.dtype != object or not values.size:
        return Dense(values, nulls)
    if nulls is not None:
        values = np.where(nulls, None, values)  # type: ignore[call-overload]
    if values.ndim == 1:
        return read(values.tolist(), report)

    def report_rows(positions: Array, problem: str) -> None:
        report(positions // values[0].size, problem)

    flat = read(values.ravel().tolist(), report_rows)
    if isinstance(flat, Dense):
        return flat.reshape(values.shape + flat.values.shape[1:])
    return read(values.tolist(), report)


def read(items: Sequence[Any], report: Report = nested.refuse, depth: int = 0) -> Column:
    """Read a sequence of rows, whose nulls are None or masked.

    `depth` is the number of lists around them. `columns.read` also takes rows of other packages.
    """
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"its lists are nested deeper than {MAX_DEPTH}")
    kinds = set(map(type, items))
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        items = [_as_row(item) if isinstance(item, np.ndarray) else item for item in items]
        kinds = set(map(type, items))
    has_lists = any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds)
    # Among lists or strings, pandas writes a NaN for what is missing.
    nan_is_null = any(issubclass(kind, float) for kind in kinds) and (
        has_lists or any(issubclass(kind, str | bytes) for kind in kinds)
    )
    nulls = None
    if type(None) in kinds or nan_is_null:
        nulls = np.array(
            [x is None or (nan_is_null and isinstance(x, float) and x != x) for x in items]
        )
    if has_lists:
        return _lists(items, nulls, report, depth)
    if nulls is None:
        return Dense(_scalars(items, kinds))
    filler = 0.0 if nulls.all() else items[int(nulls.argmin())]
    items = [filler if is_null else item for item, is_null in zip(items, nulls, strict=True)]
    return Dense(_scalars(items, set(map(type, items))), nulls)


def _as_row(array: Array) -> Any:
    """Return an array as it is, as a scalar if it has no dimensions, or as None."""
    if array.ndim:
        return array
    return None if np.ma.is_masked(array) else array[()]


def _scalars(items: Sequence[Any], kinds: set[type]) -> Array:
    """Make an array of scalars. Values that NumPy might alter stay objects, for `check_cast`."""
    is_one_numpy_type = len(kinds) == 1 and isinstance(items[0], np.number | np.bool_)
    with suppress(OverflowError):
        if kinds == {int}:
            return np.array(items, np.int64)
        if kinds <= {int, float} or kinds == {bool} or is_one_numpy_type:
            return np.array(items, np.float64 if kinds <= {int, float} else None)
    return np.fromiter(items, object, len(items))


def _lists(items: Sequence[Any], nulls: Array | None, report: Report, depth: int) -> Column:
    """Read rows of which some are lists. Report the lists or the others, whichever are fewer."""
    is_list = np.array([isinstance(item, list | tuple | np.ndarray) for item in items])
    non_lists = np.flatnonzero(~is_list if nulls is None else ~is_list & ~nulls)
    if non_lists.size:
        if len(non_lists) > is_list.sum():
            report(np.flatnonzero(is_list), "is a list, unlike most rows")
            return read([None if x else item for item, x in zip(items, is_list, strict=True)])
        report(non_lists, "is not a list, unlike most rows")
    rows = list(itertools.compress(items, is_list))
    lengths = np.zeros(len(items), np.int64)
    lengths[is_list] = list(map(len, rows))
    splits = nested.splits_for(lengths)
    if _are_alike_arrays(rows):
        inner = nested.concatenate([read_array(row) for row in rows])
    else:

        def report_rows(positions: Array, problem: str) -> None:
            report(np.searchsorted(splits, positions, "right") - 1, problem)

        inner = read(list(itertools.chain.from_iterable(rows)), report_rows, depth + 1)
    return Lists(inner, splits, None if is_list.all() else ~is_list)


def _are_alike_arrays(rows: Sequence[Any]) -> bool:
    """Tell whether the rows are arrays of one rank, and all of numbers or all of bools."""
    if not all(isinstance(row, np.ndarray) for row in rows):
        return False
    kinds = {(row.ndim, row.dtype == np.bool_, row.dtype.kind in "OSUT") for row in rows}
    return len(kinds) == 1 and rows[0].dtype.kind not in "OSUT"
