"""`Blueprint`: all that loading finds out about a model, and its place in the cache."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._cpu.tables import TableType
from tfcy._formats.bundle_index import Index
from tfcy._ir.constant import Constant
from tfcy._platform import cache
from tfcy.models.outline import Outline, Run

_MODULES_OF_DATA = ("tfcy._cpu.compiled", "tfcy._cpu.tables", "tfcy.models.outline", __name__)


class Stored(NamedTuple):
    """A tensor of the checkpoint, or the slice of it that RestoreV2 calls `part`."""

    key: str
    part: str
    shape: tuple[int, ...]


class InGraph(NamedTuple):
    """The constant whose node has this key."""

    key: Hashable
    shape: tuple[int, ...]


class Contents(NamedTuple):
    """The keys and the values of a table. A dense one also has the `marks` of unused buckets."""

    type: TableType
    keys: Stored | InGraph | Constant | None
    values: Stored | InGraph | Constant | None
    """Both are None if the table is empty."""
    marks: tuple[Any, ...] = ()


class StateVariable(NamedTuple):
    """The code of a variable's dtype, and the shape that programs take it to have."""

    code: int
    shape: tuple[int | None, ...]
    is_weight: bool
    """It is large, so a run that only reads it keeps what it has computed from it until a write."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes._from_code(self.code)

    @property
    def nbytes(self) -> int:
        """The least size of a value that is not empty."""
        return math.prod(size or 1 for size in self.shape) * self.dtype.itemsize


class State(NamedTuple):
    """The variables that are no constants, by their identities."""

    variables: dict[Hashable, StateVariable]
    """Those that compiled signatures may write, and those of which a weight cannot be made."""
    seeds: tuple[Hashable, ...]
    """Those that signatures only advance, and that no result depends on. They stay as they are."""


class Traits(NamedTuple):
    """The bits of a run's `Effect`, and the executor with which TensorFlow would run it."""

    effects: int
    executor: str


class Blueprint(NamedTuple):
    """What a model needs in order to answer calls, besides its programs and its weights."""

    outlines: list[Outline]
    traits: dict[Run, Traits]
    also_needed: list[str]
    """Ops that are meant to be run although no signature has them."""
    variables: dict[Hashable, Stored | Constant]
    """Where each variable's value comes from, by the variable's identity."""
    tables: dict[Hashable, Contents]
    state: State
    checkpoint_index: Index | None
    set_up_needs: str
    """Why TensorFlow would have to set up some of the model's state, or ''."""
    first_compiled: str
    """The name of the signature to prepare."""

    def holds_values(self) -> bool:
        """Tell whether it has elements that are in neither the checkpoint nor the graph."""
        parts = (part for table in self.tables.values() for part in table[1:])
        return any(isinstance(source, Constant) for source in (*self.variables.values(), *parts))


def recall(key: str | None) -> Any:
    """Return what `remember` has stored under a key, in this process or another, or None."""
    data = key and cache.read(key)
    return _DataUnpickler(io.BytesIO(data)).load() if isinstance(data, bytes) else None


def remember(key: str | None, value: Any) -> None:
    if key is not None:
        cache.write(key, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


class _DataUnpickler(pickle.Unpickler):
    """Makes nothing but built-in data and tfcy's own named tuples."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module in _MODULES_OF_DATA else None
        if not (isinstance(found, type) and issubclass(found, tuple)):
            raise pickle.UnpicklingError(f"the cache names {module}.{name}, which is not data")
        return found
