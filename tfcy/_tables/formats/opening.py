"""Opens a file with the reader for its format, and names the file in that reader's errors."""

from __future__ import annotations

import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tfcy._tables.formats.arrow_readers import ArrowReader, ParquetReader
from tfcy._tables.formats.csv_reader import CsvReader
from tfcy._tables.formats.json_reader import JsonReader
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import Reader, Settings
from tfcy.errors import DataLossError, InvalidArgumentError, OpError, _in_context

_DAMAGE = pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, OSError


def open_reader(file: TableFile, settings: Settings) -> Reader:
    if file.compression and not file.path.stat().st_size:
        raise DataLossError(f"it is empty, which no whole {file.compression} file is")
    if file.format == "tfrecord":
        from tfcy._tables.formats.example_reader import ExampleReader  # It is slow to import.

        return ExampleReader(file, settings)
    kinds = {"parquet": ParquetReader, "arrow": ArrowReader, "jsonl": JsonReader}
    return kinds.get(file.format, CsvReader)(file, settings)


@contextmanager
def naming(file: TableFile) -> Iterator[None]:
    """Put a file's name into the errors from reading it, and make them tfcy's errors."""
    try:
        yield
    except OpError as error:
        raise _in_context(error, str(file.path)) from None
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
            raise KeyboardInterrupt from None  # This is how DuckDB reports Ctrl-C.
        duckdb_error = getattr(sys.modules.get("duckdb"), "Error", pa.ArrowException)
        known = *_DAMAGE, duckdb_error, UnicodeError
        if not isinstance(error, known) or getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0]
        if isinstance(error, UnicodeError):
            raise InvalidArgumentError(
                f"{file.path}: it is not text in the expected encoding ({cause}); set `encoding`, "
                "as to cp1252 or utf-16"
            ) from None
        raise DataLossError(f"{file.path}: it cannot be read as {file.format}: {cause}") from None
