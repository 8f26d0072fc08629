"""Reads the columns and tables of Arrow, pandas and Polars, and object arrays.

None of those packages is imported. Their values are recognised by the names of their classes, and
read through their own methods.
"""

from __future__ import annotations

from array import array as PythonArray
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tfcy._tables.columns import arrow_columns, nested, object_columns
from tfcy._tables.columns.arrow import plain_values
from tfcy._tables.columns.nested import Array, Column, Dense, Lists, Report
from tfcy._tables.columns.plain import is_plain
from tfcy.errors import InvalidArgumentError, _in_context

_KINDS = {
    ("pyarrow", "Array"): "arrow",
    ("pyarrow", "ChunkedArray"): "arrow",
    ("pyarrow", "Scalar"): "arrow scalar",
    ("pyarrow", "Table"): "arrow table",
    ("pyarrow", "RecordBatch"): "arrow table",
    ("pandas", "Series"): "pandas",
    ("pandas", "Index"): "pandas",
    ("pandas", "ArrowExtensionArray"): "pandas on arrow",
    ("pandas", "ExtensionArray"): "pandas array",
    ("pandas", "DataFrame"): "pandas table",
    ("polars", "Series"): "polars",
    ("polars", "DataFrame"): "polars table",
}
_STRING_TYPES = frozenset({str, bytes})
_TABLES = ("arrow table", "pandas table", "polars table")


def _find_kind(cls: type) -> str | None:
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_KINDS[key] for key in keys if key in _KINDS), None)


kind_of: Callable[[type], str | None] = lru_cache(maxsize=256)(_find_kind)


def is_table(value: object) -> bool:
    return kind_of(type(value)) in _TABLES


def is_column(value: object) -> bool:
    """Tell whether `value` is a column or a table of Arrow, pandas or Polars."""
    return kind_of(type(value)) not in (None, "arrow scalar")


class Table:
    """The columns of a table or of a mapping, by position, since a table's names may repeat."""

    __slots__ = ("_get_array", "kind", "names", "source")

    def __init__(self, source: Any) -> None:
        self.source, self.kind = source, kind_of(type(source))
        self._get_array = None
        if self.kind == "arrow table":
            self.names = tuple(source.schema.names)
        elif self.kind == "pandas table":
            self.names = tuple(source.columns.tolist())
            # This private method of pandas is only a shortcut. Every public way to a column makes
            # a Series, which costs several times what a model takes for one row of that column.
            # tests/platform/test_internals.py fails if the method goes or changes.
            self._get_array = getattr(source, "_get_column_array", None)
        elif self.kind == "polars table":
            self.names = tuple(source.columns)
        elif isinstance(source, Mapping):
            self.kind, self.names = "mapping", tuple(source)
        else:
            raise InvalidArgumentError(
                f"expected a dict of columns or a table, got {type(source).__name__}"
            )

    def __getitem__(self, position: int) -> Any:
        if self.kind == "arrow table":
            return self.source.column(position)
        column = self.source[self.names[position]]
        is_repeated = self.kind == "pandas table" and type(column) is type(self.source)
        return self.source.iloc[:, position] if is_repeated else column

    def plain(self, position: int) -> Any:
        """Return a column's numbers or strings if they need no conversion at all, or else None."""
        return _plain(self._get_array(position) if self._get_array else self[position])


