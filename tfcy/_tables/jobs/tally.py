"""`Tally`, which counts a job's rows, and ends the job if too many of them are bad."""

from __future__ import annotations

from tfcy._tables.scoring.scores import Scores, Summary
from tfcy.errors import InvalidArgumentError


class Tally:
    """The rows of a job so far, with those of the files that it had finished before."""

    def __init__(self, max_bad_rows: int | None) -> None:
        self._limit = max_bad_rows
        self._rows = self._bad_rows = 0
        self._example = ""

    def add(self, scores: Scores, file: object = None, first_row: int = 0) -> None:
        """Count a batch, which begins at `first_row` of its file."""
        if scores.reasons and not self._example:
            row = min(scores.reasons)
            place = f"row {first_row + row}" + (f" of {file}" if file else "")
            self._example = f", such as {place}: {scores.reasons[row]}"
        self.add_counts(scores.rows, len(scores.reasons))

    def add_counts(self, rows: int, bad_rows: int) -> None:
        self._rows += rows
        self._bad_rows += bad_rows
        if self._limit is not None and self._bad_rows > self._limit:
            raise InvalidArgumentError(
                f"more than the {self._limit} bad row(s) that `max_bad_rows` (--max-bad-rows) "
                f"allows: {self._bad_rows} of the first {self._rows} are bad{self._example}"
            )

    def finish(self) -> Summary:
        """Return the counts, or raise if there were rows and none of them was good."""
        if self._rows == self._bad_rows != 0:
            raise InvalidArgumentError(
                f"no row could be scored: all {self._rows} are bad{self._example}"
            )
        return Summary(self._rows, self._bad_rows)
