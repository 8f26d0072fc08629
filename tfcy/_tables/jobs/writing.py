"""Gives all the batches of a job one schema, and writes them on a thread of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tfcy._tables.formats import writers
from tfcy._tables.jobs.streaming import Scored
from tfcy._tables.scoring import frames
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores, Summary
from tfcy.errors import InvalidArgumentError

_MAX_BYTES_UNTYPED = 64 << 20


class Piece(NamedTuple):
    """A record batch of the output. One without rows ends each file."""

    batch: Any
    bad_rows: int = 0
    is_end: bool = False


def typed_pieces(
    scorer: Scorer, scored: Iterable[Scored | None], kept_schema: Any, earlier: Any = None
) -> Iterator[Piece]:
    """Yield a piece for each batch, and one for each None, which ends a file.

    A signature may leave an output's rank open, so the first good row decides the types, unless
    `earlier` is the schema of a file that the job has already finished.
    """

    def as_batch(scores: Scores, kept: list[Any]) -> Any:
        outputs = frames.arrow_outputs(scorer, scores, kept_schema.names)
        schema = pa.schema([*kept_schema, *((key, array.type) for key, array in outputs.items())])
        return pa.record_batch([*kept, *outputs.values()], schema)

    def released() -> Iterator[Piece]:
        for piece in waiting:
            yield piece._replace(batch=_with_schema(piece.batch, schema))
        waiting.clear()

    no_rows = as_batch(Scores(0, {}, []), [pa.nulls(0, field.type) for field in kept_schema])
    schema = earlier and pa.schema([*kept_schema, *list(earlier)[len(kept_schema) :]])
    waiting: list[Piece] = []
    nbytes = 0
    for item in scored:
        if item is None:
            waiting.append(Piece(no_rows, is_end=True))
        else:
            waiting.append(piece := Piece(as_batch(*item), len(item.scores.reasons)))
            if schema is None:
                nbytes += piece.batch.nbytes
                if piece.bad_rows < len(piece.batch) or nbytes >= _MAX_BYTES_UNTYPED:
                    schema = piece.batch.schema
        if schema is not None:
            yield from released()
    schema = schema or no_rows.schema
    yield from released()


def _with_schema(batch: Any, schema: Any) -> Any:
    if batch.schema == schema:
        return batch
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            if column.type != field.type:
                is_null = column.null_count == len(column)
                column = pa.nulls(len(column), field.type) if is_null else column.cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise InvalidArgumentError(
                f"output {field.name!r} was {field.type} for the first rows, and is {column.type} "
                "for later ones; with a batch size of 0, all rows decide its type"
            ) from None
        columns.append(column)
    return pa.record_batch(columns, schema)


def write_file(
    pieces: Iterator[Piece], path: Path, stream: IO[bytes], raw_csv: bool, warn: writers.Warn
) -> Summary:
    """Write the pieces up to the end of a file to `stream`, in the format that `path` names."""
    first = next(pieces)
    rows = bad_rows = 0
    writing: Future[None] | None = None
    with (
        writers.opened(path, stream, first.batch.schema, raw_csv, warn) as write,
        ThreadPoolExecutor(1, "tfcy writer") as thread,
    ):
        for piece in chain([first], pieces):
            if writing is not None:
                writing.result()
            if piece.is_end:
                break
            writing = thread.submit(write, piece.batch) if len(piece.batch) else None
            rows += len(piece.batch)
            bad_rows += piece.bad_rows
    return Summary(rows, bad_rows)
