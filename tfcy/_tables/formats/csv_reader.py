"""Reads CSV and TSV files as text."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfcy._tables.formats import csv_syntax
from tfcy._tables.formats.ahead import map_ahead
from tfcy._tables.formats.compression import open_text
from tfcy._tables.formats.csv_header import find_header
from tfcy._tables.formats.csv_syntax import Dialect
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import Batch, Reader, Settings
from tfcy.errors import DataLossError, InvalidArgumentError

_REST_OF_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)?")


class _Blocks(NamedTuple):
    """What a first pass over a file finds."""

    sizes: list[int]
    empty_rows: int
    """How many rows are left out."""
    has_escaped_quote: bool


class CsvReader(Reader):
    """Reads a CSV or TSV file. Every column is text, and an empty cell is a null."""

    is_text = True

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        with open_text(file, settings.encoding) as text:
            header = find_header(text, settings)
        self._header = header._replace(names=[], sample=[])  # A job may hold thousands of readers.
        # pandas writes its index without a name, and gives it this one when it reads the file.
        names = [name or f"Unnamed: {at}" for at, name in enumerate(header.names)]
        self.index = [name for name, own in zip(names, header.names, strict=True) if not own]
        self.schema = pa.schema([(name, pa.string()) for name in names])
        self._dialect, blocks = self._choose_dialect()
        self._block_sizes = blocks.sizes
        if not blocks.sizes:
            self.rows = 0
        if header.title_rows:
            settings.warn(f"{file.path}: {header.title_rows} row(s) above the header are left out")
        if blocks.empty_rows:
            settings.warn(
                f"{file.path}: {blocks.empty_rows} empty row(s) above or below the data are left "
                "out; with `fill` or `on_error`, they are rows of nulls"
            )

    @cached_property
    def sample(self) -> list[Any]:
        """The first cells of each column."""
        with open_text(self.file, self.settings.encoding) as text:
            return find_header(text, replace(self.settings, warn=lambda _: None)).sample

    def _choose_dialect(self) -> tuple[Dialect, _Blocks]:
        """Return the first dialect that fits all of the file's quotes."""
        separator = self._header.separator
        dialects = csv_syntax.dialects(separator, separator == "\t" or self.file.format == "tsv")
        errors: list[csv_syntax.QuoteError] = []
        for dialect in dialects:
            if dialect is dialects.typed and errors[0].is_cut:
                raise DataLossError(f"it is cut short: {errors[0]}")
            try:
                blocks = self._find_blocks(dialect)
            except csv_syntax.QuoteError as error:
                errors.append(error)
                continue
            if dialect is dialects.standard and separator == "\t":
                self._check_joined_lines(blocks.sizes)
            if dialect is dialects.standard and blocks.has_escaped_quote:
                # A file of Spark's can fit the standard by chance, with its rows joined.
                with suppress(csv_syntax.QuoteError):
                    return dialects.only_escapes, self._find_blocks(dialects.only_escapes)
            return dialect, blocks
        raise InvalidArgumentError(str(max(errors, key=lambda error: error.line)))

    def _check_joined_lines(self, block_sizes: Sequence[int]) -> None:
        """Raise if quotes join lines of a TSV file that might as well have no quoted cells."""
        tabs = len(self.schema) - 1
        with closing(self._blocks(block_sizes)) as blocks:
            if not tabs or not any(csv_syntax.joins_lines(block, "\t") for block in blocks):
                return
        with self._opened() as text:
            lines = (line for line in text if line.strip("\r\n"))
            if all(line.count("\t") == tabs and '""' not in line for line in lines):
                raise InvalidArgumentError(
                    "two quotes enclose lines that could each be a row; if the quotes are only "
                    "text, remove them or save the file as CSV"
                )

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        """Yield the text from the first row of data on."""
        with open_text(self.file, self.settings.encoding) as text:
            text.read(self._header.data_start)
            yield text

    def _find_blocks(self, dialect: Dialect) -> _Blocks:
        """Read the whole file, and divide it into blocks that end where a row does.

        Spreadsheets add rows of empty cells below the data. Those are left out, unless the options
        say what to do with nulls.
        """
        is_one_column = len(self.schema) == 1
        blank = "\r\n" if is_one_column else f"\r\n \t{dialect.separator}"
        sizes: list[int] = []
        filled_blocks = last_size = empty_rows = 0
        has_escaped_quote = False
        with self._opened() as text:
            for block in csv_syntax.blocks(text, dialect, self._header.data_line):
                sizes.append(len(block))
                has_escaped_quote = has_escaped_quote or '\\"' in block
                if end := len(block.rstrip(blank)):
                    end = _REST_OF_LINE.match(block, end).end()  # type: ignore[union-attr]
                    filled_blocks, last_size, empty_rows = len(sizes), end, 0
                lines = block[end:].splitlines()
                empty_rows += sum(is_one_column or dialect.separator in line for line in lines)
        if self.settings.scores_empty_rows:
            return _Blocks(sizes, 0, has_escaped_quote)
        sizes = [*sizes[: filled_blocks - 1], last_size] if filled_blocks else []
        return _Blocks(sizes, empty_rows + self._header.empty_rows, has_escaped_quote)

    def is_filler(self, name: str) -> bool:
        """A separator at the end of each line makes a column with neither a name nor values."""
        return name in self.index and not any(
            pc.any(pc.not_equal(pc.ascii_trim_whitespace(batch.table[name]), "")).as_py()
            for batch in self.batches([name])
        )

    def _blocks(self, sizes: Sequence[int]) -> Generator[str]:
        """Yield each block, while another thread reads and unpacks the next."""
        with self._opened() as text:
            if len(sizes) < 2:
                yield from map(text.read, sizes)
            else:
                yield from map_ahead(text.read, zip(sizes, strict=True), 1, 1)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        wanted = set(names)
        positions = [at for at, name in enumerate(self.schema.names) if name in wanted] or [0]
        schema = pa.schema(map(self.schema.field, positions))
        width, size = len(self.schema), self.settings.max_rows
        names_from = "`names`" if self.settings.names else "the header"
        with closing(self._blocks(self._block_sizes)) as blocks:
            for block in blocks:
                columns, uneven = csv_syntax.parse(block, self._dialect, width, positions)
                if self._header.is_spaced:
                    pairs = zip(positions, columns, strict=True)
                    columns = [_without_first_space(cells) if at else cells for at, cells in pairs]
                table = pa.record_batch(columns, schema)
                if uneven.get(len(table) - 1, width) < width and not block.endswith(("\r", "\n")):
                    raise DataLossError("it is cut short, in the middle of its last row")
                for start in range(0, len(table), size):
                    damaged = {
                        row - start: f"has {cells} cell(s), but {names_from} has {width}"
                        for row, cells in uneven.items()
                        if start <= row < start + size
                    }
                    yield Batch(table.slice(start, size), damaged)


def _without_first_space(cells: Any) -> Any:
    cells = pc.if_else(pc.equal(cells, " "), None, cells)
    return pc.replace_substring_regex(cells, "^ ", "", max_replacements=1)
