"""Reads JSON Lines files, and JSON arrays of rows, with DuckDB."""

from __future__ import annotations

import codecs
import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tfcy._tables.formats import duckdb_queries, exact_json, text
from tfcy._tables.formats.compression import open_bytes, open_text, unpacked
from tfcy._tables.formats.json_keys import SKIP_DAMAGE, describe
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import Batch, Reader, Settings
from tfcy._tables.matching.column_rule import fold
from tfcy.errors import DataLossError, InvalidArgumentError

_SAMPLE_ROWS = 64
_BLOCK_SIZE, _MAX_LINE_SIZE = 1 << 20, 16 << 20
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[]{]")
# A number with at most 15 digits and a usual exponent comes back from a float64 as it went in.
_LONG_NUMBER = r"\s*-?([0-9][0-9.]{15,}([eE][-+]?[0-9]+)?|[0-9.]+[eE][-+]?[0-9]{3,})"
# The types that DuckDB guesses for strings and mixed values, which must be text. A field's name
# could look like one, but it is in quotes, or has a space after it.
_GUESSED = re.compile(r'("[^"]*")|\b(JSON|TIME\w*|DATE|UUID)(?=[,)[]|$)')


class JsonReader(Reader):
    """Reads a file of JSON objects, with a column for each key."""

    is_text = True

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        self._is_array = self._check_text()
        self._encoding = settings.encoding
        if self._is_array and _has_byte_order_mark(file):  # DuckDB finds no array after one.
            self._encoding = "utf-8-sig"
        with self._opened() as (connection, arguments):
            objects = f"FROM read_json_objects({arguments}) LIMIT {_SAMPLE_ROWS}"
            sizes = f"SELECT count(*), sum(strlen(json)) FROM ({objects})"
            [(rows, nbytes)] = connection.sql(sizes).fetchall()
            self._batch_rows = self.batch_rows(rows, nbytes or 0)
            found, self._has_clashing_keys = (
                describe(connection, arguments, self._warn_of_empty_key) if rows else ([], False)
            )
            self._guessed = dict(found)
            if rows and not self._guessed:
                raise InvalidArgumentError("none of its rows has a key")
            self._input_types = {name: self._input_type(name) for name in self._guessed}
            self._kept_types = {name: _kept_type(kind) for name, kind in self._guessed.items()}
            self.schema = _schema(connection, arguments, self._input_types)
        self._inexact: Collection[str] = ()

    def _warn_of_empty_key(self) -> None:
        self.settings.warn(f"{self.file.path}: the values under an empty key are left out")

    def _check_text(self) -> bool:
        """Raise if the file is cut or damaged, and tell whether it is one array of rows.

        DuckDB takes the end of cut zstd data for the end of the file, and checks no checksum.
        """
        with open_text(self.file, self.settings.encoding) as stream:
            last_line = stream.read(4096)
            last_mark = last_line.rstrip()[-1:]
            is_array = bool(_ARRAY_OF_ROWS.match(last_line))
            while block := stream.read(_BLOCK_SIZE):
                last_line = (block if "\n" in block else last_line + block)[-_MAX_LINE_SIZE:]
                last_mark = block.rstrip()[-1:] or last_mark
        if is_array and last_mark != "]":
            raise DataLossError("it is cut short, since its array is not closed")
        last_line = last_line.rpartition("\n")[2]
        if last_line.strip() and not is_array and not self.settings.raises:
            try:
                json.loads(last_line)
            except (ValueError, RecursionError):
                raise DataLossError("it is cut short, in the middle of its last line") from None
        return is_array

    def _input_type(self, name: str) -> str:
        """Correct the SQL type that DuckDB has guessed for a key, by the input that it feeds."""
        kind = self._guessed[name]
        specs = (spec for key, spec in self.settings.expected.items() if fold(key) == fold(name))
        kinds = {spec.dtype.kind for spec in specs}
        if "O" in kinds and (kind.startswith("JSON") or "b64" in kind):
            return "JSON"
        if kinds & {"i", "u"} and kind.rstrip("[]") == "DOUBLE":
            # A single 2.0 makes the column DOUBLE, which would round its large integers.
            return kind.replace("DOUBLE", "VARCHAR")
        return _kept_type(kind)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        """Yield a connection, and the SQL arguments with which DuckDB's functions read the file."""
        with (
            unpacked(self.file, ("gzip", "zstd"), self._encoding) as (path, compression),
            duckdb_queries.connect() as connection,
        ):
            arguments = [
                duckdb_queries.literal(glob.escape(str(path.absolute()))),
                f"compression={duckdb_queries.literal(compression or 'uncompressed')}",
                "hive_partitioning=false",
            ]
            if not self.settings.raises and not self._is_array:
                arguments.append(f"format='newline_delimited', {SKIP_DAMAGE}")
            yield connection, ", ".join(arguments)

    def kept_types(self, names: Sequence[str]) -> Mapping[str, Any]:
        """Keep a column as text if a float would round one of its numbers, or if it stays JSON."""
        with self._opened() as (connection, arguments):
            self._inexact = self._find_inexact(connection, arguments, names)
            if self.settings.copies_json:
                self._kept_types = dict.fromkeys(names, "JSON")
            else:
                structs = (
                    n for n in names if self._has_clashing_keys and "STRUCT" in self._guessed[n]
                )
                self._kept_types.update(dict.fromkeys([*self._inexact, *structs], "VARCHAR"))
            schema = _schema(
                connection, arguments, {name: self._kept_types[name] for name in names}
            )
        return dict(zip(schema.names, schema.types, strict=True))

    def _find_inexact(self, connection: Any, arguments: str, names: Sequence[str]) -> set[str]:
        """Name the columns that have a number which DuckDB would round."""
        doubtful = {name for name in names if re.search("DOUBLE|JSON", self._guessed[name])}
        found: set[str] = set()
        if not doubtful:
            return found
        start = "[:,[]"
        if all(self._guessed[n] == "DOUBLE" and n.isascii() and n.isidentifier() for n in doubtful):
            start = rf'"(?:{"|".join(doubtful)})"\s*:'  # Then no other number need be looked at.
        pattern = duckdb_queries.literal(start + _LONG_NUMBER)
        number = "try_cast(string_split(found[2:], ':')[-1] AS DOUBLE)"
        query = f"""
            SELECT json FROM read_json_objects({arguments})
            WHERE len(list_filter(regexp_extract_all(json, {pattern}),
                lambda found: NOT ends_with(found, coalesce({number}::VARCHAR, '?')))) > 0
        """
        for lines in connection.sql(query).to_arrow_reader(self._batch_rows):
            for row in map(_exact_row, lines.column(0).to_pylist()):
                found.update(name for name in doubtful if exact_json.exceeds_floats(row.get(name)))
            if found == doubtful:
                break
        return found

    def batches_for(self, inputs: Sequence[str], kept: Sequence[str]) -> Iterator[Batch]:
        input_types = {name: self._input_types[name] for name in inputs}
        kept_types = {
            name: self._kept_types[name]
            for name in kept
            if self._kept_types[name] != input_types.get(name)
        }
        columns = [*_structs(input_types), *_structs(kept_types), *["json"] * bool(self._inexact)]
        with self._opened() as (connection, arguments):
            relation = connection.sql(f"""
                SELECT {", ".join(["coalesce(json_type(json) != 'OBJECT', true)", *columns])}
                FROM read_json_objects({arguments})
            """)
            for result in relation.to_arrow_reader(self._batch_rows):
                is_damaged, *structs = result.columns
                lines = structs.pop() if self._inexact else None
                values = (column for struct in structs for column in _fields(struct))
                table = result.select([])
                for name, column in islice(values, len(input_types)):
                    is_json = input_types[name] == "JSON"
                    field = pa.field(
                        name, column.type, metadata=text.HOLDS_JSON if is_json else None
                    )
                    table = table.append_column(field, column)
                damaged = dict.fromkeys(np.flatnonzero(is_damaged).tolist(), "is not a JSON object")
                yield Batch(table, damaged, {**dict(values), **self._exact_columns(lines)})

    def _exact_columns(self, lines: Any) -> dict[str, Any]:
        """Read the columns that DuckDB would round, as text."""
        if lines is None:
            return {}
        rows = list(map(_exact_row, lines.to_pylist()))
        write = exact_json.dumps if self.settings.copies_json else exact_json.as_text
        return {
            name: pa.array([write(row.get(name)) for row in rows], pa.string())
            for name in self._inexact
        }