def read(value: Any, report: Report = nested.refuse, nan_is_null: bool = False) -> Column:
    """Read a column, an array or a list of rows.

    With `nan_is_null`, NaN is a null in each pandas series of NumPy floats, at any depth.
    """
    kind = kind_of(type(value))
    if kind is None:
        if isinstance(value, Dense | Lists):
            return value
        if isinstance(value, np.ndarray):
            has_objects = value.ndim and value.dtype.hasobject
            return object_columns.read_array(
                _unwrapped(value, nan_is_null) if has_objects else value, report
            )
        return object_columns.read(_unwrapped(value, nan_is_null), report)
    if kind == "pandas":
        column = read(value.values, report, nan_is_null)
        is_marked = nan_is_null and isinstance(value.dtype, np.dtype)
        return _with_nan_as_null(column) if is_marked else column
    if kind == "pandas on arrow":
        return read(value.__arrow_array__(), report)
    if kind == "pandas array":
        return _read_extension_array(value, report)
    if kind in _TABLES:
        return _matrix(
            Table(value), lambda item: nested.regular_with_nulls(read(item, report, nan_is_null))
        )
    if kind == "polars" and type(value.dtype).__name__ == "Object":
        return read(value.to_list(), report, nan_is_null)
    if not hasattr(value, "__arrow_c_stream__") and not hasattr(value, "__arrow_c_array__"):
        raise InvalidArgumentError("reading it takes pyarrow 16 or Polars 1.3, or a later one")
    return arrow_columns.read(value)


def _with_nan_as_null(column: Column) -> Column:
    """Treat NaN as a null, since pandas marks a missing value with it."""
    if not isinstance(column, Dense) or column.values.dtype.kind != "f":
        return column
    nulls = np.isnan(column.values)
    return Dense(column.values, nulls if column.nulls is None else nulls | column.nulls)


def _plain(value: Any) -> Any:
    """Return a column's values if they need no conversion at all, or else None."""
    if type(value) is np.ndarray:
        if not value.dtype.hasobject:
            return value
        if hasattr(value.dtype, "na_object"):
            return None
        return value if _STRING_TYPES.issuperset(map(type, value.flat)) else None
    if type(value) is list and value and type(value[0]) in (float, str, bytes):
        kinds = set(map(type, value))
        if kinds <= _STRING_TYPES:
            return np.array(value, object)
        return np.array(value) if len(kinds) == 1 else None
    kind = kind_of(type(value))
    if kind == "pandas on arrow":
        return plain_values(value.__arrow_array__())
    if kind == "pandas":
        return _plain(value.values)
    if kind == "arrow" or (kind == "polars" and type(value.dtype).__name__ != "Object"):
        has_interface = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
        return plain_values(value) if has_interface else None
    return None


def column_values(value: Any) -> Any:
    """Return a column as an array or as `StringViews`, and any other value as it is.

    A table is a matrix of its columns.
    """
    kind = kind_of(type(value))
    if kind in _TABLES:
        return _matrix(Table(value), lambda item: Dense(column_values(item))).values
    return value if kind in (None, "arrow scalar") else _regular_values(read(value))


def without_nulls(value: Any) -> Any:
    """Return a value as scalars, lists and plain NumPy arrays. Raise if it holds a null.

    NumPy would turn the nulls of other packages into NaN or text, and would drop a mask.
    """
    if is_plain(value):
        return value
    rows = _unwrapped(value)
    if not _holds_null(rows):
        return rows
    if not isinstance(rows, list) and not getattr(rows, "ndim", 0):
        raise InvalidArgumentError(f"the value is null; {nested.NULL_ADVICE}")
    first = next(i for i in range(len(rows)) if _holds_null(rows[i : i + 1]))
    is_masked = isinstance(value[first] if type(value) is list else value, np.ma.MaskedArray)
    nested.refuse([first], f"{nested.IS_NULL} (a masked element)" if is_masked else nested.IS_NULL)


def _holds_null(item: Any) -> bool:
    """Tell whether something that `_unwrapped` gave is null, or has a null at any depth."""
    if is_plain(item):
        return False
    if isinstance(item, np.ndarray):
        if object_columns.nulls_of(item) is not None:
            return True
        return item.dtype == object and any(map(_holds_null, item.flat))
    return item is None or (isinstance(item, list) and any(map(_holds_null, item)))


