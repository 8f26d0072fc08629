"""A step's loops as its kernel gets them, and whether it can read scattered rows.

`rows` maps each input whose first size is free to the symbol for that size.
"""

from __future__ import annotations

from collections.abc import Mapping

from tfcy._compiler.layouts import merge_loops
from tfcy._compiler.steps import Step
from tfcy._ir.symbols import Dim, divide_exactly, product


class LoopNest:
    """The merged loops of one step.

    `loops` has each loop's length, and its stride in each operand. `units`, `row_loop` and
    `indirect` are as in `kernels/step.h`.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        operands = step.operands
        loops = merge_loops(
            operands[0].shape[: step.outer] if operands else (), [o.strides for o in operands]
        )
        while len(loops) < step.min_loops:
            loops.insert(0, (1, [0] * len(operands)))
        self._outer = len(loops)
        self.units = product(dim for dim, _ in loops) * step.units_per_iteration
        for axis, dim in enumerate(step.inner, step.outer):
            loops.append((dim, [o.strides[axis] if axis < len(o.strides) else 0 for o in operands]))
        self.loops = loops
        self.row_loop = next((loop for loop, (dim, _) in enumerate(loops) if dim != 1), 0)
        self.indirect = step.indirect_operand if self.row_loop == self._outer == 0 else 0

    def spans(self, position: int) -> bool:
        """Tell whether the row loop cuts an operand's whole buffer into even pieces, in order.

        Each iteration then stays in its own piece, or the first or last would leave the buffer.
        """
        length, strides = self.loops[self.row_loop]
        return length * strides[position] == product(self.step.operands[position].buffer.shape)

    def reads_scattered_rows(self, rows: Mapping[int, Dim]) -> bool:
        """Tell whether the step can read the rows of merged requests wherever they are."""
        return all(
            (self.row_loop < self._outer or position == self.indirect)
            and self.spans(position)
            and divide_exactly(self.loops[self.row_loop][0], operand.buffer.shape[0]) is not None
            for position, operand in enumerate(self.step.operands)
            if operand.buffer.kind == "input" and operand.buffer.source in rows
        )
