"""`Inputs`, a batch of rows that have been read for a signature, and `BadRows`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.nested import Array, Column, Report
from tfcy._tables.scoring.splitting import Layout
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.specs import TensorSpec


class BadRows:
    """Raises at the first bad row, or collects a reason for each.

    Messages count from `first_row`, which is the place of these rows in their file.
    """

    def __init__(self, raises: bool, first_row: int = 0) -> None:
        self.raises, self.first_row = raises, first_row
        self.reasons: dict[int, str] = {}

    def reporter(self, subject: str) -> Report:
        """Return a function that reports bad rows of `subject`, such as "column 'price'".

        An error that it raises lacks the subject, which the caller adds.
        """

        def report(rows: Array, problem: str) -> None:
            if self.raises:
                nested.refuse(rows + self.first_row, problem)
            reason = f"{subject} {problem}"
            for row in rows.tolist():
                self.reasons.setdefault(row, reason)

        return report

    def report(self, subject: str, rows: Array, problem: str) -> None:
        try:
            self.reporter(subject)(rows, problem)
        except InvalidArgumentError as error:
            raise _in_context(error, subject) from None

    def add_failure(self, row: int, error: OpError) -> None:
        if self.raises:
            raise _in_context(error, f"row {row + self.first_row}") from None
        self.reasons[row] = str(error)

    def good_rows(self, count: int) -> Array:
        """Return the numbers of the good rows."""
        return np.delete(np.arange(count), list(self.reasons))


@dataclass
class Input:
    """The rows for one input."""

    column: Column
    spec: TensorSpec
    subject: str
    """What a message calls it, such as "column 'price'"."""


@dataclass
class Inputs:
    """A batch of rows for each input of a signature, and the reasons why some rows are bad."""

    rows: int
    columns: dict[str, Input]
    bad: BadRows
    shared: Mapping[str, Any] = field(default_factory=dict)
    """The values that have no rows, and go to every run."""
    whole_values: Sequence[str] = ()
    """The inputs for which earlier rows of the table have shown that each row is a whole value."""

    def layout(self, whole_values: Sequence[str] = ()) -> Layout:
        """Return the inputs' ranks. Those in `whole_values` go to a run without a batch axis."""
        ranks = {key: len(item.column.row_shape) for key, item in self.columns.items()}
        shared = [(key, ranks.pop(key)) for key in whole_values]
        shared += ((key, _rank(value)) for key, value in self.shared.items())
        return Layout(tuple((key, 1 + rank) for key, rank in ranks.items()), tuple(shared))

    def size_in_bytes(self) -> int:
        return sum(nested.size_in_bytes(item.column) for item in self.columns.values())


def _rank(value: Any) -> int:
    """Return the rank of a dense value. That of a sparse or a ragged one does not matter."""
    return 0 if is_composite(value) else np.ndim(value)


def is_composite(value: Any) -> bool:
    return hasattr(value, "row_splits") or hasattr(value, "dense_shape")


def join(parts: Sequence[Inputs]) -> Inputs:
    """Join consecutive batches into one."""
    first = parts[0]
    bad = BadRows(first.bad.raises)
    rows = 0
    for part in parts:
        bad.reasons.update({rows + row: reason for row, reason in part.bad.reasons.items()})
        rows += part.rows
    columns = {}
    for key, item in first.columns.items():
        joined = nested.concatenate([part.columns[key].column for part in parts])
        columns[key] = Input(joined, item.spec, item.subject)
    return Inputs(rows, columns, bad, first.shared)


def check_rows(lengths: Mapping[Any, int]) -> None:
    """Check that columns are equally long, or their rows would be broadcast or mismatched."""
    first = next(iter(lengths), None)
    for name, length in lengths.items():
        if length != lengths[first]:
            raise InvalidArgumentError(
                f"{name!r} has {length} row(s), but the column {first!r} has {lengths[first]}"
            )
