"""Writes batches as Parquet, Arrow IPC, CSV, TSV or JSON Lines."""

from __future__ import annotations

import lzma
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tfcy._messages import list_names
from tfcy._tables.formats import json_cells, paths, text
from tfcy.errors import InvalidArgumentError

ROW_GROUP_BYTES, ROW_GROUP_ROWS = 8 << 20, 1 << 17
_MAX_WAITING_BYTES = 64 << 20
# Scores and IDs hardly repeat. At this size the writer gives up looking for those that do.
_MAX_DICTIONARY_BYTES = 128 << 10
_FORMULA = r"^([\t\r]|\s*[-+=@])"
_NUMBER = r"^\s*[-+](\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"

Write = Callable[[Any], None]
Warn = Callable[[str], None]


def format_for(path: Path) -> tuple[str, str | None]:
    """Return the format and the compression for an output, or raise if it cannot be written."""
    kind, compression = paths.format_by_name(path)
    if kind is None or kind not in paths.WRITTEN_FORMATS or compression == "zip":
        endings = list_names(f".{name}" for name in paths.WRITTEN_FORMATS)
        raise InvalidArgumentError(
            f"the output's name must end in '/' or in one of {endings}: {str(path)!r}"
        )
    return kind, compression


@contextmanager
def opened(
    path: Path, stream: IO[bytes], schema: Any, raw_csv: bool, warn: Warn
) -> Iterator[Write]:
    """Yield a function that writes a batch to `stream`, in the format that `path` names.

    At the end, `warn` is told of any values that had to be changed.
    """
    kind, compression = format_for(path)
    with ExitStack() as stack:
        stack.enter_context(_explaining_types(kind))
        # Some writers close their stream, so they get a second descriptor of the file.
        sink: Any = stack.enter_context(os.fdopen(os.dup(stream.fileno()), "wb"))
        if compression == "xz" and kind != "parquet":
            sink = stack.enter_context(lzma.open(sink, "wb"))
        elif compression and kind != "parquet":
            sink = stack.enter_context(pa.CompressedOutputStream(sink, compression))
        if kind == "parquet":
            codec = compression if compression in ("gzip", "zstd", "lz4") else "snappy"
            yield stack.enter_context(_parquet(sink, schema, codec))
        elif kind == "arrow":
            yield stack.enter_context(_arrow(sink, schema, path.suffix.lower() == ".arrows"))
        elif kind == "jsonl":
            yield stack.enter_context(_json_lines(sink, schema, warn))
        else:
            separator = "\t" if kind == "tsv" else ","
            yield stack.enter_context(_csv(sink, schema, separator, raw_csv, warn))


@contextmanager
def _explaining_types(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise InvalidArgumentError(
            f"a column cannot be written as {kind}; leave it out of `keep`: {error}"
        ) from None


@contextmanager
def _parquet(sink: Any, schema: Any, codec: str) -> Iterator[Write]:
    """Write Parquet, collecting batches until they fill a row group."""
    waiting: list[Any] = []
    rows = nbytes = 0

    def flush() -> None:
        nonlocal rows, nbytes
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))
        waiting.clear()
        rows = nbytes = 0

    def write(batch: Any) -> None:
        nonlocal rows, nbytes
        # A column may keep all the others of the batch that was read alive, unless it is copied.
        batch = pa.record_batch([pa.concat_arrays([column]) for column in batch.columns], schema)
        waiting.append(batch)
        rows += len(batch)
        nbytes += batch.nbytes
        if rows >= ROW_GROUP_ROWS or nbytes >= ROW_GROUP_BYTES:
            flush()

    with pq.ParquetWriter(
        sink, schema, compression=codec, dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES
    ) as writer:
        yield write
        flush()


