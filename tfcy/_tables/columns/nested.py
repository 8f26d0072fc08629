"""A column in memory, whichever package it came from. Its rows may be null, and may be lists."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tfcy._core import memory
from tfcy._core.string_views import StringViews, concatenate_views
from tfcy._platform import stats
from tfcy.errors import InvalidArgumentError

Array = np.ndarray[Any, Any]
Rows = Array | slice
# A callback for bad rows. It gets their indices, and what is wrong as the words after "row 3".
Report = Callable[[Array, str], None]

IS_NULL = "is null or holds a null"
NULL_ADVICE = (
    'a Predictor can replace nulls with `fill`, or go on with `on_error="null"` '
    "(--fill and --on-error in `tfcy run`)"
)


def refuse(rows: Array | Sequence[int], problem: str) -> NoReturn:
    """Raise for the first bad row. This is the default `Report`."""
    advice = f"; {NULL_ADVICE}" if problem.startswith(IS_NULL) else ""
    raise InvalidArgumentError(f"row {rows[0]} {problem}{advice}")


class Dense:
    """Rows of one shape. `values` is an array or `StringViews`, and `nulls` has its shape."""

    __slots__ = ("nulls", "values")

    def __init__(self, values: Any, nulls: Array | None = None) -> None:
        self.values, self.nulls = values, nulls

    def __len__(self) -> int:
        return len(self.values)

    @property
    def row_shape(self) -> tuple[int | None, ...]:
        return self.values.shape[1:]  # type: ignore[no-any-return]

    @property
    def leaves(self) -> Dense:
        return self

    def with_leaves(self, leaves: Dense) -> Column:
        return leaves

    def take(self, rows: Rows) -> Dense:
        return Dense(self.values[rows], None if self.nulls is None else self.nulls[rows])

    def reshape(self, shape: Sequence[int]) -> Dense:
        nulls = None if self.nulls is None else self.nulls.reshape(shape)
        return Dense(self.values.reshape(shape), nulls)

    def null_rows(self) -> Array | None:
        """Tell for each row whether it is null or holds a null. None: no row does."""
        if self.nulls is None or not self.nulls.any():
            return None
        return np.asarray(self.nulls.reshape(len(self), -1).any(1))


class Lists:
    """Rows of any length: row `i` is `items[splits[i]:splits[i + 1]]`. Every item is in a row."""

    __slots__ = ("items", "nulls", "splits")

    def __init__(self, items: Column, splits: Array, nulls: Array | None = None) -> None:
        self.items, self.splits, self.nulls = items, splits, nulls

    def __len__(self) -> int:
        return len(self.splits) - 1

    @property
    def row_shape(self) -> tuple[int | None, ...]:
        return None, *self.items.row_shape

    @property
    def leaves(self) -> Dense:
        """The innermost values, which are not lists."""
        return self.items.leaves

    @property
    def lengths(self) -> Array:
        return np.diff(self.splits)

    def with_leaves(self, leaves: Dense) -> Column:
        """Return the same lists around other innermost values."""
        return Lists(self.items.with_leaves(leaves), self.splits, self.nulls)

    def rows_of(self, items: Array) -> Array:
        """Return the row in which each of these items stands."""
        return np.searchsorted(self.splits, items, "right") - 1

    def take(self, rows: Rows) -> Lists:
        nulls = None if self.nulls is None else self.nulls[rows]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            splits = self.splits[start : stop + 1]
            return Lists(self.items.take(slice(splits[0], splits[-1])), splits - splits[0], nulls)
        starts = self.splits[rows]
        return gather_lists(self.items, starts, self.splits[rows + 1] - starts, nulls)

    def null_rows(self) -> Array | None:
        inner = self.items.null_rows()
        if inner is None:
            return self.nulls if self.nulls is not None and self.nulls.any() else None
        rows = np.zeros(len(self), bool) if self.nulls is None else self.nulls.copy()
        rows[self.rows_of(np.flatnonzero(inner))] = True
        return rows


Column = Dense | Lists


def splits_for(lengths: Any) -> Array:
    """Return the `splits` of lists with these lengths."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def gather_lists(items: Column, starts: Array, lengths: Array, nulls: Array | None) -> Lists:
    """Make lists from ranges of `items`, which may be in any order."""
    splits = splits_for(lengths)
    chosen = np.arange(splits[-1]) + np.repeat(starts - splits[:-1], lengths)
    return Lists(items.take(chosen), splits, nulls)


