"""Joins the outputs of several runs, for `Predictor`, `tfcy run` and the server."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import IO

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.nested import Column, Dense


def join_runs(
    runs: Iterable[Mapping[str, Column]], max_row_bytes: float = math.inf
) -> dict[str, Column]:
    """Return each output with the rows of all the runs, in order.

    An output of numbers whose rows are larger than `max_row_bytes` is collected in a temporary
    file, and returned as a memory map. Its rows must then all have one shape.
    """
    outputs: dict[str, _InMemory | _InFile] = {}
    with ExitStack() as files:
        for run in runs:
            for key, column in run.items():
                if key in outputs:
                    outputs[key].append(column)
                elif _row_bytes(column) > max_row_bytes:
                    outputs[key] = _InFile(column, files.enter_context(tempfile.TemporaryFile()))
                else:
                    outputs[key] = _InMemory(column)
        return {key: output.joined() for key, output in outputs.items()}


def _row_bytes(column: Column) -> int:
    """Return the size of a row of numbers, or 0 for a column that a memory map cannot hold."""
    if not isinstance(column, Dense) or column.values.dtype.hasobject:
        return 0
    return int(column.values[:1].nbytes)


class _InMemory:
    """The rows of one output so far."""

    def __init__(self, first: Column) -> None:
        self._parts = [first]

    def append(self, column: Column) -> None:
        self._parts.append(column)

    def joined(self) -> Column:
        return nested.concatenate(self._parts)


class _InFile:
    """The rows of one output so far, in a file. The joined rows stay valid after it is closed."""

    def __init__(self, first: Column, file: IO[bytes]) -> None:
        self._file = file
        self._dtype = first.leaves.values.dtype
        self._row_shape = first.leaves.values.shape[1:]
        self._rows = 0
        self.append(first)

    def append(self, column: Column) -> None:
        self._file.write(np.ascontiguousarray(column.leaves.values).view(np.uint8).data)
        self._rows += len(column)

    def joined(self) -> Column:
        self._file.flush()
        return Dense(np.memmap(self._file, self._dtype, "r+", shape=(self._rows, *self._row_shape)))
