"""Finds the header of a CSV file by the model's column names.

A reader that guesses the header from the data alone can take a damaged row for it, and drop all the
rows above.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import IO, Any, NamedTuple

from tfcy._tables.formats import csv_syntax, duckdb_queries
from tfcy._tables.formats.csv_syntax import Dialect
from tfcy._tables.formats.readers import Settings
from tfcy._tables.formats.text import is_number, is_value
from tfcy._tables.matching.column_rule import fold
from tfcy.errors import InvalidArgumentError

HEAD_ROWS = 100
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a file of one column, a comma is text.
_SNIFFED_ROWS = 8


class Header(NamedTuple):
    """The names of a file's columns, and where its data begins."""

    names: list[str]
    separator: str
    is_spaced: bool
    """Whether a space follows each separator."""
    data_start: int
    """The number of characters before the data."""
    data_line: int
    title_rows: int
    """How many rows above the header are skipped."""
    empty_rows: int
    """How many rows of empty cells between the header and the data are left out."""
    sample: list[Any]
    """The first cells of each column."""


class _Layout(NamedTuple):
    """How the start of a file reads, if one row is taken for its header."""

    at: int
    separator: str
    rows: list[list[str]]
    """The header, and the later rows that have as many cells."""


def find_header(text: IO[str], settings: Settings) -> Header:
    """Choose the first row with the most of the model's names, or else the first full row."""
    head = _Head(text, settings)
    if not head.filled:
        # Without cells, only the model's names can show which of the columns it takes.
        names = list(settings.names or ())
        names = names if head.expected & set(map(fold, names)) else []
        return Header(names, head.separators(len(names))[0], False, 0, 1, 0, 0, [[]] * len(names))
    if settings.names:
        return _given_header(head, list(settings.names))
    named = _by_names(head)
    at, separator, (cells, *sample) = named or _by_shape(head)
    names = [head.name_in(cell) for cell in cells]
    start = at + 1
    if named is None and not _is_header(names, sample, settings):
        while at and all(is_value(word) or not word for word in head.words(head.rows[at - 1])):
            at -= 1  # A damaged or an empty row is no title.
        start, sample, names = at, [cells, *sample], list(map(str, range(len(names))))
    empty = []
    if len(names) > 1 and not settings.scores_empty_rows:
        empty = list(takewhile(lambda row: not row.strip(f"\r\n \t{separator}"), head.rows[start:]))
    above = "".join(head.rows[: start + len(empty)])
    return Header(
        names,
        separator,
        is_spaced=len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:]),
        data_start=len(above),
        data_line=_next_line(above),
        title_rows=sum(any(head.words(row)) for row in head.rows[:at]),
        empty_rows=sum(separator in row for row in empty),
        sample=[[row[column] for row in sample] for column in range(len(names))],
    )


def _given_header(head: _Head, names: list[str]) -> Header:
    """Take every row for data, but a first one that spells the names."""
    rows = [head.rows[at] for at in head.filled]
    by_separator = {
        mark: head.cells(rows, mark, len(names)) for mark in head.separators(len(names))
    }
    separator, sample = max(by_separator.items(), key=lambda item: len(item[1]))
    for mark in () if sample else by_separator:
        if all(row.rstrip().endswith(mark) for row in rows):  # It ends each line too.
            separator, names = mark, [*names, ""]
            sample = head.cells(rows, separator, len(names))
            break
    if 2 * len(sample) < len(rows):
        raise InvalidArgumentError(
            f"`names` has {sum(map(bool, names))} name(s), but most rows have another number of "
            f"cells, such as {rows[-1].strip()[:100]!r}"
        )
    first = [fold(cell) for row in head.cells(rows[:1], separator, len(names)) for cell in row]
    has_header = first == list(map(fold, names))
    if not has_header and set(first) == set(map(fold, names)):
        raise InvalidArgumentError(
            f"its first row, {rows[0].strip()[:100]!r}, is a header with another order than "
            "`names`; leave out `names` (--names), or give them in that order"
        )
    above = "".join(head.rows[: head.filled[0] + 1]) if has_header else ""
    later_cells = [cell for row in sample for cell in row[1 : sum(map(bool, names))]]
    sample = sample[has_header:]
    return Header(
        names,
        separator,
        is_spaced=bool(later_cells) and all(cell[:1] == " " for cell in later_cells),
        data_start=len(above),
        data_line=_next_line(above),
        title_rows=0,
        empty_rows=0,
        sample=[[row[column] for row in sample] for column in range(len(names))],
    )


def _next_line(text: str) -> int:
    return len(re.findall(r"\r\n?|\n", text)) + 1


