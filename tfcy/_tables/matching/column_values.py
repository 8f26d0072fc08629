"""Turns the columns that `ColumnRule` has chosen into an input's value: nulls, casts and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcy._messages import format_shape
from tfcy._tables.columns import containers, nested
from tfcy._tables.columns.containers import Table
from tfcy._tables.columns.nested import Array, Column, Dense, Lists, Report
from tfcy._tensor import Tensor
from tfcy._values.composite import RaggedSpec, RaggedValue, SparseSpec, SparseValue
from tfcy._values.convert import check_cast
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec, compatible

Reporter = Callable[[str], Report]
"""A function that returns the `Report` for a subject such as "column 'price'"."""
Convert = Callable[[int, Report], Column]
"""A function that reads the column at a position, in place of the usual reader."""

# For each kind of NumPy dtype, the kinds that can be cast to it.
_CASTS = {"b": "b", "i": "iu", "u": "iu", "f": "fiu", "O": "O"}


def as_objects(values: Any) -> Array:
    return np.asarray(values, object)


def read_plain(table: Table, source: Source) -> Any:
    """Return a column that fits its input as it is, or else None. This is the usual case."""
    values = table.plain(source.positions[0]) if source.plain_kinds else None
    if values is None or values.dtype.kind not in source.plain_kinds:
        return None
    shape = values.shape
    if len(shape) == 1 and source.row_shape == (1,):
        return values[:, None]
    return values if shape and shape[1:] == source.row_shape else None


class Source:
    """The columns that feed one input. Those of a matrix stand side by side."""

    __slots__ = ("is_matrix", "key", "plain_kinds", "positions", "row_shape", "spec")

    def __init__(
        self, key: str, spec: TensorSpec, positions: tuple[int, ...], is_matrix: bool = False
    ) -> None:
        self.key, self.spec, self.positions, self.is_matrix = key, spec, positions, is_matrix
        self.row_shape = (spec.shape or ())[1:]
        self.plain_kinds = "" if is_matrix else plain_kinds(spec)


def plain_kinds(spec: TensorSpec) -> str:
    """Return the kinds of dtype that an input takes without the checks of `read`."""
    return _CASTS.get(spec.dtype.kind, "") if type(spec) is TensorSpec and spec.shape else ""


def read(
    table: Table,
    source: Source,
    filler: Column | None = None,
    reporter: Reporter = lambda _: nested.refuse,
    convert: Convert | None = None,
) -> Column:
    """Read the rows for an input. Those that stay null after `filler` are reported."""
    parts = []
    nan_is_null = filler is not None or source.spec.dtype.kind in "biuO"
    for position in source.positions:
        subject = f"column {table.names[position]!r}"
        holder = table[position]
        report = reporter(subject)
        try:
            column = (
                containers.read(holder, report, nan_is_null)
                if convert is None
                else convert(position, report)
            )
            is_pandas = containers.kind_of(type(holder)) == "pandas"
            if filler is not None or (is_pandas and column.null_rows() is not None):
                column = _with_whole_floats_as_integers(column, source.spec.dtype)
            column = _with_dtype(column, source)
            _check_dtype(column, source.spec.dtype)
            if filler is not None:
                column = _filled(column, filler, None if source.is_matrix else source.spec.shape)
            if (nulls := column.null_rows()) is not None:
                report(np.flatnonzero(nulls), nested.IS_NULL)
            parts.append(nested.regular_with_nulls(column) if source.is_matrix else column)
        except InvalidArgumentError as error:
            raise _in_context(error, subject) from None
    return nested.stack([part.leaves for part in parts]) if source.is_matrix else parts[0]


def as_filler(value: Any, dtype: np.dtype[Any]) -> Column:
    """Return a column of one row, which is a value or a list of them."""
    column = containers.read([value])
    if column.null_rows() is not None:
        raise InvalidArgumentError("it is null itself")
    values = column.leaves.values
    return column.with_leaves(Dense(Tensor(values, dtype).numpy() if values.size else values))


def _with_dtype(column: Column, source: Source) -> Column:
    """Give a column without values its input's dtype, and make numbers of a matrix's bools."""
    leaves, dtype = column.leaves, source.spec.dtype
    values = leaves.values
    if not values.size or (leaves.nulls is not None and leaves.nulls.all()):
        values = nested.blank(values.shape, dtype)
    elif values.dtype == np.bool_ and source.is_matrix and dtype != np.bool_:
        values = values.view(np.int8)
    else:
        return column
    return column.with_leaves(Dense(values, leaves.nulls))


def _check_dtype(column: Column, dtype: np.dtype[Any]) -> None:
    """Refuse a column whose type cannot be cast, so that the error is not put on one row."""
    values = column.leaves.values
    if isinstance(values, np.ndarray) and values.dtype == object:
        return
    is_text = values.dtype.kind in "OSUT"
    if dtype.hasobject and not is_text:
        raise InvalidArgumentError(f"expected dtype string, got {values.dtype}")
    if not dtype.hasobject:
        check_cast(np.empty(0, "S1" if is_text else values.dtype), dtype)


def _with_whole_floats_as_integers(column: Column, dtype: np.dtype[Any]) -> Column:
    """Convert floats to integers for an integer input, if all of them are whole.

    pandas makes floats of integers of which some are missing, and also writes them to files so.
    """
    leaves = column.leaves
    if dtype.kind not in "iu" or leaves.values.dtype.kind != "f":
        return column
    values = leaves.values if leaves.nulls is None else np.where(leaves.nulls, 0, leaves.values)
    is_whole = (abs(values) < np.float64(2**53)).all() and (values == np.rint(values)).all()
    return column.with_leaves(Dense(values.astype(np.int64), leaves.nulls)) if is_whole else column


def _filled(column: Column, filler: Column, shape: Sequence[int | None] | None) -> Column:
    """Replace the nulls in a column.

    A single value replaces each null, and is repeated to make up a null row. A list replaces a
    whole null row.
    """
    if column.null_rows() is None:
        return column
    filler = _with_leaves_like(filler, column)
    if filler.row_shape:
        return _with_filled_rows(column, filler)
    if isinstance(column, Lists):
        column = Lists(_filled(column.items, filler, None), column.splits, column.nulls)
    nulls = column.nulls
    if isinstance(column, Dense):
        assert nulls is not None
        row_shape = shape[1:] if shape else ()
        if not column.row_shape and nulls.all() and nested.row_size(row_shape) != 1:
            sizes = [size or 1 for size in row_shape]
            return filler.take(np.zeros((len(column), *sizes), np.int64))
        flat = nested.concatenate([Dense(column.values.reshape((nulls.size,))), filler])
        return flat.take(np.where(nulls, nulls.size, np.arange(nulls.size).reshape(nulls.shape)))
    if nulls is None or not nulls.any():
        return column
    sizes = [size or 1 for size in column.row_shape]
    if shape and len(shape) == len(sizes) + 1:
        sizes = [wanted or size for wanted, size in zip(shape[1:], sizes, strict=True)]
    elif shape and len(sizes) == 1:
        sizes = [nested.row_size(shape[1:]) or 1]
    return _with_filled_rows(column, filler.take(np.zeros((1, *sizes), np.int64)))


def _with_leaves_like(filler: Column, column: Column) -> Column:
    """Cast a filler so that NumPy does not join it and the column as a third type."""
    values, dtype = filler.leaves.values, column.leaves.values.dtype
    if not values.size:
        values = nested.blank(values.shape, dtype)
    elif {values.dtype.kind, dtype.kind} == {"i", "u"}:
        values = values.astype(object)
    return filler.with_leaves(Dense(values))


def _with_filled_rows(column: Column, filler: Column) -> Column:
    """Replace each row that is wholly null by the one row of `filler`."""
    nulls, rows = column.nulls, len(column)
    if nulls is None:
        return column
    if isinstance(column, Dense):
        nulls = np.asarray(nulls.reshape(rows, -1).all(1))
    if nulls.all():
        return filler.take(np.zeros(rows, np.int64))
    if isinstance(column, Dense) and not column.row_shape:  # Make a list of each scalar.
        column = column.reshape((rows, 1))
    while len(filler.row_shape) < len(column.row_shape) and not len(filler.leaves):
        filler = Lists(nested.as_lists(column).items.take(slice(0, 0)), np.zeros(2, np.int64))
    return nested.concatenate([column, filler]).take(np.where(nulls, rows, np.arange(rows)))


def padded(column: Column, shape: Sequence[int], filler: Column) -> Column:
    """Pad each row to `shape` with the one value of `filler`."""
    values = column.leaves.reshape((column.leaves.values.size,))
    chosen = np.full((len(column), *shape), len(values))
    chosen[tuple(nested.coordinates(column).T)] = np.arange(len(values))
    return nested.concatenate([values, _with_leaves_like(filler, values)]).take(chosen)


def fitted_shape(
    row: tuple[int, ...], wanted: Sequence[int | None] | None
) -> tuple[int, ...] | None:
    """Return the shape in which a row feeds an input with rows of shape `wanted`, if it can.

    A scalar or a flat list takes any fixed shape of its size, and any row gains a last axis of 1.
    """
    if wanted is None or compatible(row, tuple(wanted)):
        return row
    if len(row) <= 1 and nested.row_size(row) == nested.row_size(wanted):
        return tuple(size or 0 for size in wanted)
    if tuple(wanted[-1:]) == (1,) and row and compatible(row, tuple(wanted[:-1])):
        return (*row, 1)
    if (
        row[:1] == (0,) and len(row) <= len(wanted) and wanted[0] is None
    ):  # The row is an empty list.
        return tuple(size or 0 for size in wanted)
    return None


def misfit(row: Sequence[int | None], spec: TensorSpec) -> str:
    """Return the part of a message that says that a row's shape does not fit an input."""
    return f"has the shape {tuple(row)}, but the input has {format_shape(spec.shape)}"


