"""Reads CSV and TSV files as text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from tfcy._tables import csv_syntax
from tfcy._tables.compression import open_text
from tfcy._tables.csv_header import find_header
from tfcy._tables.csv_syntax import Dialect
from tfcy._tables.paths import TableFile
from tfcy._tables.readers import Batch, Reader, Settings
from tfcy.errors import DataLossError, InvalidArgumentError

_REST_OF_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)?")


class CsvReader(Reader):
    """Reads a CSV or TSV file. Every column is text, and an empty cell is a null."""

    is_text = True

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        with open_text(file, settings.encoding) as text:
            self._header = header = find_header(text, settings)
        # pandas writes its index without a name, and gives it this one when it reads the file.
        names = [name or f"Unnamed: {at}" for at, name in enumerate(header.names)]
        self.index = [name for name, own in zip(names, header.names, strict=True) if not own]
        self.schema = pa.schema([(name, pa.string()) for name in names])
        self.sample = header.sample
        errors = []
        for dialect in csv_syntax.dialects(header.separator, file.format == "tsv"):
            try:
                self._dialect, self._block_sizes = dialect, self._find_blocks(dialect)
                return
            except csv_syntax.QuoteError as error:
                errors.append(error)
        raise InvalidArgumentError(str(max(errors, key=lambda error: error.line)))

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        """Yield the text from the first row of data on."""
        with open_text(self.file, self.settings.encoding) as text:
            text.read(self._header.data_start)
            yield text

    def _find_blocks(self, dialect: Dialect) -> list[int]:
        """Read the whole file, and return the sizes of blocks that end where a row does.

        Spreadsheets add rows of empty cells below the data. Those are left out, unless the options
        say what to do with nulls.
        """
        is_one_column = len(self.schema) == 1
        blank = "\r\n" if is_one_column else f"\r\n \t{dialect.separator}"
        sizes: list[int] = []
        filled_blocks = last_size = empty_rows = 0
        with self._opened() as text:
            for block in csv_syntax.blocks(text, dialect, self._header.data_line):
                sizes.append(len(block))
                if end := len(block.rstrip(blank)):
                    end = _REST_OF_LINE.match(block, end).end()  # type: ignore[union-attr]
                    filled_blocks, last_size, empty_rows = len(sizes), end, 0
                lines = block[end:].splitlines()
                empty_rows += sum(is_one_column or dialect.separator in line for line in lines)
        if self.settings.scores_empty_rows:
            return sizes
        if empty_rows := empty_rows + self._header.empty_rows:
            self.settings.warn(
                f"{self.file.path}: {empty_rows} empty row(s) above or below the data are left "
                "out; with `fill` or `on_error`, they are rows of nulls"
            )
        return [*sizes[: filled_blocks - 1], last_size] if filled_blocks else []

    def is_filler(self, name: str) -> bool:
        """A separator at the end of each line makes a column with neither a name nor values."""
        return name in self.index and not any(
            pc.any(pc.not_equal(pc.ascii_trim_whitespace(batch.table[name]), "")).as_py()
            for batch in self.batches([name])
        )

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        wanted = set(names)
        positions = [at for at, name in enumerate(self.schema.names) if name in wanted] or [0]
        schema = pa.schema(map(self.schema.field, positions))
        width, size = len(self.schema), self.settings.max_rows
        with self._opened() as text:
            for block in map(text.read, self._block_sizes):
                columns, uneven = csv_syntax.parse(block, self._dialect, width, positions)
                if self._header.is_spaced:
                    pairs = zip(positions, columns, strict=True)
                    columns = [_without_first_space(cells) if at else cells for at, cells in pairs]
                table = pa.record_batch(columns, schema)
                if uneven.get(len(table) - 1, width) < width and not block.endswith(("\r", "\n")):
                    raise DataLossError("it is cut short, in the middle of its last row")
                for start in range(0, len(table), size):
                    damaged = {
                        row - start: f"has {cells} cell(s), but the header has {width}"
                        for row, cells in uneven.items()
                        if start <= row < start + size
                    }
                    yield Batch(table.slice(start, size), damaged)


def _without_first_space(cells: Any) -> Any:
    cells = pc.if_else(pc.equal(cells, " "), None, cells)
    return pc.replace_substring_regex(cells, "^ ", "", max_replacements=1)
