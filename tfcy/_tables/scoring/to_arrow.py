"""Converts a caller's column to an Arrow array with the same values. This needs pyarrow.

Wherever a column has a dtype, that alone decides the Arrow type, so that the batches of a table
share one schema.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfcy._tables.columns import object_columns
from tfcy._tables.columns.containers import is_table, kind_of, sparse_parts
from tfcy._tables.columns.nested import Array
from tfcy._tables.columns.plain import MAX_DEPTH
from tfcy._values.convert import as_array, plain_numbers
from tfcy.errors import InvalidArgumentError

MAX_SMALL_OFFSET = 2**31 - 1
_DIGITS_128, _DIGITS_256 = 38, 76  # The most that Arrow's decimals of these widths hold.


def convert(column: Any) -> Any:
    """Return a column as one Arrow array, or a single value as an array of one.

    Raise if Arrow cannot hold the values as they are.
    """
    import pyarrow as pa

    try:
        return _convert(column)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InvalidArgumentError(f"its values have no one type in Arrow: {error}") from None


def is_single_value(value: Any) -> bool:
    """Tell whether `value` has no rows."""
    if isinstance(value, str | bytes | Mapping) or kind_of(type(value)) == "arrow scalar":
        return True
    return getattr(value, "ndim", 1) == 0 or not hasattr(value, "__len__")


def _convert(column: Any) -> Any:
    import pyarrow as pa

    kind = kind_of(type(column))
    if is_table(column):
        raise InvalidArgumentError("it is a table, and not a column")
    if kind == "arrow":
        return _in_one_chunk(column) if isinstance(column, pa.ChunkedArray) else column
    if kind == "pandas on arrow":
        return _in_one_chunk(column.__arrow_array__())
    if kind == "polars":
        return _from_polars(column)
    if kind == "pandas" and isinstance(column.dtype, np.dtype):
        return _from_numpy(column.to_numpy(), nan_is_null=True)
    if kind == "pandas":
        return _convert(column.array)
    if kind == "pandas array":
        return _from_extension_array(column)
    if isinstance(column, np.ndarray | np.generic):
        return _from_numpy(np.atleast_1d(column))
    if kind is None and (hasattr(column, "__array__") or hasattr(column, "__dlpack__")):
        return _from_numpy(np.atleast_1d(as_array(column, None)))
    return _from_objects([column] if is_single_value(column) else column)


def _in_one_chunk(chunked: Any) -> Any:
    import pyarrow as pa

    chunks = [chunk for chunk in chunked.chunks if len(chunk)] or [pa.nulls(0, chunked.type)]
    if len(chunks) == 1:
        return chunks[0]
    if pa.types.is_dictionary(chunked.type) and any(c.dictionary.null_count for c in chunks):
        # pyarrow cannot join dictionaries that hold a null.
        values = pa.concat_arrays([chunk.dictionary_decode() for chunk in chunks])
        return values.dictionary_encode().cast(chunked.type)
    return pa.concat_arrays(chunks)


def _from_polars(series: Any) -> Any:
    import pyarrow as pa

    name = type(series.dtype).__name__
    if name == "Object":  # Polars would export their addresses.
        return _from_objects(series.to_list(), if_all_null=pa.string())
    if name in ("Int128", "UInt128"):  # Arrow has no such integers.
        return pa.array(series.to_list(), pa.decimal256(_DIGITS_256))
    return series.to_arrow()


def _from_extension_array(array: Any) -> Any:
    """Convert one of pandas's own arrays."""
    import pyarrow as pa

    if hasattr(array, "categories"):
        codes = pa.array(array.codes, mask=array.codes < 0)
        categories = _convert(array.categories)
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=array.ordered)
    if hasattr(array, "sp_values"):
        stored, places = sparse_parts(array)
        return _from_numpy(stored, nan_is_null=True).take(pa.array(places, mask=places < 0))
    if type(array).__name__ == "NumpyExtensionArray":
        return _from_numpy(array.to_numpy(), nan_is_null=True)
    return _convert(pa.array(array))


