"""`Dataset`, which reads several files as one table, in batches that are ready for a `Scorer`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcy._formats import identity
from tfcy._messages import list_names
from tfcy._tables.columns import containers
from tfcy._tables.columns.containers import Table
from tfcy._tables.columns.nested import Column, Report
from tfcy._tables.formats import text
from tfcy._tables.formats.csv_reader import CsvReader
from tfcy._tables.formats.opening import naming, open_reader
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import Batch, Reader, Settings
from tfcy._tables.jobs import kept
from tfcy._tables.jobs.options import JobOptions
from tfcy._tables.matching import column_rule, column_values
from tfcy._tables.matching.column_rule import Holds, Match, fold
from tfcy._tables.matching.column_values import Source
from tfcy._tables.scoring.inputs import BadRows, Inputs
from tfcy._tables.scoring.scorer import Scorer
from tfcy.errors import InvalidArgumentError

_BATCHES_BETWEEN_RELEASES = 16
# A column in a file: its name, and the number of earlier columns of the same name.
_ColumnId = tuple[str, int]
Part = tuple[TableFile | None, Inputs, list[Any]]
"""A batch's file, unless it is from several, with its inputs and its kept columns."""


class Dataset:
    """Several files, read one after another as one table.

    The columns are those of all files. A file may lack a kept column, and then has nulls in it. The
    partition columns in `implied` are not kept. `beside` is the schema of the results that others
    will read with this one's. A kept column gets its type from there, if that holds its values.
    """

    def __init__(
        self,
        files: Sequence[TableFile],
        scorer: Scorer,
        settings: Settings,
        options: JobOptions,
        implied: Collection[str],
        beside: Any = None,
    ) -> None:
        self.files, self._scorer, self._settings, self._options = files, scorer, settings, options
        self._names: list[str] = []
        self._readers: list[Reader] = []
        self._column_ids: list[dict[int, _ColumnId]] = []
        self._open_files()
        self._positions = {reader.file.path: at for at, reader in enumerate(self._readers)}
        self._batch_numbers = count(1)
        stored = len(self._names)
        partitions = (name for reader in self._readers for name in reader.file.partition)
        self._names += [name for name in dict.fromkeys(partitions) if name not in self._names]
        self._partitions = range(stored, len(self._names))
        self._match = Match([], [])
        if self._readers:
            with naming(self._readers[0].file):
                self._match = self._find_match(implied)
            self._check_input_columns()
        self._check_names_are_free(implied)
        self._copied_schema = self._kept_schema({field.name: field.type for field in beside or ()})
        self.kept_schema = pa.schema([*self._copied_schema, *self._added_fields()])
        fed = [(s.key, [self._names[at] for at in s.positions]) for s in self._match.sources]
        digest = identity.digest(fed, [(f.name, str(f.type)) for f in self.kept_schema])
        self._digest = digest[: len(digest) // 2]

    def _open_files(self) -> None:
        """Open each file that has columns. Those with the same columns share one schema."""
        known: dict[bytes, tuple[Any, dict[int, _ColumnId]]] = {}
        for file in self.files:
            with naming(file):
                reader = open_reader(file, self._settings)
            schema = reader.schema.remove_metadata()
            if not len(schema):
                continue
            if (key := schema.serialize().to_pybytes()) not in known:
                known[key] = schema, self._add_columns(schema.names)
            reader.schema, column_ids = known[key]
            self._readers.append(reader)
            self._column_ids.append(column_ids)

    def count_rows(self, files: Sequence[TableFile]) -> int | None:
        """Return the number of rows in some of the files, if each of them tells."""
        positions = (self._positions[file.path] for file in files if file.path in self._positions)
        counts = [self._readers[at].rows for at in positions]
        return None if None in counts else sum(rows or 0 for rows in counts)

    def digest_columns(self, file: TableFile) -> str:
        """Return a digest of the columns that are fed and kept. Its second half is the file's."""
        label = identity.digest(self._options.source_column and file.label)
        return self._digest + label[len(self._digest) :]

    def has_columns(self, digest: str) -> bool:
        """Tell whether a digest from `digest_columns` is that of any file with these columns."""
        return digest.startswith(self._digest)

    def _check_names_are_free(self, implied: Collection[str]) -> None:
        """Raise if a reader would put a partition's value in the place of a new column."""
        outputs = map(self._scorer.column_name, self._scorer.outputs)
        if clashing := {*outputs, *self._options.added_columns}.intersection(implied):
            raise InvalidArgumentError(
                f"the results' folders give the column {list_names(clashing)}, so no new column "
                "can have that name; an output gets another with `rename` (--rename)"
            )

    def _added_fields(self) -> list[Any]:
        """Return the fields that say where each row comes from."""
        options, scorer = self._options, self._scorer
        taken = {*self._copied_schema.names, *map(scorer.column_name, scorer.outputs)}
        if clashing := taken.intersection(options.added_columns):
            raise InvalidArgumentError(
                f"the result already has a column {list_names(clashing)}; choose another name for "
                "the source file or the row number"
            )
        fields = (options.source_column, pa.string()), (options.row_column, pa.int64())
        return [pa.field(name, kind) for name, kind in fields if name is not None]

    def _add_columns(self, names: Sequence[str]) -> dict[int, _ColumnId]:
        """Add a file's new columns to the dataset, and map positions to the file's columns.

        A name in another letter case matches a known column, unless the file has that one too.
        """
        known = {column_id: at for at, column_id in enumerate(_identify(self._names))}
        absent = {fold(name): at for (name, _), at in known.items() if name not in names}
        found = {}
        for column_id in _identify(names):
            position = (
                known[column_id] if column_id in known else absent.pop(fold(column_id[0]), None)
            )
            if position is None:
                position = len(self._names)
                self._names.append(column_id[0])
            found[position] = column_id
        return found

    def _find_match(self, implied: Collection[str]) -> Match:
        index = {name for reader in self._readers for name in reader.index}
        by_name_only = [at for at, name in enumerate(self._names) if name in index]
        match = self._scorer.rule.match(
            self._names, self._holds, by_name_only={*by_name_only, *self._partitions}
        )
        if self._scorer.keep is None:
            match = match._replace(kept=[at for at in match.kept if not self._is_filler(at)])
        left_out = [at for at in self._partitions if self._names[at] in implied]
        match = match._replace(kept=[at for at in match.kept if at not in left_out])
        self._scorer.kept_names(self._names, match)
        return match

    def _files_with(self, position: int) -> Iterator[tuple[Reader, _ColumnId]]:
        """Yield the reader of each file that stores a column, with the column's ID there."""
        for reader, column_ids in zip(self._readers, self._column_ids, strict=True):
            if position in column_ids:
                yield reader, column_ids[position]

    def _is_filler(self, position: int) -> bool:
        for reader, (name, _) in self._files_with(position):
            with naming(reader.file):
                if not reader.is_filler(name):
                    return False
        return position not in self._partitions

    def _check_input_columns(self) -> None:
        """Raise if a file lacks a column that feeds an input. It is more likely misspelled."""
        positions = [at for source in self._match.sources for at in source.positions]
        for reader, column_ids in zip(self._readers, self._column_ids, strict=True):
            names = (self._names[at] for at in positions if at not in column_ids)
            missing = [name for name in names if name not in reader.file.partition]
            if missing and reader.rows != 0:
                raise InvalidArgumentError(
                    f"{reader.file.path}: it has no column {list_names(missing)}, which other "
                    f"files have; it has {list_names(reader.schema.names)}"
                )

    def _holds(self, position: int) -> Holds:
        """Say what a column holds, judging by the first file that has it, and has rows."""
        files = sorted(self._files_with(position), key=lambda found: found[0].rows == 0)
        for reader, column_id in files:
            at = _index(reader.schema, column_id)
            if isinstance(reader, CsvReader):
                return text.holds(reader.sample[at])
            if reader.file.format == "tfrecord":
                with naming(reader.file):
                    return _holds_in_examples(reader, column_id[0])
            return column_rule.holds(pa.nulls(0, reader.schema.field(at).type))
        return Holds.OTHER

    def _kept_schema(self, beside: Mapping[str, Any]) -> Any:
        """Choose for each kept column a type that holds its values from all the files."""
        stored = {
            at: kept.common_type(self._names[at], found) for at, found in self._stored_types()
        }
        spelled = {at: kept.TextType(stored.get(at)) for at in self._match.kept}
        # Text that is written as text again needs no type, unless other files give it one.
        surveyed = [at for at in spelled if at in stored or not self._settings.writes_text]
        for reader, column_ids in zip(self._readers, self._column_ids, strict=True):
            if isinstance(reader, CsvReader):
                with naming(reader.file):
                    in_file = {at: column_ids[at] for at in surveyed if at in column_ids}
                    self._survey_text(reader, in_file, spelled)
        for at in surveyed:
            pairs = zip(self._readers, self._column_ids, strict=True)
            values = {r.file.partition.get(self._names[at]) for r, ids in pairs if at not in ids}
            spelled[at].add(pa.array(values, pa.string()))
        types = {at: own.type_beside(beside.get(self._names[at])) for at, own in spelled.items()}
        return pa.schema(
            pa.field(self._names[at], kind, metadata=self._metadata(at))
            for at, kind in types.items()
        )

    def _stored_types(self) -> Iterator[tuple[int, dict[Any, TableFile]]]:
        """Yield each kept column that has types in its files, and those types with a file each."""
        stored: dict[int, dict[Any, TableFile]] = {at: {} for at in self._match.kept}
        for reader, column_ids in zip(self._readers, self._column_ids, strict=True):
            in_file = {at: column_ids[at] for at in stored if at in column_ids}
            if isinstance(reader, CsvReader) or not in_file:
                continue
            with naming(reader.file):
                types = reader.kept_types([name for name, _ in in_file.values()])
            for at, column_id in in_file.items():
                own = reader.schema.field(_index(reader.schema, column_id)).type
                kind = kept.writable(types.get(column_id[0], own), len(self._readers) > 1)
                stored[at].setdefault(kind, reader.file)
        return ((at, found) for at, found in stored.items() if found)

    def _metadata(self, position: int) -> Any:
        """Return a kept field's metadata, which may name a type such as pandas's periods."""
        if position in self._partitions:
            return None
        if self._settings.copies_json:
            return text.HOLDS_JSON
        first, *others = (
            reader.schema.field(_index(reader.schema, column_id)).metadata or {}
            for reader, column_id in self._files_with(position)
        )
        is_shared = all(other == first for other in others)
        return first if is_shared and b"ARROW:extension:name" in first else None

    def _survey_text(
        self, reader: Reader, columns: dict[int, _ColumnId], types: dict[int, kept.TextType]
    ) -> None:
        """Show a CSV file's cells to the types of these columns, until all are known to be text."""
        columns = {at: column_id for at, column_id in columns.items() if not types[at].is_settled}
        if not columns:
            return
        for batch in reader.batches([name for name, _ in columns.values()]):
            for at, column_id in columns.items():
                types[at].add(batch.table.column(_index(batch.table.schema, column_id)))
            if all(types[at].is_settled for at in columns):
                return

    def parts(self, file: TableFile) -> Iterator[Part]:
        """Yield the batches of one of the files."""
        if (position := self._positions.get(file.path)) is None:
            return
        reader, column_ids = self._readers[position], self._column_ids[position]
        fed = {at for source in self._match.sources for at in source.positions}
        input_names, kept_names = (
            list(dict.fromkeys(column_ids[at][0] for at in sorted(group) if at in column_ids))
            for group in (fed, self._match.kept)
        )
        first_row = 0
        with naming(file):
            for batch in reader.batches_for(input_names, kept_names):
                table = self._with_all_columns(batch.table, reader, column_ids, fed)
                inputs = self._inputs(table, batch, reader, first_row)
                added = self._added_columns(file, first_row, len(table))
                yield file, inputs, [*self._kept_columns(batch, reader, column_ids), *added]
                first_row += len(table)
                if not next(self._batch_numbers) % _BATCHES_BETWEEN_RELEASES:
                    # Arrow keeps the memory that one thread allocates and another frees.
                    pa.default_memory_pool().release_unused()

    def _added_columns(self, file: TableFile, first_row: int, rows: int) -> Iterator[Any]:
        if self._options.source_column is not None:
            yield pa.repeat(file.label, rows)
        if self._options.row_column is not None:
            yield pa.array(np.arange(first_row, first_row + rows))

    def _kept_columns(
        self, batch: Batch, reader: Reader, column_ids: dict[int, _ColumnId]
    ) -> Iterator[Any]:
        """Yield a batch's kept columns, in the types that they have in the output."""
        table = batch.table
        for at, field in zip(self._match.kept, self._copied_schema, strict=True):
            if at not in column_ids:
                value = reader.file.partition.get(field.name)
                if value is None:
                    yield pa.nulls(len(table), field.type)
                    continue
                value = json.dumps(value) if field.metadata == text.HOLDS_JSON else value
                yield kept.from_text(pa.repeat(value, len(table)), field.type)
                continue
            column = batch.kept.get(column_ids[at][0])
            column = (
                table.column(_index(table.schema, column_ids[at])) if column is None else column
            )
            is_csv = isinstance(reader, CsvReader)
            yield (
                kept.from_text(column, field.type)
                if is_csv
                else kept.cast(column, field, reader.file.format)
            )

    def _with_all_columns(
        self, table: Any, reader: Reader, column_ids: dict[int, _ColumnId], needed: set[int]
    ) -> Any:
        """Give a file's batch the dataset's columns, with nulls for those absent or not needed."""
        nothing = pa.nulls(len(table))
        schema = table.schema
        columns, fields = [], []
        for at, name in enumerate(self._names):
            column, metadata = nothing, None
            if at in needed and at in column_ids:
                index = _index(schema, column_ids[at])
                column, metadata = table.column(index), schema.field(index).metadata
            elif at in needed and name in reader.file.partition:
                column = pa.repeat(pa.scalar(reader.file.partition[name], pa.string()), len(table))
            columns.append(column)
            fields.append(pa.field(name, column.type, metadata=metadata))
        return pa.record_batch(columns, pa.schema(fields))

    def _inputs(self, table: Any, batch: Batch, reader: Reader, first_row: int) -> Inputs:
        bad = BadRows(self._scorer.raises, first_row)
        for row, problem in batch.damaged.items():
            bad.reporter("the row")(np.array([row]), problem)

        def convert(source: Source, position: int, report: Report) -> Column:
            array, field = table.column(position), table.schema.field(position)
            if reader.file.format == "tfrecord" and position not in self._partitions:
                return _read_feature(array, source, report)
            if reader.is_text or position in self._partitions:
                return text.read(array, field, source, self._settings.decimal, report)
            return containers.read(array, report)

        def converter(source: Source) -> column_values.Convert | None:
            is_typed = reader.file.format in ("parquet", "arrow")
            if is_typed and not any(at in self._partitions for at in source.positions):
                return None
            return partial(convert, source)

        return self._scorer.read(Table(table), self._match.sources, len(table), bad, converter)


def _identify(names: Sequence[str]) -> list[_ColumnId]:
    seen: Counter[str] = Counter()
    column_ids = []
    for name in names:
        column_ids.append((name, seen[name]))
        seen[name] += 1
    return column_ids


def _index(schema: Any, column_id: _ColumnId) -> int:
    return schema.get_all_field_indices(column_id[0])[column_id[1]]  # type: ignore[no-any-return]


def _holds_in_examples(reader: Reader, name: str) -> Holds:
    column = next(reader.batches([name])).table[name]
    if pa.types.is_list(column.type) and (pc.max(column.value_lengths()).as_py() or 0) <= 1:
        column = column.flatten()
    return column_rule.holds(column)


def _read_feature(array: Any, source: Source, report: Report) -> Column:
    """Read an Example's feature, which stores a scalar as a list, and a bool as an integer."""
    if pa.types.is_list(array.type):
        if source.spec.dtype == np.bool_ and array.type.value_type == pa.int64():
            array = array.cast(pa.list_(pa.bool_()))
        if source.is_matrix or source.spec.shape == ():
            lengths = array.value_lengths().fill_null(0).to_numpy()
            if (several := np.flatnonzero(lengths > 1)).size:
                report(several, "has several values, but one is expected")
            array = kept.only_values(array)
    return containers.read(array, report)
