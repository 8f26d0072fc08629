"""`RowRoutine`: a routine that treats each row alone, so that a batch may be merged or cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfcy._compiler.primitives.base import AxisMap
from tfcy._compiler.primitives.routine import Routine, routine
from tfcy._compiler.values import DType
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape

if TYPE_CHECKING:
    from tfcy._compiler.builder import Builder


class RowRoutine(Routine):
    """Its one result has a row for each of those of its first `batched` inputs."""

    batched: int

    def sizes(self) -> Sequence[Dim]:
        return super().sizes()[1:]  # the number of rows affects none of them

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {0: 0} if position < self.batched else {}


def invoke_on_rows(
    b: Builder,
    name: str,
    inputs: Sequence[Value],
    output: tuple[DType, Shape],
    parameters: Sequence[Dim | float] = (),
    can_fail: bool = True,
    batched: int = 1,
) -> Value:
    """Call a routine as `invoke` does, and return its result."""
    plain = routine(name, [output], parameters, can_fail)
    if not plain.is_plain:
        return b.invoke(name, inputs, [output], parameters, can_fail)[0]
    return b.add(
        RowRoutine(name, plain.outputs, plain.parameters, can_fail, batched), inputs, *output
    )
