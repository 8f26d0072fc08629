"""Reads Parquet and Arrow's IPC formats, whose columns have types of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfcy._tables.formats.compression import unpacked
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import BATCH_ROWS, Batch, Reader, Settings
from tfcy.errors import DataLossError, InvalidArgumentError

_BUFFER_BYTES = 256 << 10
_MAX_DICTIONARY_BYTES = 256 << 10  # pyarrow copies the dictionary for each batch.
_UNNAMED_INDEX = "__index_level_0__"
_END_OF_STREAM = bytes(4)  # A message of no length.


class _TypedReader(Reader):
    """Adds the index of a pandas frame, which is only described if it counts in even steps."""

    def _set_schema(self, schema: Any) -> None:
        described = (schema.pandas_metadata or {}).get("index_columns", ())
        self.schema, self.index = schema, [name for name in described if isinstance(name, str)]
        self._range_name, self._range = None, range(0)
        for index in described:
            if isinstance(index, dict) and index.get("kind") == "range":
                name = _UNNAMED_INDEX if index["name"] is None else str(index["name"])
                numbers = range(index["start"], index["stop"], index["step"])
                # A part of a frame may still have the description of the whole.
                if name not in schema.names and len(numbers) == self._count_rows():
                    self._range_name, self._range, self.index = name, numbers, [name]
                    self.schema = schema.append(pa.field(name, pa.int64()))

    def _count_rows(self) -> int:
        raise NotImplementedError

    def _stored_batches(self, names: Sequence[str]) -> Iterator[Batch]:
        raise NotImplementedError

    def is_filler(self, name: str) -> bool:
        return name == self._range_name == _UNNAMED_INDEX and self._range == range(len(self._range))

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        numbers = self._range
        for batch in self._stored_batches([name for name in names if name != self._range_name]):
            if self._range_name in names:
                own, numbers = numbers[: len(batch.table)], numbers[len(batch.table) :]
                column = pa.array(np.arange(own.start, own.stop, own.step))
                batch = batch._replace(table=batch.table.append_column(self._range_name, column))
            yield batch


class ParquetReader(_TypedReader):
    """Reads a Parquet file, a part of a row group at a time.

    Spark and Hive store a timestamp as INT96, which holds any year to the nanosecond. Arrow has
    either the years or the nanoseconds, so each such column is read in the unit that it needs.
    """

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        with self._opened() as parquet:
            self.rows = parquet.metadata.num_rows
            self._set_schema(parquet.schema_arrow)
            self._has_int96 = any(column.physical_type == "INT96" for column in parquet.schema)
            self._repetitive = _repetitive_strings(parquet) if self.rows > BATCH_ROWS else []
        self._in_nanoseconds: list[str] = []
        self._encoded: list[int] = []

    def _count_rows(self) -> int:
        return self.rows or 0

    @contextmanager
    def _opened(self, int96_unit: str = "us", encoded: Sequence[int] = ()) -> Iterator[Any]:
        # With a buffer, pyarrow reads a large row group a page at a time.
        with (
            unpacked(self.file) as (path, _),
            pa.OSFile(str(path)) as stream,
            pq.ParquetFile(
                stream,
                read_dictionary=encoded,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            ) as parquet,
        ):
            yield parquet

    def _read(
        self, names: Sequence[str], int96_unit: str = "us", encoded: Sequence[int] = ()
    ) -> Iterator[Any]:
        with self._opened(int96_unit, encoded) as parquet:
            for number in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                chunks = map(group.column, range(group.num_columns))
                # Values that repeat take far more room in memory than in the file.
                nbytes = sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks)
                size = self.batch_rows(group.num_rows, nbytes)
                yield from parquet.iter_batches(size, [number], names, False)

    def batches_for(self, inputs: Sequence[str], kept: Sequence[str]) -> Iterator[Batch]:
        self._encoded = [at for at, name in self._repetitive if name not in kept]
        return super().batches_for(inputs, kept)

    def _stored_batches(self, names: Sequence[str]) -> Iterator[Batch]:
        tables = self._read(names, encoded=self._encoded)
        if not self._in_nanoseconds:
            yield from map(Batch, tables)
            return
        for table, kept in zip(tables, self._read(self._in_nanoseconds, "ns"), strict=True):
            yield Batch(table, kept=dict(zip(kept.schema.names, kept.columns, strict=True)))

    def kept_types(self, names: Sequence[str]) -> Mapping[str, Any]:
        if not self._has_int96:
            return {}
        with self._opened("ns") as parquet:
            fields = zip(parquet.schema_arrow, self.schema, strict=False)
            types = {own.name: own.type for own, other in fields if own.type != other.type}
        self._in_nanoseconds = [n for n in names if n in types and self._needs_nanoseconds(n)]
        return {name: types[name] for name in self._in_nanoseconds}

    def _needs_nanoseconds(self, name: str) -> bool:
        has_nanoseconds = has_far_years = False
        for coarse, fine in zip(self._read([name]), self._read([name], "ns"), strict=True):
            for micros, nanos in zip(_times(coarse[0]), _times(fine[0]), strict=True):
                if micros.type != nanos.type:
                    micros, nanos = (
                        c.drop_null().view(pa.int64()).to_numpy() for c in (micros, nanos)
                    )
                    # Both sides wrap around alike, so this holds for every year.
                    has_nanoseconds |= (micros * 1000 != nanos).any()
                    has_far_years |= (abs(micros) >= np.iinfo(np.int64).max // 1000).any()
        if has_nanoseconds and has_far_years:
            raise InvalidArgumentError(
                f"the column {name!r} has both nanoseconds and years outside 1678 to 2261, which "
                "no timestamp of Arrow's holds; leave it out of `keep`"
            )
        return has_nanoseconds


def _repetitive_strings(parquet: Any) -> list[tuple[int, str]]:
    """List the position and name of each flat column of strings that has small dictionaries.

    Those are faster to read as categories. A plain string takes at least four bytes, for its size.
    """

    def is_repetitive(chunk: Any) -> bool:
        if not chunk.has_dictionary_page or chunk.total_uncompressed_size >= 4 * chunk.num_values:
            return False
        return bool(chunk.data_page_offset - chunk.dictionary_page_offset <= _MAX_DICTIONARY_BYTES)

    plain = {f.name for f in parquet.schema_arrow if f.type in (pa.string(), pa.large_string())}
    found = [(at, c.name) for at, c in enumerate(parquet.schema) if c.name == c.path in plain]
    groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    large = [group for group in groups if group.num_rows > BATCH_ROWS]
    if 2 * len(large) < len(groups):
        return []
    return [(at, name) for at, name in found if all(is_repetitive(g.column(at)) for g in large)]


def _times(column: Any) -> Iterator[Any]:
    """Yield the arrays of timestamps in a column, at any depth."""
    if pa.types.is_timestamp(column.type):
        yield column
    elif pa.types.is_struct(column.type):
        for field in column.flatten():
            yield from _times(field)
    elif pa.types.is_nested(column.type):
        yield from _times(column.values)


class ArrowReader(_TypedReader):
    """Reads either of Arrow's IPC formats, the file or the stream."""

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        with self._opened() as (schema, _):
            self._set_schema(schema)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        with unpacked(self.file) as (path, _), pa.OSFile(str(path)) as stream:
            is_file_format = stream.read(6) == b"ARROW1"
            stream.seek(0)
            if is_file_format:
                reader = pa.ipc.open_file(stream)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(stream)
                yield reader.schema, _whole_stream(reader, stream)

    def _count_rows(self) -> int:
        with self._opened() as (_, stored):
            return sum(map(len, stored))

    def _stored_batches(self, names: Sequence[str]) -> Iterator[Batch]:
        with self._opened() as (_, stored):
            for table in stored:
                table.validate(full=True)  # Arrow would otherwise trust the file's offsets.
                size = self.batch_rows(len(table), table.nbytes)
                for start in range(0, len(table), size):
                    yield Batch(table.slice(start, size))


def _whole_stream(reader: Any, stream: Any) -> Iterator[Any]:
    """Yield the batches, and check the end. Arrow takes a cut between two batches for the end."""
    after_batches = stream.tell()
    for table in reader:
        after_batches = stream.tell()
        yield table
    end = stream.tell()
    if end < stream.size():
        raise DataLossError("it goes on after the end of its stream")
    if end == after_batches or stream.read_at(4, end - 4) != _END_OF_STREAM:
        raise DataLossError("it is cut short, since the mark of its end is missing")