def _from_numpy(array: Array, nan_is_null: bool = False) -> Any:
    """Convert an array, with a level of lists for each further dimension."""
    import pyarrow as pa

    nulls, values = object_columns.nulls_of(array), np.asarray(array).ravel()
    mask = None if nulls is None else nulls.ravel()
    kind = values.dtype.kind
    if kind == "O":
        items = values if mask is None else np.where(mask, None, values)  # type: ignore[call-overload]
        flat = _from_objects(items.tolist(), nan_is_null, if_all_null=pa.string())
    elif kind in "SUT":  # pyarrow would end each of NumPy's strings at its first NUL.
        flat = pa.array(values.astype(object), pa.binary() if kind == "S" else pa.string(), mask)
    else:
        native = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
        flat = pa.array(plain_numbers(native), mask=mask, from_pandas=nan_is_null)
    flat = _convert(flat)
    for axis in reversed(range(1, array.ndim)):
        splits = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        lists = pa.LargeListArray if splits[-1] > MAX_SMALL_OFFSET else pa.ListArray
        flat = lists.from_arrays(splits, flat)
    return flat


def _from_objects(column: Iterable[Any], nan_is_null: bool = False, if_all_null: Any = None) -> Any:
    """Convert Python objects, whose values must decide the type."""
    import pyarrow as pa

    items = list(column)
    kinds = set(map(type, items)) - {type(None)}
    if not kinds <= {str, bytes, int, bool}:
        items = [_for_pyarrow(item) for item in items]
        # Among lists or strings, pandas writes a NaN for what is missing.
        if nan_is_null or any(isinstance(item, str | bytes | list | np.ndarray) for item in items):
            items = [None if isinstance(item, float) and item != item else item for item in items]
        kinds = set(map(type, items)) - {type(None)}
    if not kinds:
        return pa.nulls(len(items), if_all_null)
    try:
        array = _convert(pa.array(items))
    except OverflowError:
        if kinds != {int}:
            raise
        largest = max(abs(item) for item in items if item is not None)
        is_wide = largest >= 10**_DIGITS_128
        return pa.array(
            items, pa.decimal256(_DIGITS_256) if is_wide else pa.decimal128(_DIGITS_128)
        )
    if pa.types.is_decimal128(array.type):  # The precision would be that of the largest value.
        return array.cast(pa.decimal128(_DIGITS_128, array.type.scale))
    if pa.types.is_timestamp(array.type) and any(getattr(x, "nanosecond", 0) for x in items):
        array = pa.array(items, pa.timestamp("ns", array.type.tz))
    if pa.types.is_temporal(array.type) or len(kinds) > 1:
        _check_unchanged(items, array)
    return array


def _for_pyarrow(item: Any, depth: int = 0) -> Any:
    """Return a value with None for each null, and without containers that pyarrow misreads."""
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"its lists are nested deeper than {MAX_DEPTH}")
    if type(item) in (float, int, str):
        return item
    if object_columns.is_null(item):
        return None
    if type(item) is np.ndarray and item.ndim == 1 and item.dtype.kind in "biufmM":
        return item
    if isinstance(item, np.ndarray) and item.ndim == 1 and item.dtype.kind in "biuf":
        return [None if x is np.ma.masked else x for x in item]
    if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 1):
        return [_for_pyarrow(part, depth + 1) for part in item]
    if isinstance(item, Mapping) and kind_of(type(item)) is None:
        return {key: _for_pyarrow(part, depth + 1) for key, part in item.items()}
    if isinstance(item, np.generic) or not hasattr(item, "__array__"):
        return item
    if isinstance(item, np.ndarray) and item.dtype == object:
        return _for_pyarrow(item.tolist(), depth + 1)
    rows = _convert(item).to_pylist()
    return rows[0] if is_single_value(item) else rows


def _check_unchanged(items: list[Any], array: Any) -> None:
    """Refuse a mix to which pyarrow gave one type by changing values, such as dates and times."""
    for item, converted in zip(items, array.to_pylist(), strict=True):
        is_comparable = not isinstance(item, list | dict | np.ndarray) and not kind_of(type(item))
        if is_comparable and item == item and item != converted:
            raise InvalidArgumentError(
                f"its values have no one type in Arrow: {item!r} would become {converted!r}"
            )