def _has_byte_order_mark(file: TableFile) -> bool:
    with open_bytes(file) as stream:
        return bool(stream.read(3) == codecs.BOM_UTF8)


def _exact_row(line: str | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(row := exact_json.loads(line or ""), dict):
            return row
    return {}


def _kept_type(guessed: str) -> str:
    return _GUESSED.sub(lambda match: match[1] or "VARCHAR", guessed)


def _structs(types: Mapping[str, str]) -> list[str]:
    """Return SQL for structs that have the values of these keys, in these SQL types.

    DuckDB's structs ignore letter case, so keys that differ only in that go into separate ones.
    """
    structs: defaultdict[int, dict[str, str]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for name, kind in types.items():
        structs[seen[name.lower()]][name] = kind
        seen[name.lower()] += 1
    shapes = (duckdb_queries.literal(json.dumps(struct)) for struct in structs.values())
    return [f"json_transform(json, {shape})" for shape in shapes]


def _fields(structs: Any) -> Iterator[tuple[str, Any]]:
    return zip((field.name for field in structs.type), structs.flatten(), strict=True)


def _schema(connection: Any, arguments: str, types: Mapping[str, str]) -> Any:
    """Return the Arrow schema of keys that are read in these SQL types."""
    if not types:
        return pa.schema([])
    query = f"SELECT {', '.join(_structs(types))} FROM read_json_objects({arguments}) LIMIT 0"
    structs = connection.sql(query).to_arrow_reader().schema.types
    return pa.schema(field for struct in structs for field in struct)
