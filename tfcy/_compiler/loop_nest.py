"""A step's loops as its kernel gets them, and what they show about the rows of a batch.

`rows` maps each input whose first size is free to the symbol for that size.
"""

from __future__ import annotations

from collections.abc import Mapping

from tfcy._compiler.layouts import merge_loops
from tfcy._compiler.steps import Step
from tfcy._compiler.tiling import TILING_PARAMETERS
from tfcy._ir.symbols import Dim, divide_exactly, product, symbols_in


class LoopNest:
    """The merged loops of one step.

    `loops` has each loop's length, and its stride in each operand. `units`, `row_loop` and
    `indirect` are as in `kernels/step.h`.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        operands = step.operands
        loops = merge_loops(operands[0].shape[: step.outer], [o.strides for o in operands])
        while len(loops) < step.min_loops:
            loops.insert(0, (1, [0] * len(operands)))
        self._outer = len(loops)
        self.units = product(dim for dim, _ in loops) * step.units_per_iteration
        for axis, dim in enumerate(step.inner, step.outer):
            loops.append((dim, [o.strides[axis] if axis < len(o.strides) else 0 for o in operands]))
        self.loops = loops
        self.row_loop = next((loop for loop, (dim, _) in enumerate(loops) if dim != 1), 0)
        self.indirect = 1 if step.kernel == "product" and self.row_loop == self._outer == 0 else 0

    def _spans(self, position: int) -> bool:
        """Tell whether the row loop cuts an operand's whole buffer into even pieces, in order.

        Each iteration then stays in its own piece, or the first or last would leave the buffer.
        """
        length, strides = self.loops[self.row_loop]
        return length * strides[position] == product(self.step.operands[position].buffer.shape)

    def reads_scattered_rows(self, rows: Mapping[int, Dim]) -> bool:
        """Tell whether the step can read the rows of merged requests wherever they are."""
        return all(
            (self.row_loop < self._outer or position == self.indirect)
            and self._spans(position)
            and divide_exactly(self.loops[self.row_loop][0], operand.buffer.shape[0]) is not None
            for position, operand in enumerate(self.step.operands)
            if operand.buffer.kind == "input" and operand.buffer.source in rows
        )

    def keeps_rows_apart(self, rows: Mapping[int, Dim]) -> bool:
        """Tell whether each row of its result follows from that row of its operands alone.

        The number of rows may then set the length of the row loop, and nothing else.
        """
        step = self.step
        counts = set(rows.values())
        iterations = (divide_exactly(self.loops[self.row_loop][0], count) for count in counts)
        iterations_per_row = next((number for number in iterations if number is not None), None)
        if iterations_per_row is None or not (self.row_loop < self._outer or self.indirect):
            return False
        numbers = [iterations_per_row, *(operand.offset for operand in step.operands)]
        numbers += step.parameters[TILING_PARAMETERS.get(step.kernel, 0) :]
        for loop, (dim, strides) in enumerate(self.loops):
            numbers += strides if loop == self.row_loop else [dim, *strides]
        if any(symbols_in(number) & counts for number in numbers):
            return False
        for position, buffer in enumerate(operand.buffer for operand in step.operands):
            if buffer.kind == "weight" or (buffer.kind == "input" and buffer.source not in rows):
                if self.loops[self.row_loop][1][position] != 0:
                    return False
            elif not self._spans(position):
                return False
        return True