def _unwrapped(item: Any, nan_is_null: bool = False, depth: int = 0) -> Any:
    """Turn every container into a list or a NumPy array, whose nulls are None or masked."""
    if item is None or is_plain(item, depth):
        return item
    if object_columns.is_null(item):
        return None
    kind = kind_of(type(item))
    if kind == "arrow scalar":
        return _unwrapped(arrow_columns.scalar_value(item), nan_is_null, depth + 1)
    if kind is not None:
        return _as_rows(read(item, nan_is_null=nan_is_null))
    if isinstance(item, Sequence) and not isinstance(item, PythonArray):
        return [_unwrapped(part, nan_is_null, depth + 1) for part in item]
    if not hasattr(item, "__array__") or isinstance(item, np.generic):
        return item
    array = np.asanyarray(item)
    nulls, values = object_columns.nulls_of(array), np.asarray(array)
    if values.dtype == object or hasattr(values.dtype, "na_object"):
        parts = (_unwrapped(part, nan_is_null, depth + 1) for part in values.flat)
        values = np.fromiter(parts, object, values.size).reshape(values.shape)
    return values if nulls is None else np.ma.masked_array(values, nulls)


def _as_rows(column: Column) -> Any:
    """Return a column as an array, which is masked if it has nulls, or else as a list of rows."""
    if isinstance(column, Dense):
        values, nulls = np.asarray(column.values), column.nulls
        return values if nulls is None or not nulls.any() else np.ma.masked_array(values, nulls)
    items = _as_rows(column.items)
    rows = [items[start:stop] for start, stop in pairwise(column.splits.tolist())]
    if column.nulls is None:
        return rows
    return [None if is_null else row for row, is_null in zip(rows, column.nulls, strict=True)]


def join_rows(array: Array) -> Array:
    """Turn an object array of equal rows into a regular one. Leave any other array alone.

    The array must have passed through `without_nulls`.
    """
    if array.dtype != object or array.ndim != 1 or not array.size:
        return array
    if isinstance(array[0], np.ndarray | list | tuple):
        return _regular_values(object_columns.read_array(array))  # type: ignore[no-any-return]
    return array


def was_gathered(source: object, array: Array) -> bool:
    """Tell whether `array`, which was read from `source`, is a copy of its rows or chunks."""
    if not is_column(source) and getattr(source, "dtype", None) != np.dtype(object):
        return False
    if array is source or not array.size:
        return False
    return not np.may_share_memory(array, read(source).leaves.values)


def _regular_values(column: Column) -> Any:
    """Return a column as one regular array. Raise if it has nulls or is ragged."""
    if (nulls := column.null_rows()) is not None:
        nested.refuse(np.flatnonzero(nulls), nested.IS_NULL)
    return nested.regular(column).values


def _read_extension_array(array: Any, report: Report) -> Column:
    """Read one of pandas's own arrays."""
    nulls = np.asarray(array.isna())
    if hasattr(array, "categories"):
        categories = read(array.categories)
        return nested.take_or_null(categories, array.codes.astype(np.int64), nulls)
    if hasattr(array, "sp_values"):
        stored, places = sparse_parts(array)
        return nested.take_or_null(read(stored), places, nulls)
    plain = getattr(array.dtype, "numpy_dtype", None)
    if plain is not None and plain.kind in "biuf" and nulls.any():
        return Dense(array.to_numpy(plain, na_value=plain.type(0)), nulls)
    return nested.with_nulls(read(array.to_numpy(plain), report), nulls)


def sparse_parts(array: Any) -> tuple[Array, Array]:
    """Return the values of a sparse pandas array, and each row's place in them, or -1 for a null.

    pandas itself makes floats of sparse integers that have nulls.
    """
    stored, fill = array.sp_values, array.fill_value
    fill_is_null = object_columns.is_null(fill) or fill != fill
    places = np.full(len(array), -1 if fill_is_null else len(stored))
    places[array.sp_index.to_int_index().indices] = np.arange(len(stored))
    return (stored if fill_is_null else np.append(stored, np.array(fill, stored.dtype))), places


def _matrix(table: Table, read_column: Callable[[Any], Dense]) -> Dense:
    """Stack a table's columns along the second axis."""
    columns = []
    for position, name in enumerate(table.names):
        try:
            columns.append(read_column(table[position]))
        except InvalidArgumentError as error:
            raise _in_context(error, f"column {name!r}") from None
    if not columns:
        raise InvalidArgumentError("the table has no columns")
    return nested.stack(columns)