def as_lists(column: Column) -> Lists:
    """Describe the first dimension of each row as a list."""
    if isinstance(column, Lists):
        return column
    rows, length, *rest = column.values.shape
    return Lists(column.reshape((rows * length, *rest)), np.arange(rows + 1) * length)


def with_nulls(column: Column, nulls: Array | None) -> Column:
    """Mark whole rows as null, as well as what is null already."""
    if nulls is None or not nulls.any():
        return column
    if isinstance(column, Dense) and not column.values.size:
        column = as_lists(column)
    if isinstance(column, Dense):
        shape = column.values.shape
        nulls = np.broadcast_to(nulls.reshape(-1, *[1] * (len(shape) - 1)), shape)
    if column.nulls is not None:
        nulls = nulls | column.nulls
    if isinstance(column, Dense):
        return Dense(column.values, nulls)
    return Lists(column.items, column.splits, nulls)


def take_or_null(column: Column, rows: Array, nulls: Array | None) -> Column:
    """Take rows like `take`, but give a null wherever `nulls` is set, ignoring that index."""
    if nulls is None:
        return column.take(rows)
    if isinstance(column, Lists):
        valid_rows = np.where(nulls, 0, rows)
        starts = column.splits[valid_rows]
        lengths = column.splits[np.where(nulls, 0, rows + 1)] - starts
        if column.nulls is not None:
            nulls = nulls | column.nulls[valid_rows]
        return with_nulls(gather_lists(column.items, starts, lengths, None), nulls)
    if not len(column):
        return with_nulls(Dense(blank((len(rows), *column.values.shape[1:]), column)), nulls)
    return with_nulls(column.take(np.where(nulls, 0, rows)), nulls)


def blank(shape: Sequence[int], like: Any) -> Array:
    """Return zeros or empty strings, for a dtype or for the dtype of a `Dense`."""
    dtype = like.values.dtype if isinstance(like, Dense) else like
    return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)


def concatenate(columns: Sequence[Column]) -> Column:
    """Join the rows of columns whose rows have the same rank."""
    columns = [column for column in columns if len(column)] or columns[:1]
    if len(columns) == 1:
        return columns[0]
    shapes = {column.row_shape for column in columns}
    if len(set(map(len, shapes))) > 1:
        raise InvalidArgumentError("its rows are nested to different depths")
    dense = [column for column in columns if isinstance(column, Dense)]
    if len(shapes) == 1 and len(dense) == len(columns):
        return _join(dense, 0)
    lists = list(map(as_lists, columns))
    return Lists(
        concatenate([column.items for column in lists]),
        splits_for(np.concatenate([column.lengths for column in lists])),
        _join_nulls(lists, [len(column) for column in lists], 0),
    )


def stack(columns: Sequence[Dense]) -> Dense:
    """Make each column one position along the second axis."""
    return _join([c.reshape((len(c), 1, *c.values.shape[1:])) for c in columns], 1)


def _join(parts: Sequence[Dense], axis: int) -> Dense:
    """Concatenate along an axis. A part that has only nulls has no say in the dtype."""
    values = [part.values for part in parts]
    nulls = _join_nulls(parts, [array.shape for array in values], axis)
    if nulls is not None:
        is_void = [part.nulls is not None and bool(part.nulls.all()) for part in parts]
        like = parts[int(np.argmin(is_void))]
        values = [
            blank(array.shape, like) if void else array
            for array, void in zip(values, is_void, strict=True)
        ]
    return Dense(_join_values(values, axis), nulls)


def _join_nulls(parts: Sequence[Column], shapes: Sequence[Any], axis: int) -> Array | None:
    """Concatenate the parts' masks of nulls, which have these shapes. None: no part has one."""
    if all(part.nulls is None for part in parts):
        return None
    masks = [
        np.zeros(shape, bool) if part.nulls is None else part.nulls
        for part, shape in zip(parts, shapes, strict=True)
    ]
    return np.concatenate(masks, axis)


