"""Reads TFRecord files of `tf.Example`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from tfcy import protos
from tfcy._formats.records import read_records
from tfcy._tables.formats.compression import unpacked
from tfcy._tables.formats.example_parser import parse_examples
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import Batch, Reader, Settings
from tfcy._tables.matching.column_rule import fold
from tfcy.errors import InvalidArgumentError
from tfcy.specs import TensorSpec

_SAMPLE_RECORDS = 64
_TYPES = {"int64_list": pa.int64(), "float_list": pa.float32(), "bytes_list": pa.binary()}
_KINDS = {arrow_type: kind for kind, arrow_type in _TYPES.items()}


class ExampleReader(Reader):
    """Reads a TFRecord file, with a column of lists for each feature.

    If the model takes serialized Examples, the records themselves are one more column.
    """

    def __init__(self, file: TableFile, settings: Settings) -> None:
        super().__init__(file, settings)
        self._types: dict[str, Any] = {}
        sizes = [len(record) for [record] in islice(self._records(1), _SAMPLE_RECORDS)]
        self._batch_rows = self.batch_rows(len(sizes), sum(sizes))
        self._find_features()
        self._specs = {fold(name): spec for name, spec in settings.expected.items()}
        self._record_column = settings.record_input
        if fold(self._record_column) in map(fold, self._types):
            self._record_column = None
        if self._record_column is None and (len(self._specs) > 1 or not self._types):
            self._add_empty_features()
        fields = [(name, pa.list_(kind)) for name, kind in self._types.items()]
        if self._record_column:
            fields.append((self._record_column, pa.binary()))
        if sizes and not fields:
            raise InvalidArgumentError("none of its records is an Example with features")
        self.schema = pa.schema(fields if sizes else [])

    def _find_features(self) -> None:
        """Read until every wanted feature has been seen. The first value of each gives its type."""
        keep = self.settings.keep
        wanted = None if keep is None else {*self.settings.expected, *keep}
        for records in self._records(self._batch_rows):
            with suppress(DecodeError, UnicodeDecodeError):
                # Joined messages parse as one that has the features of them all.
                joined = protos.Example.FromString(b"".join(records))
                if self._types.keys() >= {*joined.features.feature}:
                    continue
            self._add_features(records)
            if wanted is not None and self._types.keys() >= wanted - {self.settings.record_input}:
                return

    def _add_features(self, records: Sequence[bytes]) -> None:
        for features in map(_features, records):
            for name in sorted({*features} - self._types.keys()):
                if kind := features[name].WhichOneof("kind"):
                    self._types[name] = _TYPES[kind]

    def _add_empty_features(self) -> None:
        """Add the sparse and ragged inputs that no record has. Each of their rows is empty."""
        for name, spec in self.settings.expected.items():
            is_absent = isinstance(name, str) and fold(name) not in map(fold, self._types)
            if is_absent and _may_be_empty(spec):
                self._types[name] = _type_for(spec)

    def _records(self, count: int) -> Iterator[list[bytes]]:
        with unpacked(self.file, ("gzip",)) as (path, _), closing(read_records(path)) as records:
            while batch := list(islice(records, count)):
                yield batch

    def kept_types(self, names: Sequence[str]) -> Mapping[str, Any]:
        """Read the whole file to choose the features' types.

        A feature is a scalar if it never has more values, and text if it is always UTF-8.
        """
        names = [name for name in names if name in self._types]
        if not names:
            return {}
        lists, binary = set(), set()
        for table, *_ in self.batches(names):
            for name in names:
                if (pc.max(table[name].value_lengths()).as_py() or 0) > 1:
                    lists.add(name)
                if self._types[name] == pa.binary() and not _is_text(table[name].flatten()):
                    binary.add(name)
        types = {}
        for name in names:
            is_text = self._types[name] == pa.binary() and name not in binary
            kind = pa.string() if is_text else self._types[name]
            types[name] = pa.list_(kind) if name in lists else kind
        return types

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        features = [name for name in names if name in self._types]
        for records in self._records(self._batch_rows):
            columns, damaged = self._parse(records, features) if features else ({}, {})
            if self._record_column is not None or not columns:
                columns[self._record_column or ""] = pa.array(records, pa.binary())
            yield Batch(pa.record_batch(columns), damaged)

    def _parse(
        self, records: list[bytes], names: Sequence[str]
    ) -> tuple[dict[str, Any], dict[int, str]]:
        """Return the columns, and the reasons of the bad records, which are read as empty ones."""
        kinds = {name: _KINDS[self._types[name]] for name in names}
        parsed, problems = parse_examples(records, kinds)
        columns = {}
        for name in names:
            splits, data, offsets = parsed[name]
            buffers = [pa.py_buffer(part) for part in (offsets, data) if part is not None]
            items = pa.Array.from_buffers(self._types[name], int(splits[-1]), [None, *buffers])
            spec = self._specs.get(fold(name))
            is_missing = None if spec and _may_be_empty(spec) else pa.array(np.diff(splits) == 0)
            columns[name] = pa.ListArray.from_arrays(splits, items, mask=is_missing)
        prefix = "is not an Example like the others"
        return columns, {row: f"{prefix}: {problem[:200]}" for row, problem in problems.items()}


def _features(record: bytes) -> Mapping[str, Any]:
    try:
        return protos.Example.FromString(record).features.feature  # type: ignore[no-any-return]
    except (DecodeError, UnicodeDecodeError):
        return {}  # The parser will report this record, with its number.


def _may_be_empty(spec: TensorSpec) -> bool:
    """Tell whether a missing feature is an empty list for this input, and not a null."""
    return type(spec) is not TensorSpec


def _type_for(spec: TensorSpec) -> Any:
    return {"O": pa.binary(), "f": pa.float32()}.get(spec.dtype.kind, pa.int64())


def _is_text(strings: Any) -> bool:
    try:
        strings.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True
