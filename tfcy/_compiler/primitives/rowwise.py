"""`RowwiseRoutine`: a routine through which the proof about rows can follow them."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.primitives.base import AxisMap
from tfcy._compiler.primitives.interfaces import Building
from tfcy._compiler.primitives.routine import Routine, routine
from tfcy._compiler.values import DType
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape


class RowwiseRoutine(Routine):
    """It has one result, and does the same for each index along the first axes of its inputs."""

    axes: tuple[int, ...]  # those of the result that they become

    def sizes(self) -> Sequence[Dim]:
        """Leave out the shape of its result, which is the node's own."""
        return self.parameters

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return dict(enumerate(self.axes))


def invoke_rowwise(
    b: Building,
    name: str,
    inputs: Sequence[Value],
    result: tuple[DType, Shape],
    axes: Sequence[int],
    parameters: Sequence[Dim | float] = (),
    can_fail: bool = False,
) -> Value:
    """Call a routine as `invoke` does, unless its result is known to be empty."""
    plain = routine(name, [result], parameters, can_fail)
    primitive = RowwiseRoutine(name, plain.outputs, plain.parameters, can_fail, tuple(axes))
    return b.add(primitive, inputs, *result)
