"""`Step`: one call of a kernel. The comments in `kernels/` say what each kernel takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfcy._compiler.layouts import Layout
from tfcy._ir.symbols import Dim, Shape, cached, floordiv, product

BYTES_PER_CYCLE = 32


@dataclass(eq=False)
class Step:
    """One call of a kernel, with its operands, its loops and an estimate of its cycles.

    The first operand is the result. The first `outer` axes of all operands are the same loops,
    which may be merged. The `inner` loops follow, along each operand's next axes as far as it has
    any.
    """

    kernel: str
    operands: list[Layout]
    outer: int
    cycles: Dim
    parameters: Sequence[Dim] = ()
    min_loops: int = 2
    inner: Shape = ()
    units_per_iteration: Dim = 1  # of the outer loops
    sources: list[str] = field(default_factory=list)  # the names of the ops that it computes
    repeats: Dim = 1  # how many times its cycles count, because of the loops around it
    partner: Step | None = None  # for a jump, the step at the other end of what it spans

    def fit(self, layout: Layout) -> Layout:
        """Turn a layout with the shape of the result into an operand."""
        return layout

    def all_parameters(self) -> Sequence[Dim]:
        return self.parameters


@dataclass(eq=False)
class TiledStep(Step):
    """A step with an epilogue: see `kernels/tile.h`."""

    adjustments: list[tuple[int, int]] = field(default_factory=list)
    chain: Sequence[int] = (0,)

    def fit(self, layout: Layout) -> Layout:
        if self.kernel != "product":
            return layout
        *batch, row, column = layout.strides
        return replace(layout, strides=(*batch, row * self.inner[1], row, column))

    def all_parameters(self) -> Sequence[Dim]:
        adjustments = (number for pair in self.adjustments for number in pair)
        return [*self.parameters, len(self.adjustments), *adjustments, *self.chain]


@cached
def ceil_div(dim: Dim, each: Dim) -> Dim:
    return floordiv(dim + each - 1, each)


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceil_div(dim, multiple) * multiple


def moving_cycles(layout: Layout) -> Dim:
    """Estimate the cycles that it takes to read and write a layout's elements."""
    return floordiv(product(layout.shape) * layout.buffer.dtype.itemsize, BYTES_PER_CYCLE // 2)
