"""`Operand`: an input or an output of a run, as the proof is told of it."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Kind(enum.Enum):
    """How an operand's tensors make up its value."""

    DENSE = enum.auto()
    SPARSE = enum.auto()
    """Its tensors are the indices, the values and the dense shape."""
    RAGGED = enum.auto()
    """Its tensors are the innermost values, and then the row splits from the outermost on."""


class Operand(NamedTuple):
    """An input or an output, which takes the next `tensors` of the feeds or the fetches."""

    label: str
    shape: tuple[int | None, ...] = ()
    """The shape of an input."""
    has_rows: bool = True
    """False for an input that every run gets whole."""
    kind: Kind = Kind.DENSE
    tensors: int = 1


def dense_input(shape: tuple[int | None, ...]) -> Operand:
    """Describe a request's input, which has rows if its first size is free."""
    return Operand("", shape, shape[:1] == (None,))