def _join_values(parts: Sequence[Any], axis: int) -> Any:
    """Concatenate into aligned memory, so that TensorFlow needs no second copy."""
    if len(parts) == 1:
        return parts[0]
    has_views = any(isinstance(part, StringViews) for part in parts)
    has_strings = has_views or any(part.dtype.kind in "SUT" for part in parts)
    if has_strings and any(part.dtype.kind not in "OSUT" for part in parts):
        raise InvalidArgumentError("it mixes strings with other values")
    previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
    try:
        joined = concatenate_views(parts, axis) if has_views else np.concatenate(parts, axis)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"its parts do not form one array: {error}") from None
    finally:
        memory.set_numpy_handler(previous)
    stats.add_copy(0 if joined.dtype == object else joined.nbytes)
    return joined


def row_shapes(column: Column, report: Report = refuse) -> Array:
    """Return a matrix with each row's shape. A row whose own lists differ is reported."""
    if isinstance(column, Dense):
        shape = np.array(column.values.shape[1:], np.int64)
        return np.broadcast_to(shape, (len(column), len(shape)))
    lengths, items = column.lengths, column.items
    if isinstance(items, Dense) or not len(items):
        inner = np.array([size or 0 for size in items.row_shape], np.int64)
        return np.column_stack([lengths, np.broadcast_to(inner, (len(column), len(inner)))])
    inner = row_shapes(items, lambda bad, problem: report(column.rows_of(bad), problem))
    firsts = inner[np.minimum(column.splits[:-1], len(inner) - 1)]
    differs = (inner != np.repeat(firsts, lengths, 0)).any(1)
    if differs.any():
        report(column.rows_of(np.flatnonzero(differs)), "is ragged within itself")
    # An empty list says nothing of its items, so it takes the sizes that all items share.
    firsts[lengths == 0] = np.where((inner == inner[0]).all(0), inner[0], 0)
    return np.column_stack([lengths, firsts])


def regular(column: Column) -> Dense:
    """Return a column as a `Dense`, without a copy. Raise if its rows differ in shape."""
    if isinstance(column, Dense):
        return column
    shapes = row_shapes(column)
    differs = (shapes != shapes[:1]).any(1)
    if differs.any():
        row = differs.argmax()
        raise InvalidArgumentError(
            f"the rows are ragged: row {row} has the shape {tuple(shapes[row].tolist())}, but "
            f"row 0 has {tuple(shapes[0].tolist())}"
        )
    shape = shapes[0].tolist() if len(shapes) else [size or 0 for size in column.row_shape]
    return column.leaves.reshape((len(column), *shape))


def regular_with_nulls(column: Column) -> Dense:
    """Do as `regular`, but give each row with a null list the shape of the others, as nulls."""
    nulls = column.null_rows()
    if isinstance(column, Dense) or nulls is None or nulls.all():
        return regular(column)
    shapes = row_shapes(column, lambda *_: None)
    model = nulls.argmin()
    lacks_lists = nulls & (shapes != shapes[model]).any(1)
    dense = regular(column.take(np.where(lacks_lists, model, np.arange(len(column)))))
    return with_nulls(dense, lacks_lists).leaves if dense.values.size else dense


def coordinates(column: Column) -> Array:
    """Return the position of each value in the whole, as a sparse tensor lists them."""
    positions = np.arange(len(column))[:, None]
    while column.row_shape:
        lists = as_lists(column)
        lengths, column = lists.lengths, lists.items
        within = np.arange(len(column)) - np.repeat(lists.splits[:-1], lengths)
        positions = np.column_stack([np.repeat(positions, lengths, 0), within])
    return positions


def rows_of_leaves(column: Column, positions: Array) -> Array:
    """Return the row in which each of these entries of `column.leaves` stands."""
    if isinstance(column, Dense):
        return positions
    return column.rows_of(rows_of_leaves(column.items, positions))


def longest(column: Column) -> list[int]:
    """Return the least shape into which each row fits."""
    if isinstance(column, Dense):
        return list(column.values.shape[1:])
    return [int(column.lengths.max(initial=0)), *longest(column.items)]


def size_in_bytes(column: Column) -> int:
    """Return the size of the column's values. For strings, that is their total length."""
    values = column.leaves.values
    if isinstance(values, np.ndarray) and values.dtype == object:
        return sum(len(item) for item in values.flat if isinstance(item, str | bytes))
    return int(values.nbytes)


def row_size(shape: Sequence[int | None]) -> int | None:
    """Return the number of values in a row of this shape, if that is known."""
    return None if None in shape else math.prod(size or 0 for size in shape)
