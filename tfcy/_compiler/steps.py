"""`Step`: one call of a kernel. The comments in `kernels/` say what each kernel takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from tfcy import dtypes
from tfcy._compiler.epilogues import Epilogue
from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.values import STRING
from tfcy._cpu.program import LIMITS
from tfcy._cpu.routine_calls import ROUTINES
from tfcy._ir.symbols import Dim, Shape, cached, floordiv, minimum, product

BYTES_PER_CYCLE = 32
FED_STRING = np.dtype("V24")  # a `StoredString` of routines/text.h
_ROUTINE_CYCLES = 10  # for each element that a routine reads or writes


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

    @property
    def label(self) -> str:
        """What profiles and explanations call it."""
        return self.kernel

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


@dataclass(eq=False)
class MeasureStep(Step):
    """A step that gives a symbol its value. Encoding sets its parameter."""

    symbol: Dim = 0


@dataclass(eq=False)
class InvokeStep(Step):
    """A step that calls a routine: see `InvokeParameters` in `runner.h`."""

    routine: str = ""

    @property
    def label(self) -> str:
        return self.routine


def invoke_step(
    name: str,
    outputs: list[Layout],
    inputs: list[Layout],
    parameters: Sequence[Dim] = (),
    found: Layout | None = None,
) -> Step:
    """All layouts must be dense. In the shape of an output, -1 is a size that the routine finds."""
    words: list[Dim] = [ROUTINES[name], len(outputs), int(found is not None), len(parameters)]
    elements: Dim = 0
    for layout in (*outputs, *inputs):
        dtype, shape = layout.buffer.dtype, layout.shape
        count = -1 if -1 in shape else product(shape)
        code = dtypes._to_code(STRING if dtype == FED_STRING else dtype)
        words += code, dtype.itemsize, count, len(shape), *padded(shape)
        if layout.buffer.kind != "weight" and count != -1:  # few routines read a whole weight
            elements += count
    operands = [*outputs, *inputs, *([found] if found else [])]
    cycles = elements * _ROUTINE_CYCLES
    return InvokeStep("invoke", operands, 0, cycles, [*words, *parameters], routine=name)


def reserve_step(layout: Layout, limit: Dim, kept: Dim = 0) -> Step:
    return Step("reserve", [layout], 0, 0, [layout.nbytes, limit, kept])


def padded(dims: Sequence[Dim]) -> list[Dim]:
    """Return a number for each of the loops that a step can have."""
    if len(dims) > LIMITS["loops"]:
        raise Unsupported(f"a tensor has more than {LIMITS['loops']} axes")
    return [*dims, *[0] * (LIMITS["loops"] - len(dims))]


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