class _Head:
    """The first rows of a file, as text."""

    def __init__(self, text: IO[str], settings: Settings) -> None:
        self.expected = {str(fold(name)) for name in settings.expected if isinstance(name, str)}
        self._separator, self._decimal = settings.separator, settings.decimal
        self._marks = re.escape(settings.separator or _SEPARATORS)
        quoted = rf'(?<![^{self._marks}\r\n])"{csv_syntax.DOUBLED_QUOTES}"'
        row = re.compile(rf'(?=[\s\S])(?:[^"\r\n]+|{quoted}|")*(?:\r\n?|\n)?')
        start = text.read(csv_syntax.BLOCK_SIZE) + csv_syntax.read_line(text)
        self.rows = [match[0] for match in islice(row.finditer(start), HEAD_ROWS)]
        self.filled = [at for at, row in enumerate(self.rows) if row.strip()]

    def separators(self, width: int) -> str:
        """Return the characters that may part `width` cells. The decimal mark comes last."""
        if self._separator or width == 1:
            return self._separator or _NO_SEPARATOR
        return "".join(sorted(_SEPARATORS, key=lambda mark: mark == self._decimal))

    def words(self, text: str) -> list[str]:
        """Split text at everything that might be a separator."""
        return [word.strip(' "#\r\n') for word in re.split(f"[{self._marks}]", text)]

    def name_in(self, cell: str) -> str:
        """Return the name in a header's cell. NumPy writes '# ' before the first."""
        name = cell.strip()
        return name[2:] if name[:2] == "# " and fold(name[2:]) in self.expected else name

    def cells(self, rows: Sequence[str], separator: str, width: int) -> list[list[str]]:
        """Parse the rows, and return those that have `width` cells."""
        if not rows:
            return []
        columns, uneven = csv_syntax.parse("".join(rows), Dialect(separator), width, range(width))
        parsed = zip(*(column.to_pylist() for column in columns), strict=True)
        return [[c or "" for c in row] for at, row in enumerate(parsed) if at not in uneven]

    def layout(self, at: int) -> _Layout:
        rows = [self.rows[later] for later in self.filled if later >= at]
        header = rows[0].rstrip("\r\n")
        separator = self._separator or self._find_separator(rows) or _NO_SEPARATOR
        names = header.split(separator)
        if '"' in header:
            _, uneven = csv_syntax.parse(f"{header}\n", Dialect(separator), 1, [0])
            names, *_ = self.cells([f"{header}\n"], separator, uneven.get(0, 1))
        return _Layout(at, separator, [names, *self.cells(rows[1:], separator, len(names))])

    def _find_separator(self, rows: Sequence[str]) -> str | None:
        """Return what stands between the model's names. DuckDB decides where those do not."""
        outside_quotes = re.sub('"[^"]*"', "", rows[0])
        names = {
            mark: len(self.expected & {fold(cell.strip(' "\r\n')) for cell in rows[0].split(mark)})
            for mark in _SEPARATORS
            if mark in outside_quotes
        }
        best = [mark for mark, count in names.items() if count == max(names.values())]
        if self._decimal in best and (len(best) > 1 or is_value(outside_quotes.strip())):
            best.remove(self._decimal)
        if len(best) > 1:
            return duckdb_queries.sniff_separator(rows[:_SNIFFED_ROWS])
        return best[0] if best else None

    def first_table(self, candidates: Sequence[int]) -> _Layout | None:
        """Return the first candidate that has several cells, and as many as half of all rows."""
        for at in takewhile(lambda at: 2 * self.filled.index(at) <= len(self.filled), candidates):
            if len(self.words(self.rows[at])) > 1:
                layout = self.layout(at)
                if len(layout.rows[0]) > 1 and 2 * len(layout.rows) >= len(self.filled):
                    return layout
        return None


def _by_names(head: _Head) -> _Layout | None:
    """Return the layout under the row with the most of the model's names, if it is a header."""
    spelled = [set(head.words(name)) for name in head.expected]
    counts = {}
    for at in head.filled:
        words = set(map(fold, head.words(head.rows[at])))
        counts[at] = sum(name <= words for name in spelled)
    most = max(counts.values())
    if not most:
        return None
    best = [at for at, count in counts.items() if count == most]
    layout = (len(best) > 1 and head.first_table(best)) or head.layout(best[0])
    names = [name for name in map(head.name_in, layout.rows[0]) if fold(name) in head.expected]
    if len(names) > 1 or (names and not _is_data(head, layout, names[0])):
        return layout
    return None


def _by_shape(head: _Head) -> _Layout:
    """Return the layout under the first row that is mostly filled, and as wide as the others."""
    words = {at: head.words(head.rows[at]) for at in head.filled}
    # The first cell does not count, since the index of pandas has no name.
    full = [at for at, cells in words.items() if 2 * sum(map(bool, cells[1:])) >= len(cells) - 1]
    return head.first_table(full) or head.layout(head.filled[0])


def _is_data(head: _Head, layout: _Layout, name: str) -> bool:
    """Tell whether a row that holds one of the model's names is data below the real header."""
    at, separator, (cells, *below) = layout
    above = head.cells([row for row in head.rows[:at] if row.strip()], separator, len(cells))
    if not any(all(map(str.strip, row[1:] or row)) for row in above):  # An index has no name.
        return False
    are_numbers, neighbour = (
        [is_number(cell.strip()) for cell in row]
        for row in (cells, below[0] if below else above[-1])
    )
    if are_numbers != neighbour:
        return False
    if any(are_numbers):
        return True
    if not all(map(str.strip, head.rows[:at])):  # The lines above an empty one are a title.
        return False
    raise InvalidArgumentError(
        f"the row with {name!r} could be the header or data; remove the lines above the header, "
        "or name the input's column"
    )


def _is_header(cells: Sequence[str], below: Sequence[Sequence[str]], settings: Settings) -> bool:
    """Tell whether a first row without the model's names is a header, and not data."""
    values = {at: cell for at, cell in enumerate(cells) if is_value(cell)}
    words = [at for at, cell in enumerate(cells) if cell and at not in values]
    if not values or any(is_value(row[at].strip()) for at in words for row in below):
        return True
    if [*values.values()] == list(map(str, range(len(values)))):  # pandas numbers a matrix so.
        if len(cells) < 3:
            settings.warn(f"a first row of {', '.join(cells)} is taken for a header, not for data")
        return True
    if not all(map(str.isdigit, values.values())):
        if not words:
            return False
    elif len(values) < len(cells) and any("." in row[at] for at in values for row in below):
        return True  # These are years or the like, beside an index.
    raise InvalidArgumentError(
        f"its first row, which begins with {cells[0][:50]!r}, could be a header or data; put a "
        "header with names above the data, or give the columns' `names` (--names)"
    )
