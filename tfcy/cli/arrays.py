"""Runs a signature on whole arrays, in batches, for `tfcy run`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

import tfcy
from tfcy._messages import format_shape
from tfcy._tables.columns.nested import Column
from tfcy._tables.scoring import batches, scores
from tfcy._tables.scoring.joining import join_runs
from tfcy._tables.scoring.splitting import Layout, Splitter
from tfcy.errors import InvalidArgumentError, OpError, _in_context

_USUAL_ROWS = 256
_MAX_BYTES_IN_MEMORY = 64 << 20
_AT_ONCE = "Run all rows at once with --batch-size 0."


def run_in_batches(
    signature: tfcy.Signature,
    values: dict[str, Any],
    batch_size: int | None,
    assume_independent: bool = False,
) -> dict[str, Any]:
    """Return a call's results. A `batch_size` of 0 runs all rows at once, and None chooses one."""
    split = _inputs_with_rows(signature, values)
    lengths = {len(values[key]) for key in split}
    endpoints = (*signature._inputs.values(), *signature._outputs.values())
    if len(lengths) != 1 or not all(item.is_dense for item in endpoints):
        if batch_size and max(lengths, default=0) > batch_size:
            raise InvalidArgumentError(
                f"batches need dense inputs that all have the same number of rows. {_AT_ONCE}"
            )
        return signature(values)
    [rows] = lengths
    splitter = Splitter(signature, batch_size, assume_independent)
    ranks = {key: np.ndim(value) for key, value in values.items() if key in signature.inputs}
    layout = Layout(
        tuple((key, ranks[key]) for key in split),
        tuple((key, rank) for key, rank in ranks.items() if key not in split),
    )
    fixed_size = batches.fixed_size(signature.inputs[key] for key in split)
    if fixed_size and batch_size in (None, fixed_size):
        size = fixed_size
        if 1 < size < rows:
            splitter.require(layout, f"the model takes {size} rows and the input has {rows}")
    else:
        nbytes = sum(values[key].nbytes for key in split)
        size = splitter.size_of_runs(layout, rows, nbytes, _USUAL_ROWS)
    if rows <= size:
        return signature(values)
    joined = join_runs(_runs(signature, values, split, size), _MAX_BYTES_IN_MEMORY / rows)
    return {key: scores.as_array(column) for key, column in joined.items()}


def _runs(
    signature: tfcy.Signature, values: dict[str, Any], split: list[str], batch_size: int
) -> Iterator[dict[str, Column]]:
    """Yield the outputs of each batch, whose rows must have the shapes of the first batch's."""
    rows = len(values[split[0]])
    row_shapes: dict[str, tuple[int, ...]] = {}
    is_hidden = not sys.stderr.isatty()
    with click.progressbar(length=rows, show_pos=True, file=sys.stderr, hidden=is_hidden) as bar:
        for start in range(0, rows, batch_size):
            stop = min(start + batch_size, rows)
            try:
                outputs = signature(values | {key: values[key][start:stop] for key in split})
            except OpError as error:
                raise _in_context(error, f"rows {start} to {stop - 1}") from None
            for key, part in outputs.items():
                row_shape = row_shapes.setdefault(key, part.shape[1:])
                if part.shape != (stop - start, *row_shape):
                    raise InvalidArgumentError(
                        f"output {key!r} has shape {format_shape(part.shape)} for {stop - start} "
                        f"rows, which does not fit the whole, {(rows, *row_shape)}. {_AT_ONCE}"
                    )
            yield scores.as_columns(outputs, stop - start)
            bar.update(stop - start)


def _inputs_with_rows(signature: tfcy.Signature, values: dict[str, Any]) -> list[str]:
    """Name the inputs to split. A scalar, or a value of just the fixed shape, goes to every run."""
    keys = []
    for key, spec in signature.inputs.items():
        value = values.get(key)
        if not isinstance(value, np.ndarray) or not value.ndim:
            continue
        if spec.shape is None or (len(spec.shape) == value.ndim and spec.shape[0] != len(value)):
            keys.append(key)
    return keys
