"""`WeightStore`: the values of a model's variables and tables, each of which is in memory once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._cpu.linking import keep_in_memory
from tfcy._cpu.tables import BLOCK_DTYPE, BLOCK_SHAPE, TableType
from tfcy._formats.bundle import Bundle
from tfcy._formats.checkpoints import Prefix
from tfcy._ir.constant import Array, Constant
from tfcy.errors import OpError, _in_context
from tfcy.models.standalone.blueprint import Blueprint, Contents, InGraph, Stored

CANNOT_INITIALIZE = "cannot initialize the model's tables and assets"


class WeightStore:
    """The `values` of resources by identity, as constants that at first read the checkpoint.

    Linking reads each when a program needs it, and redirects the constant to the program's own
    copy, which may be packed. `finish_reading` takes the rest, after which the files may change.
    `find` returns the constant of the graph that has a key.
    """

    def __init__(
        self, blueprint: Blueprint, prefix: Prefix | None, find: Callable[[Hashable], Constant]
    ) -> None:
        index = blueprint.checkpoint_index
        self._bundle = Bundle(prefix, index) if prefix and index else None
        self._prefix = str(prefix)
        self._from_files: dict[Stored, Constant] = {}
        self._unread: set[Stored] = set()
        self.first_values = {
            identity: self._reader(blueprint.variables[identity])
            for identity in blueprint.state.variables
        }
        """A function that reads each variable of the model's state. `values` lacks those."""
        self.values = {
            identity: self._constant(source) if isinstance(source, Stored) else source
            for identity, source in blueprint.variables.items()
            if identity not in self.first_values
        }
        self._tables = {key: self._table(item, find) for key, item in blueprint.tables.items()}
        self.values |= self._tables

    def finish_reading(self) -> None:
        for stored, constant in self._from_files.items():
            if stored in self._unread:
                keep_in_memory(constant)
        for table in self._tables.values():
            keep_in_memory(table)
        self.stop_reading()

    def stop_reading(self) -> None:
        """Close the checkpoint's files."""
        self._from_files.clear()
        if self._bundle is not None:
            self._bundle.close()

    def _table(self, contents: Contents, find: Callable[[Hashable], Constant]) -> Constant:
        """Return a table's block, which is built when it is first read."""
        table, keys, values, marks = contents
        columns = [
            partial(np.empty, 0, dtype)
            if source is None
            else self._reader(find(source.key) if isinstance(source, InGraph) else source)
            for source, dtype in ((keys, table.key_dtype), (values, table.value_dtype))
        ]
        return Constant(BLOCK_DTYPE, BLOCK_SHAPE, partial(_build, table, columns, marks))

    def _reader(self, source: Stored | Constant) -> Callable[[], Array]:
        if isinstance(source, Constant):
            return source.read
        assert self._bundle is not None
        return partial(_read, self._bundle, self._prefix, source, set())

    def _constant(self, stored: Stored) -> Constant:
        if stored not in self._from_files:
            assert self._bundle is not None
            dtype = dtypes._from_code(self._bundle.describe(stored.key)[0])
            read = partial(_read, self._bundle, self._prefix, stored, self._unread)
            self._from_files[stored] = Constant(dtype, stored.shape, read)
            self._unread.add(stored)
        return self._from_files[stored]


def _build(table: TableType, columns: Sequence[Callable[[], Array]], marks: Sequence[Any]) -> Array:
    keys, values = (read() for read in columns)
    try:
        return table.build(keys, values, marks)
    except OpError as error:
        raise _in_context(error, CANNOT_INITIALIZE) from None


def _read(bundle: Bundle, prefix: str, stored: Stored, unread: set[Stored]) -> Array:
    unread.discard(stored)
    try:
        return bundle.read(stored.key, stored.part)
    except OpError as error:
        raise _in_context(error, f"cannot restore the variables from {prefix!r}") from None
