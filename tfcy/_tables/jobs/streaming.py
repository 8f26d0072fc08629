"""Scores files in a pipeline, in which separate threads read, run the model and write."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import repeat
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import click
import pyarrow as pa

from tfcy._formats import files
from tfcy._ir.op_effects import MAY_CHANGE
from tfcy._tables.columns import nested
from tfcy._tables.formats import writers
from tfcy._tables.formats.ahead import map_ahead
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.formats.readers import BATCH_BYTES, BATCH_ROWS, Settings
from tfcy._tables.jobs.dataset import Dataset, naming
from tfcy._tables.scoring import batches, frames, inputs
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores, Summary
from tfcy.errors import InvalidArgumentError

_BATCHES_AHEAD = 2
_MAX_BYTES_UNTYPED = 64 << 20


class Scored(NamedTuple):
    """The result for one batch of a file."""

    scores: Scores
    kept: list[Any]
    """The kept columns, as Arrow arrays."""


def open_dataset(
    scorer: Scorer,
    found: Sequence[TableFile],
    output_format: str | None,
    warn: writers.Warn,
    *,
    separator: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
) -> Dataset:
    """Check the options for text, and open the files with a batch size that suits the outputs."""
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise InvalidArgumentError(f"separator must be one ASCII character, got {separator!r}")
    if decimal not in (".", ","):
        raise InvalidArgumentError(f"decimal must be '.' or ',', got {decimal!r}")
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise InvalidArgumentError(f"{encoding!r} is no encoding that Python knows") from None
    output_bytes = sum(
        (nested.row_size((spec.shape or ())[1:]) or 1) * spec.dtype.itemsize
        for spec in scorer.outputs.values()
    )
    max_rows = min(BATCH_ROWS, max(BATCH_BYTES // (output_bytes or 1), batches.FEWEST_ROWS))
    takes_records = found[0].format == "tfrecord" and scorer.signature._parses_examples()
    settings = Settings(
        scorer.rule.column_names(),
        scorer.raises,
        bool(scorer.rule.fill) or not scorer.raises,
        scorer.keep,
        output_format,
        warn,
        max_rows,
        separator,
        decimal,
        encoding,
        scorer.signature._required_inputs()[0] if takes_records else None,
    )
    return Dataset(found, scorer, settings)


def score(scorer: Scorer, dataset: Dataset, progress: bool) -> Generator[Scored]:
    """Yield the scores of each batch, in order."""
    bar = click.progressbar(
        repeat(None) if dataset.rows is None else None,
        length=dataset.rows,
        show_pos=True,
        file=sys.stderr,
        hidden=not (progress and sys.stderr.isatty()),
    )

    stop = Event()

    def run(file: TableFile | None, batch: inputs.Inputs, kept: list[Any]) -> Scored:
        with nullcontext() if file is None else naming(file):
            return Scored(scorer.run(batch, stop=stop), kept)

    # TensorFlow runs ops on strings and tables on one core, so two such runs go side by side.
    signature = scorer.signature
    runners = 1 if signature.backend == "compiled" or signature._effects & MAY_CHANGE else 2
    with (
        bar,
        # The reading thread gives None after the last batch.
        closing(_in_whole_batches(scorer, iter(dataset))) as parts,
        closing(map_ahead(partial(next, parts, None), repeat(()), 1, _BATCHES_AHEAD)) as read,
        closing(map_ahead(run, iter(read.__next__, None), runners, runners, stop)) as results,
    ):
        for scored in results:
            bar.update(scored.scores.rows)
            yield scored


def _in_whole_batches(
    scorer: Scorer, parts: Iterator[tuple[TableFile, inputs.Inputs, list[Any]]]
) -> Generator[tuple[TableFile | None, inputs.Inputs, list[Any]]]:
    """Yield the batches as they are, or joined into one if they must be one run."""
    for group in scorer.gather(parts):
        if len(group) == 1:
            yield group[0]
            continue
        read_from, read, kept = zip(*group, strict=True)
        file = read_from[0] if read_from[0] == read_from[-1] else None
        yield file, inputs.join(read), [pa.concat_arrays(c) for c in zip(*kept, strict=True)]


def write(
    scorer: Scorer,
    scored: Iterable[Scored],
    kept_schema: Any,
    path: Path,
    raw_csv: bool,
    warn: writers.Warn,
) -> Summary:
    """Write a file, which appears only when it is whole."""
    rows = bad_rows = 0
    with files.replacing(path) as stream, ExitStack() as stack:
        write_batch: writers.Write | None = None
        writing: Future[None] | None = None
        for batch, bad in _typed_batches(scorer, scored, kept_schema):
            if write_batch is None:
                write_batch = stack.enter_context(
                    writers.opened(path, stream, batch.schema, raw_csv, warn)
                )
                thread = stack.enter_context(ThreadPoolExecutor(1, "tfcy writer"))
            if writing is not None:
                writing.result()
            writing = thread.submit(write_batch, batch) if len(batch) else None
            rows += len(batch)
            bad_rows += bad
        if writing is not None:
            writing.result()
    return Summary(rows, bad_rows)


def _typed_batches(
    scorer: Scorer, scored: Iterable[Scored], kept_schema: Any
) -> Iterator[tuple[Any, int]]:
    """Yield at least one batch, each with its number of bad rows, and all with one schema.

    A signature may leave an output's rank open, so the first good row decides the types.
    """

    def as_batch(scores: Scores, kept: list[Any]) -> tuple[Any, int]:
        outputs = frames.arrow_outputs(scorer, scores, kept_schema.names)
        schema = pa.schema([*kept_schema, *((key, array.type) for key, array in outputs.items())])
        return pa.record_batch([*kept, *outputs.values()], schema), len(scores.reasons)

    waiting: list[tuple[Any, int]] = []
    schema = None
    for item in scored:
        batch, bad = as_batch(*item)
        waiting.append((batch, bad))
        is_untyped = schema is None and bad == len(batch)
        if is_untyped and sum(batch.nbytes for batch, _ in waiting) < _MAX_BYTES_UNTYPED:
            continue
        schema = batch.schema if schema is None else schema
        yield from ((_with_schema(batch, schema), bad) for batch, bad in waiting)
        waiting.clear()
    if schema is None:
        no_rows = [pa.nulls(0, field.type) for field in kept_schema]
        yield from waiting or [as_batch(Scores(0, {}, []), no_rows)]


def _with_schema(batch: Any, schema: Any) -> Any:
    if batch.schema == schema:
        return batch
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            is_null = column.null_count == len(column)
            columns.append(
                pa.nulls(len(column), field.type) if is_null else column.cast(field.type)
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise InvalidArgumentError(
                f"output {field.name!r} was {field.type} for the first rows, and is {column.type} "
                "for later ones; with a batch size of 0, all rows decide its type"
            ) from None
    return pa.record_batch(columns, schema)