@contextmanager
def _arrow(sink: Any, schema: Any, is_stream: bool) -> Iterator[Write]:
    """Write Arrow IPC. A column has one dictionary, which later batches may only extend.

    Arrow cannot extend an empty one, so the first batches wait until each dictionary has a value.
    """
    dictionaries: dict[int, Any] = {}
    waiting: list[Any] = []

    def extended(position: int, column: Any) -> Any:
        if not pa.types.is_dictionary(column.type):
            return column
        known = dictionaries.setdefault(position, column.dictionary)
        if known.equals(column.dictionary):
            return column
        is_new = pc.invert(pc.is_in(column.dictionary, known))
        known = dictionaries[position] = pa.concat_arrays([known, column.dictionary.filter(is_new)])
        indices = pc.index_in(column.dictionary, known).take(column.indices)
        return pa.DictionaryArray.from_arrays(
            indices.cast(column.type.index_type), known, ordered=column.type.ordered
        )

    def with_dictionaries(batch: Any) -> Any:
        return pa.record_batch([extended(*item) for item in enumerate(batch.columns)], schema)

    def flush() -> None:
        for batch in waiting:
            writer.write_batch(with_dictionaries(batch))
        waiting.clear()

    def write(batch: Any) -> None:
        waiting.append(with_dictionaries(batch))
        is_ready = all(map(len, dictionaries.values()))
        if is_ready or sum(batch.nbytes for batch in waiting) > _MAX_WAITING_BYTES:
            flush()

    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    new = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with new(sink, schema, options=options) as writer:
        yield write
        flush()


@contextmanager
def _json_lines(sink: Any, schema: Any, warn: Warn) -> Iterator[Write]:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InvalidArgumentError(
            f"several columns have the name {list_names(repeated)}, but a JSON object has each key "
            "once; write CSV or Arrow"
        )
    encoder = json_cells.Encoder(is_strict=True)

    def write(batch: Any) -> None:
        members = [
            encoder.checked(column) if field.metadata == text.HOLDS_JSON else encoder.encode(column)
            for field, column in zip(schema, batch.columns, strict=True)
        ]
        lines = json_cells.objects(schema.names, members, len(batch), end="\n")
        all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
        sink.write(pc.binary_join(all_lines, pa.scalar("", lines.type))[0].as_buffer())

    yield write
    if encoder.not_finite:
        warn(
            f"{encoder.not_finite} value(s) are NaN or infinite, which JSON cannot hold, and are "
            "written as null; Parquet, Arrow and CSV keep them"
        )


@contextmanager
def _csv(sink: Any, schema: Any, separator: str, is_raw: bool, warn: Warn) -> Iterator[Write]:
    encoder = json_cells.Encoder(is_strict=False)
    formulas = 0

    def as_cells(column: Any) -> Any:
        nonlocal formulas
        column = json_cells.plain(column)
        if pa.types.is_nested(column.type):
            return encoder.encode(column)
        if json_cells.is_binary(column.type):
            column = json_cells.as_base64(column)
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        if is_raw or not is_text or not (is_formula := _find_formulas(column)).true_count:
            return column
        formulas += is_formula.true_count
        return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)

    def convert(batch: Any) -> Any:
        return pa.record_batch(list(map(as_cells, batch.columns)), names)

    names = as_cells(pa.array(schema.names, pa.string())).to_pylist()
    cells = convert(pa.record_batch([pa.nulls(0, field.type) for field in schema], schema))
    options = pyarrow.csv.WriteOptions(delimiter=separator)
    with closing(pyarrow.csv.CSVWriter(sink, cells.schema, write_options=options)) as writer:
        yield lambda batch: writer.write_batch(convert(batch))
    if formulas:
        warn(
            f"{formulas} cell(s) got an apostrophe in front, so that a spreadsheet does not run "
            "them as formulas; `raw_csv=True` or --raw-csv writes them unchanged"
        )


def _find_formulas(strings: Any) -> Any:
    """Tell for each string whether a spreadsheet would run it. A signed number is no formula."""
    is_formula = pc.match_substring_regex(strings, _FORMULA)
    if not is_formula.true_count:
        return is_formula
    return pc.and_not(is_formula, pc.match_substring_regex(strings, _NUMBER))
