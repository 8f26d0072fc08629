"""The proof's own primitives. They stand for what it cannot decompose, and are never run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tfcy._compiler.primitives.base import AxisMap, Primitive
from tfcy._ir.node import Value
from tfcy._ir.symbols import Shape


class Given(Primitive):
    """A value without inputs, whose shape shows where its rows are."""

    key: Hashable


class Opaque(Primitive):
    """A value of which only the row map is known."""

    number: int  # which keeps it apart from all others
    maps: tuple[tuple[tuple[int, int], ...], ...]  # the items of an `AxisMap` for each input

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return dict(self.maps[position])
