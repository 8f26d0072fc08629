"""The one rule by which rows are split into runs: on proof, or on the caller's word."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._ir.verdict import RowStatus, Verdict
from tfcy.errors import InvalidArgumentError
from tfcy.models.signature import Signature

ALL_AT_ONCE = 0
MAX_ROWS_AT_ONCE, MAX_BYTES_AT_ONCE = 1_000_000, 256 << 20


class Layout(NamedTuple):
    """The ranks in which the inputs are given."""

    with_rows: tuple[tuple[str, int], ...]
    shared: tuple[tuple[str, int], ...]
    """The inputs that go whole to every run."""
    is_row_by_row: bool = False
    """Every run has a single row."""


class Splitter:
    """Says whether a signature's rows may run apart, and words the refusal where they may not.

    `assume_independent` is the caller's word whatever the graph shows. A `batch_size` is the
    caller's word only where the graph shows nothing.
    """

    def __init__(
        self, signature: Signature, batch_size: int | None, assume_independent: bool
    ) -> None:
        self._signature, self._batch_size = signature, batch_size
        self._assume_independent = assume_independent
        self._verdicts: dict[Layout, Verdict] = {}

    def verdict(self, layout: Layout) -> Verdict:
        """Return what the graph shows, whatever the caller has said."""
        if layout not in self._verdicts:
            from tfcy._tables.scoring.judging import (
                judge,  # A small input needs no proof and no compiler.
            )

            self._verdicts[layout] = judge(self._signature, *layout)
        return self._verdicts[layout]

    def allows(self, layout: Layout) -> bool:
        status = self.verdict(layout).status
        if status in (RowStatus.UNPROVEN, RowStatus.PADDED):
            return self._assume_independent or bool(self._batch_size)
        if status is RowStatus.DEPENDENT:
            return self._assume_independent
        return status in (RowStatus.INDEPENDENT, RowStatus.NEEDS_TWO_ROWS)

    def needs_two_rows(self, layout: Layout) -> bool:
        """Tell whether a single row must run beside a copy of itself."""
        return self.verdict(layout).status is RowStatus.NEEDS_TWO_ROWS

    def allows_dropping(self, layout: Layout) -> bool:
        """Tell whether one run may leave out the bad rows, since it only pads its outputs."""
        return self.verdict(layout).status is RowStatus.PADDED

    def why_not(self, layout: Layout) -> str:
        """Say why the rows may not run apart, and what the caller can do about it."""
        status, reason = self.verdict(layout)
        if status is RowStatus.SHAPE_MISMATCH:
            return f"the rows cannot run apart, since {reason}"
        return (
            f"the rows cannot run apart, since {reason}. If you know that no row affects another, "
            "set `assume_independent` (--assume-independent)"
        )

    def require(self, layout: Layout, cause: str) -> None:
        """Raise unless the rows may be split. `cause` says what would split them."""
        if not self.allows(layout):
            raise InvalidArgumentError(f"{cause}, and {self.why_not(layout)}")

    def check_one_run(self, layout: Layout, rows: int, nbytes: int) -> None:
        """Raise if rows that may not be split are too many for one run."""
        if self._batch_size is None and rows > MAX_ROWS_AT_ONCE:
            cause = f"there are more than {MAX_ROWS_AT_ONCE:,} rows"
        elif self._batch_size is None and nbytes > MAX_BYTES_AT_ONCE:
            cause = f"the rows take more than {MAX_BYTES_AT_ONCE >> 20} MiB"
        elif self._batch_size and rows > self._batch_size:
            cause = f"there are more rows than the batch size of {self._batch_size}"
        else:
            return
        raise InvalidArgumentError(
            f"{cause}, and {self.why_not(layout)}. To run all the rows at once, set `batch_size` "
            "to 0 (--batch-size 0)"
        )

    def size_of_runs(self, layout: Layout, rows: int, nbytes: int, usual: int) -> int:
        """Return the most rows in one run, for rows that are all in memory."""
        size = rows if self._batch_size == ALL_AT_ONCE else self._batch_size or usual
        if rows <= size or self.allows(layout):
            return size
        # Where an output has no rows, the first axis is no batch, and this is an ordinary call.
        if self._batch_size or self.verdict(layout).status is not RowStatus.SHAPE_MISMATCH:
            self.check_one_run(layout, rows, nbytes)
        return rows
