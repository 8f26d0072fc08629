"""`Scores`: the outputs for some rows, gathered from the runs that computed them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.nested import Array, Column, Dense, Lists
from tfcy._tables.scoring.joining import join_runs
from tfcy._values.composite import RaggedValue, SparseSpec, SparseValue
from tfcy.errors import InvalidArgumentError
from tfcy.specs import TensorSpec


class Summary(NamedTuple):
    """The numbers of rows in the results of `Predictor.score_files`.

    Parameters
    ----------
    rows : int
        The number of all rows.
    bad_rows : int
        How many of them have null outputs and a reason.

    Examples
    --------
    >>> import pandas as pd
    >>> pd.DataFrame({"image": np.zeros((3, 8, 8)).tolist()}).to_parquet("in.parquet")
    >>> summary = tfcy.Predictor("examples/digits/model").score_files("in.parquet", "out.parquet")
    >>> summary.rows, summary.bad_rows
    (3, 0)
    """

    rows: int
    bad_rows: int


@dataclass
class Scores:
    """The outputs for some rows, and the reasons why the bad rows have none."""

    rows: int
    reasons: dict[int, str]
    """Why each bad row has no outputs."""
    pieces: list[tuple[Array, dict[str, Column]]]
    """For each run, the numbers of its rows and its outputs."""
    whole: dict[str, Any] | None = None
    """In place of pieces, the result of one run of all rows. It need not have a batch dimension."""

    def columns(self, specs: Mapping[str, TensorSpec]) -> tuple[dict[str, Column], Array | None]:
        """Return the good rows' outputs, and the position of each row in them.

        A bad row's position is -1. The positions are None if all the rows are there in order.
        """
        if self.whole is not None:
            return as_columns(self.whole, self.rows), None
        places = np.full(self.rows, -1)
        if not self.pieces:
            return _no_rows(specs), places
        rows = np.concatenate([rows for rows, _ in self.pieces])
        places[rows] = np.arange(len(rows))
        joined = join_runs(outputs for _, outputs in self.pieces)
        return joined, None if (places == np.arange(self.rows)).all() else places

    def arrays(self, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
        """Return the outputs as arrays. Bad rows are masked, and uneven rows are objects."""
        if self.whole is not None:
            return self.whole
        columns, places = self.columns(specs)
        if places is not None:
            nulls = places < 0 if self.reasons else None
            columns = {k: nested.take_or_null(v, places, nulls) for k, v in columns.items()}
        return {key: as_array(column) for key, column in columns.items()}

    def reason_column(self) -> Array:
        reasons = np.full(self.rows, None, object)
        reasons[list(self.reasons)] = list(self.reasons.values())
        return reasons


def join(parts: Sequence[Scores]) -> Scores:
    """Join the scores of consecutive parts of a table."""
    if len(parts) == 1:
        return parts[0]
    joined = Scores(0, {}, [])
    for part in parts:
        pieces = part.pieces
        if part.whole is not None:
            pieces = [(np.arange(part.rows), as_columns(part.whole, part.rows))]
        joined.pieces += [(rows + joined.rows, outputs) for rows, outputs in pieces]
        joined.reasons.update({joined.rows + row: why for row, why in part.reasons.items()})
        joined.rows += part.rows
    return joined


def reason_name(taken: Sequence[Any]) -> str:
    """Return a name for the column of reasons that no other column has."""
    name = "error"
    while name in taken:
        name = f"_{name}"
    return name


def as_columns(outputs: Mapping[str, Any], rows: int) -> dict[str, Column]:
    """Convert the outputs of a run to columns, and check that each has `rows` rows.

    A sparse output makes two columns of lists: its indices within each row, and its values.
    """
    columns: dict[str, Column] = {}
    for key, value in outputs.items():
        if row_count(value) != rows:
            raise InvalidArgumentError(
                f"output {key!r} does not have one row for each of the {rows} row(s) of the input; "
                "choose other outputs"
            )
        if isinstance(value, SparseValue):
            order = np.argsort(value.indices[:, 0], kind="stable")
            splits = nested.splits_for(np.bincount(value.indices[:, 0], minlength=rows))
            columns[f"{key}.indices"] = Lists(Dense(value.indices[order, 1:]), splits)
            columns[f"{key}.values"] = Lists(Dense(value.values[order]), splits)
        else:
            columns[key] = _as_column(value)
    return columns


def as_one_row(value: Any) -> Any:
    """Give an output a batch dimension of size 1."""
    if isinstance(value, SparseValue):
        indices = np.insert(value.indices, 0, 0, axis=1)
        return SparseValue(indices, value.values, np.insert(value.dense_shape, 0, 1))
    if isinstance(value, RaggedValue):
        return RaggedValue(value, np.array([0, row_count(value)]))
    return value[None]


def row_count(value: Any) -> int | None:
    """Return the size of an output's first dimension, or None for a scalar."""
    if isinstance(value, RaggedValue):
        return len(value.row_splits) - 1
    shape = value.dense_shape if isinstance(value, SparseValue) else value.shape
    return int(shape[0]) if len(shape) else None


def as_array(column: Column) -> Array:
    """Convert a column to an array. Nulls are masked, and lists become an array of objects."""
    if isinstance(column, Dense):
        values = np.asarray(column.values)
        return values if column.nulls is None else np.ma.masked_array(values, column.nulls.copy())
    rows = np.empty(len(column), object)
    items = as_array(column.items)
    for row, (start, stop) in enumerate(zip(column.splits, column.splits[1:], strict=False)):
        rows[row] = None if column.nulls is not None and column.nulls[row] else items[start:stop]
    return rows


def _as_column(value: Any) -> Column:
    if isinstance(value, RaggedValue):
        return Lists(_as_column(value.values), value.row_splits.astype(np.int64))
    return Dense(value)


def _no_rows(specs: Mapping[str, TensorSpec]) -> dict[str, Column]:
    """Return empty columns with the types that the outputs would have."""
    empty: dict[str, Any] = {}
    for key, spec in specs.items():
        shape = [0, *(size or 0 for size in (spec.shape or ())[1:])]
        empty[key] = np.empty(shape, spec.dtype)
        if isinstance(spec, SparseSpec):
            indices = np.empty((0, len(shape)), np.int64)
            empty[key] = SparseValue(indices, empty[key].ravel(), shape)
    return as_columns(empty, 0)
