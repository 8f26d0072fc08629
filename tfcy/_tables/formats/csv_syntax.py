"""Parses CSV text with pyarrow, in blocks whose quotes are known to be sound.

pyarrow joins the rows after a stray quote into one cell, without an error, so each block is first
matched against the grammar of its dialect. DuckDB's reader would not do instead. In each mode that
goes on after a damaged row, it drops all the rows after an unclosed quote, also without an error.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfcy.errors import InvalidArgumentError

BLOCK_SIZE, MAX_ROW_SIZE = 1 << 20, 16 << 20
_TOO_LONG = f"longer than the limit of {MAX_ROW_SIZE >> 20} MiB"
DOUBLED_QUOTES = r'[^"]*(?:""[^"]*)*'  # This matches the inside of a standard quoted cell.
_NOTHING = r"[^\s\S]"


class Dialect(NamedTuple):
    """One way to write cells. Its patterns begin after a quote that stands first in a cell."""

    separator: str
    quoted: str = DOUBLED_QUOTES
    """A pattern for the inside of a quoted cell."""
    plain: str = _NOTHING
    """A pattern for the start of a cell whose quotes are only text."""
    as_standard: Callable[[re.Match[str]], str] | None = None
    """Rewrites a match of `after_quote` as RFC 4180 has it."""
    escape: str = ""
    """The parser takes this for an escape anywhere. Only quoted cells may have it, or a quote."""

    @property
    def end(self) -> str:
        """The characters that end a cell, for use in brackets."""
        return rf"\x{ord(self.separator):02x}\r\n"

    @property
    def after_quote(self) -> str:
        """A pattern for the rest of a cell, whose group matches if the cell is quoted."""
        spaces = "" if self.separator == " " else " *"
        return rf'(?:{self.quoted}("){spaces}|{self.plain}[^{self.end}]*)'

    def may_refuse(self, text: str) -> bool:
        return any(mark in text for mark in '"' + self.escape)

    def grammar(self, is_closed: bool) -> str:
        """Return a pattern for whole rows, or for those whose last quoted cell goes on."""
        special = self.end + (f'"{re.escape(self.escape)}' if self.escape else "")
        cell = rf'(?:"{self.after_quote}|[^"{special}][^{special}]*|)'
        return rf"(?:{cell}[{self.end}])*" + (cell if is_closed else f'"{self.quoted}')


class Dialects(NamedTuple):
    """The ways to quote cells, in the order in which they are tried."""

    standard: Dialect
    only_escapes: Dialect
    """Spark's, where each backslash is an escape. The parser reads that faster by itself."""
    spark: Dialect
    typed: Dialect
    """For quotes that were typed as text."""


def dialects(separator: str, is_tsv: bool) -> Dialects:
    standard = Dialect(separator)
    if is_tsv:  # Many programs never quote between tabs.
        typed = Dialect(separator, _NOTHING, "", _from_typed)
    else:
        typed = Dialect(separator, DOUBLED_QUOTES, f'[^"{standard.end}]*"', _from_typed)
    return Dialects(
        standard,
        Dialect(separator, r'[^"\\]*(?:\\["\\][^"\\]*)*', escape="\\"),
        Dialect(separator, r'[^"\\]*(?:\\[\s\S][^"\\]*)*', as_standard=_from_spark),
        typed,
    )


def _from_spark(match: re.Match[str]) -> str:
    """Spark escapes a quote and a backslash with a backslash, but only in a quoted cell."""
    return "\\".join(part.replace('\\"', '""') for part in match[0].split("\\\\"))


def _from_typed(match: re.Match[str]) -> str:
    return match[0] if match[1] else '"{}"'.format(match[0].replace('"', '""'))


class QuoteError(Exception):
    """The quotes of a file do not fit a dialect."""

    def __init__(self, line: int, message: str, is_cut: bool = False) -> None:
        super().__init__(message)
        self.line, self.is_cut = line, is_cut


