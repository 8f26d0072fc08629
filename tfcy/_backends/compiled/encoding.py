"""Writes steps in the form that `runner.h` and `kernels/step.h` describe, and plans the arena."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._backends.compiled.layouts import Buffer
from tfcy._backends.compiled.loops import LoopNest
from tfcy._backends.compiled.lowering import Lowering, Step, round_up
from tfcy._backends.compiled.program import LIMITS, RULES, Kernels
from tfcy._ir.node import Node
from tfcy._ir.primitives import Unsupported, is_static
from tfcy._ir.symbols import Atom, Dim, Shape, is_at_least, product, terms_of

_ALIGNMENT = 64
_CACHE_BYTES = 768 << 10  # weights that stay in a core's own cache while it runs chunks of rows
_LOOPS = LIMITS["loops"]


class Code(NamedTuple):
    """What a `Program` is made from."""

    formulas: bytes
    words: bytes
    counts: tuple[int, int, int, int]  # of inputs, weights, results and temporary buffers
    chunk_rows: int


class Encoded(NamedTuple):
    code: Code
    weights: list[Node]
    reads_scattered_rows: bool


class _Table:
    """The formulas, in an order in which they can be evaluated. Each method returns a position."""

    def __init__(self, inputs: Sequence[Shape]) -> None:
        self.formulas: dict[tuple[int, int, int], int] = {}
        self._positions: dict[Dim, int] = {}
        self._symbols: dict[Atom, int] = {}
        for position, shape in enumerate(inputs):
            for axis, dim in enumerate(shape):
                if not isinstance(dim, int):
                    [[atom]] = dim.terms
                    self._symbols[atom] = self.apply("dimension", position, axis)

    def apply(self, rule: str, a: int, b: int = 0) -> int:
        return self.formulas.setdefault((RULES[rule], a, b), len(self.formulas))

    def combine(self, rule: str, positions: Iterable[int]) -> int:
        return reduce(lambda a, b: self.apply(rule, a, b), positions)

    def of(self, dim: Dim) -> int:
        if dim not in self._positions:
            if isinstance(dim, int) and not -(2**63) <= dim < 2**63:
                raise Unsupported("a size overflows int64")
            if isinstance(dim, int):
                self._positions[dim] = self.apply("constant", dim)
            else:
                terms = [
                    self.combine("multiply", [self.of(factor), *map(self._atom, atoms)])
                    for atoms, factor in terms_of(dim).items()
                ]
                self._positions[dim] = self.combine("add", terms)
        return self._positions[dim]

    def _atom(self, atom: Atom) -> int:
        if atom.operation == "symbol":
            return self._symbols[atom]
        return self.apply(atom.operation, *map(self.of, atom.operands))


def encode(
    kernels: Kernels,
    lowering: Lowering,
    inputs: Sequence[Shape] = (),
    conditions: Iterable[Dim] = (),
) -> Encoded:
    table, steps = _Table(inputs), lowering.steps
    for condition in conditions:
        table.apply("require", table.of(condition))
    used = dict.fromkeys(operand.buffer for step in steps for operand in step.operands)
    weights, temporaries = ([b for b in used if b.kind == kind] for kind in ("weight", "temporary"))
    results = [lowering.results[position] for position in range(len(lowering.results))]
    numbered = [*weights, *(buffer for buffer, _, _ in results), *temporaries]
    numbers = {buffer: buffer.source for buffer in used if buffer.kind == "input"}
    numbers |= {buffer: number for number, buffer in enumerate(numbered, len(inputs))}

    arena_bytes, offsets = _plan_arena(table, steps)
    words = [
        arena_bytes,
        table.combine("add", [table.of(0), *(table.of(step.cycles) for step in steps)]),
    ]
    for buffer, shape, is_copy in results:
        described = dtypes._to_code(buffer.dtype), buffer.nbytes, int(is_copy), len(shape)
        words += map(table.of, (*described, *_padded(shape)))
    for buffer in temporaries:
        words += offsets[buffer], table.of(buffer.nbytes)
    rows = {i: shape[0] for i, shape in enumerate(inputs) if shape and not is_static(shape[:1])}
    nests = list(map(LoopNest, steps))
    for nest in nests:
        words += map(table.of, _encode_step(kernels, nest, numbers))
    itemsizes = {b.source: b.dtype.itemsize for b in used if b.kind == "input" and b.source in rows}
    words += (table.of(product(shape[1:]) * itemsizes.get(i, 0)) for i, shape in enumerate(inputs))
    chunk_rows = 0
    if steps and all(nest.keeps_rows_apart(rows) for nest in nests):
        matrices = {step.operands[2].buffer for step in steps if step.kernel == "product"}
        is_cached = is_at_least(_CACHE_BYTES, sum(b.nbytes for b in matrices if b.kind == "weight"))
        chunk_rows = LIMITS["tile_rows"] * (6 if is_cached else 32)
    code = Code(
        np.array(list(table.formulas), np.int64).tobytes(),
        np.array(words, np.int32).tobytes(),
        (len(inputs), len(weights), len(results), len(temporaries)),
        chunk_rows,
    )
    reads_scattered_rows = all(nest.reads_scattered_rows(rows) for nest in nests)
    return Encoded(code, [buffer.source for buffer in weights], reads_scattered_rows)


def _padded(dims: Sequence[Dim]) -> list[Dim]:
    if len(dims) > _LOOPS:
        raise Unsupported(f"a tensor has more than {_LOOPS} axes")
    return [*dims, *[0] * (_LOOPS - len(dims))]


def _encode_step(kernels: Kernels, nest: LoopNest, numbers: dict[Buffer, int]) -> list[Dim]:
    step, loops = nest.step, nest.loops
    words: list[Dim] = [nest.units, step.cycles, nest.row_loop, nest.indirect, len(loops)]
    words += *_padded([dim for dim, _ in loops]), len(step.operands)
    for i, operand in enumerate(step.operands):
        itemsize = operand.buffer.dtype.itemsize
        words += numbers[operand.buffer], operand.offset * itemsize, itemsize
        words += _padded([strides[i] * itemsize for _, strides in loops])
    words += step.parameters
    return [kernels.kernels[step.kernel], len(words) + 2, *words]


def _plan_arena(table: _Table, steps: list[Step]) -> tuple[int, dict[Buffer, int]]:
    """Let buffers whose lives do not overlap share a slot. Return the size, and each offset."""
    last_use = {operand.buffer: step for step in steps for operand in step.operands}
    slots: list[set[Dim]] = []  # the sizes of the buffers in each
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    for step in steps:
        own = [b for b in dict.fromkeys(o.buffer for o in step.operands) if b.kind == "temporary"]
        for buffer in own:
            if buffer not in slot_of:
                if not free:
                    free.append(len(slots))
                    slots.append(set())
                size = round_up(buffer.nbytes, _ALIGNMENT)
                # One of the last to be freed is still in the cache.
                recent = range(len(free) - 1, max(len(free) - 8, 0) - 1, -1)
                slot_of[buffer] = free.pop(next((i for i in recent if size in slots[free[i]]), -1))
                slots[slot_of[buffer]].add(size)
        free += [slot_of[buffer] for buffer in own if last_use[buffer] is step]
    starts = [table.of(0)]
    for sizes in slots:
        starts.append(table.apply("add", starts[-1], table.combine("max", map(table.of, sizes))))
    return starts[-1], {buffer: starts[slot] for buffer, slot in slot_of.items()}
