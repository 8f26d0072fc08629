"""Scores files in a pipeline, in which separate threads read and run the model."""

from __future__ import annotations

import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain, repeat
from threading import Event, Lock
from typing import Any, NamedTuple

import click
import pyarrow as pa

from tfcy._ir.op_effects import MAY_CHANGE
from tfcy._tables.formats.ahead import map_ahead
from tfcy._tables.formats.opening import naming
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.jobs.dataset import Dataset, Part
from tfcy._tables.jobs.tally import Tally
from tfcy._tables.scoring import inputs
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores

_BATCHES_AHEAD = 2
_SECONDS_OF_A_LIGHT_ROW = 10e-6


class Scored(NamedTuple):
    """The result for one batch of a file."""

    scores: Scores
    kept: list[Any]
    """The kept columns, as Arrow arrays."""


def score_together(
    scorer: Scorer, dataset: Dataset, tally: Tally, progress: bool
) -> Generator[Scored | None]:
    """Yield the scores of each batch of all files, and then None."""
    parts = chain.from_iterable(map(dataset.parts, dataset.files))
    batches = _in_whole_batches(scorer, parts, "")
    yield from _score(scorer, batches, tally, dataset.count_rows(dataset.files), progress)
    tally.finish()
    yield None


def score_apart(
    scorer: Scorer, dataset: Dataset, files: Sequence[TableFile], tally: Tally, progress: bool
) -> Generator[Scored | None]:
    """Yield the scores of each batch of some files, and None after each file."""
    cause = "each file gets an output of its own" if len(dataset.files) > 1 else ""

    def batches() -> Generator[Part | None]:
        for file in files:
            yield from _in_whole_batches(scorer, dataset.parts(file), cause)
            yield None

    yield from _score(scorer, batches(), tally, dataset.count_rows(files), progress)
    tally.finish()


def _score(
    scorer: Scorer, parts: Generator[Part | None], tally: Tally, rows: int | None, progress: bool
) -> Generator[Scored | None]:
    """Yield the scores of each part, in order. A None passes through."""
    bar = click.progressbar(
        repeat(None) if rows is None else None,
        length=rows,
        show_pos=True,
        file=sys.stderr,
        hidden=not (progress and sys.stderr.isatty()),
    )
    stop = Event()
    run_batch = _Runner(scorer, stop)

    def run(part: Part | None) -> tuple[Scored, object, int] | None:
        if part is None:
            return None
        file, batch, kept = part
        with nullcontext() if file is None else naming(file):
            scored = Scored(run_batch(batch), kept)
        return scored, file and file.path, batch.bad.first_row

    runners = 1 if scorer.signature._effects & MAY_CHANGE else 2
    # The reading thread gives the arguments for each call of `run`, and then None.
    read_next = partial(next, ((part,) for part in parts), None)
    with (
        bar,
        closing(parts),
        closing(map_ahead(read_next, repeat(()), 1, _BATCHES_AHEAD)) as read,
        closing(map_ahead(run, iter(read.__next__, None), runners, runners, stop)) as results,
    ):
        for result in results:
            if result is None:
                yield None
                continue
            scored, path, first_row = result
            tally.add(scored.scores, path, first_row)
            bar.update(scored.scores.rows)
            yield scored


class _Runner:
    """Scores batches for two threads, side by side where that is faster.

    TensorFlow runs ops on strings and tables on one core, and a light model spends much of its time
    in Python. But a heavy compiled one keeps all cores busy, so its runs take turns.
    """

    def __init__(self, scorer: Scorer, stop: Event) -> None:
        self._scorer, self._stop, self._turn = scorer, stop, Lock()
        self._is_compiled = self._takes_turns = scorer.signature.backend == "compiled"

    def __call__(self, batch: inputs.Inputs) -> Scores:
        with self._turn if self._takes_turns else nullcontext():
            start = time.perf_counter()
            scores = self._scorer.run(batch, stop=self._stop)
            is_heavy = time.perf_counter() - start > batch.rows * _SECONDS_OF_A_LIGHT_ROW
        self._takes_turns = self._is_compiled and is_heavy
        return scores


def _in_whole_batches(scorer: Scorer, parts: Iterator[Part], split_by: str) -> Generator[Part]:
    """Yield the batches as they are, or joined into one if they must be one run."""
    for group in scorer.gather(parts, split_by):
        if len(group) == 1:
            yield group[0]
            continue
        read_from, read, kept = zip(*group, strict=True)
        file = read_from[0] if read_from[0] == read_from[-1] else None
        yield file, inputs.join(read), [pa.concat_arrays(c) for c in zip(*kept, strict=True)]
