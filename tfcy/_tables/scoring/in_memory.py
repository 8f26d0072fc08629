"""Scores a table or a dict in memory.

A dict's value may be a column, or a value without rows that goes to every run.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfcy._tables.columns.containers import Table, is_column
from tfcy._tables.matching.column_rule import Match
from tfcy._tables.matching.column_values import Source
from tfcy._tables.scoring.batches import FEWEST_ROWS
from tfcy._tables.scoring.inputs import Inputs, check_rows, is_composite
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores, row_count
from tfcy._values.convert import as_array
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec


def score(scorer: Scorer, table: Table, match: Match, splits: bool) -> Scores:
    """Score all the rows. `splits` is as for `Scorer.run`."""
    kept = {table.names[at]: table[at] for at in match.kept} if table.kind == "mapping" else {}
    lengths = {name: len(value) for name, value in kept.items() if has_rows(value)}
    check_rows(lengths)
    if not lengths or all(
        _length(table[source.positions[0]]) in lengths.values() for source in match.sources
    ):
        plain = scorer.run_plain(table, match, FEWEST_ROWS if splits else math.inf)
        if plain is not None:
            return plain
    if table.kind != "mapping":
        return scorer.run(scorer.read(table, match.sources, len(table.source)), splits)
    inputs = _read(scorer, table, match, lengths)
    if inputs.columns:
        return scorer.run(inputs, splits)
    return Scores(inputs.rows, {}, [], scorer.signature(inputs.shared))


def has_rows(value: Any) -> bool:
    return type(value) in (list, tuple) or is_column(value) or bool(getattr(value, "ndim", 0))


def output_lengths(outputs: Mapping[str, Any]) -> dict[str, int]:
    return {key: rows for key, value in outputs.items() if (rows := row_count(value)) is not None}


def _length(value: Any) -> int | None:
    return len(value) if has_rows(value) else None


def _read(scorer: Scorer, table: Table, match: Match, kept: Mapping[Any, int]) -> Inputs:
    """Read a dict, and set apart its values without rows. `kept` has the kept columns' lengths."""
    values = dict(table.source)
    shared = {}
    sources = []
    for source in match.sources:
        for name in (table.names[position] for position in source.positions):
            values[name] = _normalized(name, values[name], source.spec)
        if has_rows(values[name]) or source.is_matrix:
            sources.append(source)
        else:
            shared[source.key] = values[name]

    def lengths_of(source: Source) -> dict[Any, int]:
        names = (table.names[position] for position in source.positions)
        return {name: len(values[name]) for name in names if has_rows(values[name])}

    # An input with a fixed first size, or of any rank, has rows only if it has as many as the rest.
    batched = [s for s in sources if s.is_matrix or (s.spec.shape or (0,))[0] is None]
    lengths = {**kept, **{k: v for source in batched for k, v in lengths_of(source).items()}}
    check_rows(lengths)
    counts = {*lengths.values()} or {n for source in sources for n in lengths_of(source).values()}
    rows = counts.pop() if len(counts) == 1 else 0
    is_fixed = {(source.spec.shape or (None,))[0] is not None for source in sources}
    for source in [source for source in sources if source not in batched]:
        [(name, length)] = lengths_of(source).items()
        if length != rows or (len(is_fixed) > 1 and (source.spec.shape or ())[:1] == (length,)):
            shared[source.key] = values[name]
            sources.remove(source)
    inputs = scorer.read(Table(values), sources, rows)
    inputs.shared = {**inputs.shared, **shared}
    return inputs


def _normalized(name: Any, value: Any, spec: TensorSpec) -> Any:
    """Convert a value that holds an array, such as a torch tensor, to a NumPy array."""
    if is_composite(value) or is_column(value) or isinstance(value, np.ndarray | list | tuple):
        return value
    if (
        spec.shape == ()
        or isinstance(value, str)
        or (type(value) is bytes and spec.dtype.hasobject)
    ):
        return value
    try:
        return as_array(value, spec.dtype)
    except InvalidArgumentError as error:
        raise _in_context(error, f"column {name!r}") from None
