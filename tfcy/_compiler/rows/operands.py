"""What a caller tells the proof: the inputs and outputs of a run, and how to infer shapes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfcy import specs
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import Value

InferShapes = Callable[[Excerpt, Sequence[specs.Shape]], Callable[[Value], specs.Shape]]
"""Takes an excerpt and the shapes of its feeds. Returns a function that gives each value's shape.

The proof uses it for ops that the compiler does not cover. It may raise an `OpError`.
"""


class Kind(enum.Enum):
    """How an operand's tensors make up its value."""

    DENSE = enum.auto()
    FLAT = enum.auto()
    """It is a dense output of any shape, whose memory has the elements of each row in turn."""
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
