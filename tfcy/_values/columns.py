"""Columns as pipelines hold them: in Arrow, pandas, Polars and object arrays.

None of those packages is imported: a value of theirs brings the methods to read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._platform import stats
from tfcy._values import memory
from tfcy.errors import InvalidArgumentError, _in_context

Array = np.ndarray[Any, Any]

_KINDS = {
    ("pyarrow", "Array"): "arrow",
    ("pyarrow", "ChunkedArray"): "arrow chunks",
    ("pyarrow", "_Tabular"): "table",
    ("pandas", "Series"): "pandas",
    ("pandas", "Index"): "pandas",
    ("pandas", "ExtensionArray"): "pandas",
    ("pandas", "DataFrame"): "table",
    ("polars", "Series"): "polars",
    ("polars", "DataFrame"): "table",
}
_ROW_TYPES = (np.ndarray, list, tuple)


@lru_cache(maxsize=256)
def _kind(cls: type) -> str | None:
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_KINDS[key] for key in keys if key in _KINDS), None)


def column_names(value: Any) -> list[Any] | None:
    """List the columns of a table, or return None if `value` is not one."""
    if _kind(type(value)) != "table":  # type: ignore[arg-type]
        return None
    return list(value.column_names if hasattr(type(value), "column_names") else value.columns)


def select_columns(value: Any, names: Iterable[str]) -> dict[str, Any]:
    present = column_names(value) or ()
    return {name: value[name] for name in names if name in present}


def was_gathered(source: object, array: Array) -> bool:
    """Tell whether `array`, which was read from `source`, is a copy of its rows or chunks."""
    is_column = _kind(type(source)) or getattr(source, "dtype", None) == np.dtype(object)  # type: ignore[arg-type]
    return bool(is_column) and array is not source and array.flags.owndata


def as_array(value: Any) -> Array | None:
    """Return None if `value` is no column or table. A table is a matrix of its columns."""
    kind = _kind(type(value))  # type: ignore[arg-type]
    return _READERS[kind](value) if kind else None


def join_rows(array: Array) -> Array:
    """Turn an object array of equal rows into a regular one. Leave any other array alone."""
    if array.dtype != object or array.ndim != 1 or not array.size:
        return array
    items = array.tolist()
    if type(None) in map(type, items):
        raise _null([item is None for item in items].index(True))
    if not isinstance(items[0], _ROW_TYPES):
        return array
    rows = [_read_row(row, i) for i, row in enumerate(array)]
    for i, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise _ragged(i, row.shape, rows[0].shape)
    return _concatenate([row[None] for row in rows])


def join_results(results: Sequence[dict[str, Any]], rows: int) -> dict[str, Array]:
    """Join the results of several runs of a model that takes a fixed number of rows."""
    for key in results[0]:
        shapes = {getattr(result[key], "shape", ()) for result in results}
        if len(shapes) > 1 or shapes.pop()[:1] != (rows,):
            raise InvalidArgumentError(
                f"output {key!r} does not have an equal row for each row of the input"
            )
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def _read_row(row: object, index: int) -> Array:
    if not isinstance(row, _ROW_TYPES):
        if isinstance(row, float) and math.isnan(row):
            raise _null(index)
        raise InvalidArgumentError(f"row {index} is a {type(row).__name__}, not an array")
    try:
        array = dtypes._read_array(row)
    except ValueError:
        raise InvalidArgumentError(f"row {index} is ragged within itself") from None
    if array.dtype.kind in "SU":  # which drop trailing NULs, and turn numbers into text
        return np.asarray(row, object)
    if array.dtype == object and any(item is None for item in array.flat):
        raise _null(index)
    try:
        return join_rows(array)
    except InvalidArgumentError as error:
        raise _in_context(error, f"in row {index}") from None


def _null(row: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"row {row} is null or holds a null; fill or drop it first")


def _ragged(row: int, shape: object, usual: object, usual_row: int = 0) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the rows are ragged: row {row} has {shape}, but row {usual_row} has {usual}"
    )


def _concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    """Join into aligned memory, so that this is the only copy."""
    if len(parts) == 1:
        return parts[0]
    if len({part.dtype == np.bool_ for part in parts}) > 1:
        raise InvalidArgumentError("it mixes bools with other values")
    previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
    try:
        joined = np.concatenate(parts, axis)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"its parts do not form one array: {error}") from None
    finally:
        memory.set_numpy_handler(previous)
    stats.add_copy(0 if joined.dtype == object else joined.nbytes)
    return joined


def _refuse_nulls(mask: Any, shape: Sequence[int], first_row: int = 0) -> None:
    """`mask` covers the elements of an array of this shape."""
    if mask.any():
        raise _null(first_row + int(mask.argmax()) // math.prod(shape[1:]))


def _common_length(lengths: Array, shape: Sequence[int], first_row: int = 0) -> int:
    differs = lengths != lengths[:1]
    if differs.any():
        at = int(differs.argmax())
        row = first_row + at // math.prod(shape[1:])
        raise _ragged(row, f"{lengths[at]} elements", lengths[0], first_row)
    return int(lengths[0]) if lengths.size else 0


def _from_arrow(column: Any, first_row: int = 0) -> Array:
    if hasattr(column, "storage"):
        rows = _from_arrow(column.storage, first_row)
        # Arrow's tensor type, and Ray's, keep the shape of a row beside its flat elements.
        stored = getattr(column.type, "shape", None)
        if stored is None or None in stored:
            return rows
        order = getattr(column.type, "permutation", None) or range(len(stored))
        return rows.reshape(len(rows), *stored).transpose(0, *(axis + 1 for axis in order))
    shape = [len(column)]
    while True:
        if hasattr(column, "dictionary_decode"):
            column = column.dictionary_decode()
        if column.null_count:
            _refuse_nulls(column.is_null().to_numpy(zero_copy_only=False), shape, first_row)
        if not hasattr(column.type, "value_field"):
            return column.to_numpy(zero_copy_only=False).reshape(shape)  # type: ignore[no-any-return]
        size = getattr(column.type, "list_size", None)
        if size is None:
            size = _common_length(column.value_lengths().to_numpy(), shape, first_row)
        shape.append(size)
        column = column.flatten()


def _from_arrow_chunks(column: Any) -> Array:
    parts: list[Array] = []
    first_row = 0
    for chunk in filter(len, column.chunks):
        parts.append(_from_arrow(chunk, first_row))
        if parts[-1].shape[1:] != parts[0].shape[1:]:
            raise _ragged(first_row, parts[-1].shape[1:], parts[0].shape[1:])
        first_row += len(chunk)
    return _concatenate(parts) if parts else _from_arrow(column.combine_chunks())


def _from_pandas(column: Any) -> Array:
    """In a column of NumPy floats, NaN is a value and not a null."""
    dtype = column.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow_chunks(getattr(column, "array", column).__arrow_array__())
    if not isinstance(dtype, np.dtype) or dtype.kind == "O":
        _refuse_nulls(np.asarray(column.isna()), [len(column)])
    return join_rows(column.to_numpy(getattr(dtype, "numpy_dtype", None)))


def _from_polars(column: Any) -> Array:
    shape = [len(column)]
    while True:
        if column.null_count():
            _refuse_nulls(column.is_null().to_numpy(), shape)
        kind = type(column.dtype).__name__
        if kind == "List":
            shape.append(_common_length(column.list.len().to_numpy(), shape))
        elif kind == "Array":
            shape.append(column.dtype.size)
        else:
            return join_rows(column.to_numpy()).reshape(*shape, *[-1] * (kind == "Struct"))
        # Polars turns each empty list into a null.
        column = column.explode() if math.prod(shape) else column.explode().clear()


def _from_table(table: Any) -> Array:
    columns = []
    for name in column_names(table) or ():
        try:
            column = as_array(table[name])
        except InvalidArgumentError as error:
            raise _in_context(error, f"column {name!r}") from None
        columns.append(np.expand_dims(column, 1))  # type: ignore[arg-type]
    return _concatenate(columns, 1)


_READERS: dict[str, Any] = {
    "arrow": _from_arrow,
    "arrow chunks": _from_arrow_chunks,
    "pandas": _from_pandas,
    "polars": _from_polars,
    "table": _from_table,
}