def as_input(column: Column, spec: TensorSpec) -> Any:
    """Return all the rows as one value. Those of a dense input must have one shape."""
    if type(spec) is not TensorSpec:
        column = with_rank(column, spec)
    if isinstance(spec, SparseSpec):
        longest = nested.longest(column)
        sizes = list(zip(spec.shape[1:] if spec.shape else longest, longest, strict=True))
        if any(wanted and size > wanted for wanted, size in sizes):
            raise InvalidArgumentError(f"a row {misfit(longest, spec)}")
        shape = [len(column), *(wanted or size for wanted, size in sizes)]
        values = column.leaves.values
        return SparseValue(nested.coordinates(column), values.reshape((values.size,)), shape)
    if isinstance(spec, RaggedSpec):
        return _ragged(column, spec.ragged_rank, spec.shape and spec.shape[spec.ragged_rank + 1 :])
    return _dense(column, spec.shape[1:] if spec.shape else None)


def with_rank(column: Column, spec: TensorSpec) -> Column:
    """Give a column the rank of a sparse or a ragged input. A scalar is a list of one value."""
    rank = len(spec.shape) - 1 if spec.shape else max(len(column.row_shape), 1)
    leaves = column.leaves
    missing = rank - len(column.row_shape)
    if missing > 0 and (not len(leaves) or (rank == 1 and not column.row_shape)):
        return column.with_leaves(leaves.reshape(leaves.values.shape + (1,) * missing))
    if missing:
        raise InvalidArgumentError(f"each row {misfit(column.row_shape, spec)}")
    return column


def _ragged(column: Column, levels: int, inner: Sequence[int | None] | None) -> Any:
    if not levels:
        return _dense(column, inner)
    lists = nested.as_lists(column)
    return RaggedValue(_ragged(lists.items, levels - 1, inner), lists.splits)


def _dense(column: Column, wanted: Sequence[int | None] | None) -> Any:
    values = nested.regular(column).values
    if not len(values) and wanted is not None:
        return values.reshape((0, *(size or 0 for size in wanted)))
    shape = fitted_shape(values.shape[1:], wanted)
    return values if shape is None else values.reshape((len(values), *shape))
