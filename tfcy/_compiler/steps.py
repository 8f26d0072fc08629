"""`Step`: one call of a kernel. The comments in `kernels/` say what each kernel takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from tfcy._compiler.epilogues import Epilogue
from tfcy._compiler.layouts import Buffer, Layout
from tfcy._ir.symbols import Dim, Shape, cached, floordiv, minimum, product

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
    scratch_bytes: Dim = 0  # that each thread needs
    precision: str = "float32"  # of the weights that it reads
    repeats: Dim = 1  # how many times its cycles count, because of the loops around it
    partner: Step | None = None  # for a jump, the step at the other end of what it spans

    indirect_operand: ClassVar[int] = 0
    """The operand, if any, whose rows the kernel can find one by one along its first inner loop."""

    def fit(self, layout: Layout) -> Layout:
        """Turn a layout with the shape of the result into an operand."""
        return layout

    def matrix_use(self) -> tuple[Buffer, Dim] | None:
        """Return the matrix that it reads whole, if any, and how many rows it multiplies by it."""
        return None

    def all_parameters(self) -> Sequence[Dim]:
        return self.parameters


@dataclass(eq=False)
class TiledStep(Step):
    """A step with an epilogue: see `kernels/tile.h`."""

    epilogue: Epilogue = field(default_factory=Epilogue)

    def all_parameters(self) -> Sequence[Dim]:
        return [*self.parameters, *self.epilogue.words()]


@cached
def ceil_div(dim: Dim, each: Dim) -> Dim:
    return floordiv(dim + each - 1, each)


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceil_div(dim, multiple) * multiple


def moving_cycles(layout: Layout) -> Dim:
    """Estimate the cycles that it takes to read and write a layout's elements."""
    return floordiv(product(layout.shape) * layout.buffer.dtype.itemsize, BYTES_PER_CYCLE // 2)


def copy_step(target: Layout, source: Layout) -> Step:
    return Step("copy", [target, source], len(target.shape), moving_cycles(target))


def exceeds_caches(layout: Layout, threads: int, cache_bytes: int) -> Dim:
    """Return 1 if floats overflow the threads' caches and else 0, as a formula of their sizes."""
    return minimum(floordiv(product(layout.shape), threads * cache_bytes // 4), 1)
