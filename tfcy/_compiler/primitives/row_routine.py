"""`RowRoutine`: a routine that treats each row alone, so that a batch may be merged or cut."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.primitives.base import AxisMap
from tfcy._compiler.primitives.interfaces import Building
from tfcy._compiler.primitives.routine import Routine, routine
from tfcy._compiler.values import DType
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape


class RowRoutine(Routine):
    """It has one result, and does the same for each index along the first axes of its inputs."""

    axes: tuple[int, ...]  # those of the result that they become
    batched: int  # the number of inputs that have those axes, which come first

    def sizes(self) -> Sequence[Dim]:
        """Leave out the sizes of those axes, which affect no element."""
        return [dim for at, dim in enumerate(super().sizes()) if at not in self.axes]

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return dict(enumerate(self.axes)) if position < self.batched else {}


def invoke_on_rows(
    b: Building,
    name: str,
    inputs: Sequence[Value],
    result: tuple[DType, Shape],
    parameters: Sequence[Dim | float] = (),
    can_fail: bool = False,
    axes: Sequence[int] = (0,),
    batched: int | None = None,
) -> Value:
    """Call a routine as `invoke` does, and return its result. By default all inputs are batched."""
    plain = routine(name, [result], parameters, can_fail)
    if not plain.is_plain:
        return b.invoke(name, inputs, [result], parameters, can_fail)[0]
    fields = plain.outputs, plain.parameters, can_fail, tuple(axes), batched or len(inputs)
    return b.add(RowRoutine(name, *fields), inputs, *result)