def read_line(text: IO[str]) -> str:
    line = text.readline(MAX_ROW_SIZE)
    if len(line) == MAX_ROW_SIZE:
        raise InvalidArgumentError(f"a line is {_TOO_LONG}")
    return line


def blocks(text: IO[str], dialect: Dialect, first_line: int) -> Iterator[str]:
    """Yield blocks of whole rows, or raise a `QuoteError`."""
    whole_rows = f"^{dialect.grammar(is_closed=True)}$"
    while block := text.read(BLOCK_SIZE) + read_line(text):
        if dialect.may_refuse(block):
            # Arrow matches a block at once, many times faster than Python matches its lines.
            is_sound = _matches(block, whole_rows)
            if not is_sound:
                block += "".join(_lines_to_quote(text))
                is_sound = _matches(block, whole_rows)
            block = block if is_sound else _completed(block, text, dialect, first_line)
        yield block
        first_line += block.count("\n") or block.count("\r")


def _matches(block: str, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(block.encode()), pattern).as_py())


def _lines_to_quote(text: IO[str]) -> Iterator[str]:
    """Yield the next lines, up to one that probably closes a quoted cell."""
    size = 0
    while size < BLOCK_SIZE and (line := read_line(text)):
        yield line
        size += len(line)
        if line.count('"') % 2:
            return


def _completed(block: str, text: IO[str], dialect: Dialect, first_line: int) -> str:
    """Check a block line by line, and extend it to the end of a quoted cell that it ends in."""
    closes, stays_open = (re.compile(dialect.grammar(each)).fullmatch for each in (True, False))
    lines: list[str] = []
    size = 0
    opened_in = None
    further = iter(lambda: read_line(text), "")
    for number, line in enumerate(chain(io.StringIO(block, ""), further), first_line):
        lines.append(line)
        size += len(line)
        if dialect.may_refuse(line):
            cells = line if opened_in is None else f'"{line}'
            if closes(cells):
                opened_in = None
            elif stays_open(cells):
                opened_in = opened_in or number
            else:
                start = opened_in or number
                raise QuoteError(
                    start, f"a quote in line {start} is not closed where its cell ends"
                )
        if opened_in is None and size >= len(block):
            return "".join(lines)
        if opened_in and size > len(block) + MAX_ROW_SIZE:
            raise QuoteError(opened_in, f"the quoted cell in line {opened_in} is {_TOO_LONG}")
    is_cut = not lines[-1].endswith(("\r", "\n"))
    raise QuoteError(opened_in or 0, f"a quote is never closed, from line {opened_in} on", is_cut)


def joins_lines(block: str, separator: str) -> bool:
    """Tell whether a quoted cell of the standard dialect spans lines."""
    one_line = Dialect(separator, r'[^"\r\n]*(?:""[^"\r\n]*)*')
    return '"' in block and not _matches(block, f"^{one_line.grammar(is_closed=True)}$")


def parse(
    block: str, dialect: Dialect, width: int, positions: Sequence[int]
) -> tuple[list[Any], dict[int, int]]:
    """Return the columns at `positions`, and the number of cells in each row of another width.

    Such a row is null. A blank line is no row, unless there is only one column.
    """
    if dialect.as_standard:
        cell = rf'"(?<![^{dialect.end}]"){dialect.after_quote}(?![^{dialect.end}])'
        block = re.sub(cell, dialect.as_standard, block)
    data = block.encode("utf-8-sig")  # pyarrow drops one such mark, which must not be a cell's.
    names = [str(at) for at in positions]
    skipped: list[Any] = []

    def skip(row: Any) -> str:
        skipped.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
            invalid_row_handler=skip,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,  # Python has encoded it.
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=names,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    uneven = {}
    places: list[int] = []
    for count, row in enumerate(skipped):
        if row.actual_columns > 1 or row.text.strip():
            places.append(row.number - 1 - count + len(places))
            if row.text.strip(f" \t{dialect.separator}"):
                uneven[places[-1]] = row.actual_columns
    if places:
        is_null = np.zeros(len(table) + len(places), bool)
        is_null[places] = True
        table = table.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return columns, uneven
