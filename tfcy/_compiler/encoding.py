"""Writes steps in the form that `runner.h` and `kernels/step.h` describe, and plans the arena."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tfcy import dtypes
from tfcy._compiler.formulas import Formulas
from tfcy._compiler.layouts import Buffer
from tfcy._compiler.loop_nest import LoopNest
from tfcy._compiler.lowering import Lowering
from tfcy._compiler.sizing import ALIGNMENT, with_reservations
from tfcy._compiler.steps import MeasureStep, Step, padded, round_up
from tfcy._compiler.values import is_static, measured_in
from tfcy._cpu.compiled import Code
from tfcy._cpu.program import CONTROLS, Kernels
from tfcy._ir.node import Node
from tfcy._ir.symbols import Dim, Shape, cached, is_at_least, product

_MAX_SLACK = 16  # the ratio of sizes from which two buffers do not share a slot
_RECENT_SLOTS = 64  # that are tried one by one. Of the older ones, one of each size is tried.


_Lifetimes = dict[Buffer, list[int]]


class Encoded(NamedTuple):
    """A program's code, with the weights that it reads in the order of their buffers."""

    code: Code
    weights: list[Node]
    reads_scattered_rows: bool
    steps: dict[int, Step]
    """The steps, by the position of their first words."""


def encode(
    kernels: Kernels,
    lowering: Lowering,
    inputs: Sequence[Shape] = (),
    conditions: Iterable[Dim] = (),
    chunk_rows: Dim = 0,
) -> Encoded:
    """Encode lowered steps as a program."""
    steps = list(lowering.steps)
    if measures := [step for step in steps if isinstance(step, MeasureStep)]:
        steps = with_reservations(steps)
    for number, measure in enumerate(measures):
        measure.parameters = [number]
    table = Formulas(inputs, [measure.symbol for measure in measures])
    for condition in conditions:
        table.require(condition)
    used = dict.fromkeys(operand.buffer for step in steps for operand in step.operands)
    weights = [buffer for buffer in used if buffer.kind == "weight"]
    temporaries = [buffer for buffer in used if buffer.kind in ("temporary", "grown", "alias")]
    results = [lowering.results[position] for position in range(len(lowering.results))]
    numbered = [*weights, *(buffer for buffer, _, _ in results), *temporaries]
    numbers = {buffer: buffer.source for buffer in used if buffer.kind == "input"}
    numbers |= {buffer: number for number, buffer in enumerate(numbered, len(inputs))}

    lifetimes = _lifetimes(steps, [buffer for buffer, _, _ in results])
    slot_of, slot_count = _plan_slots(lifetimes, len(steps))
    arena_bytes, offsets = _plan_arena(table, lifetimes, len(steps))
    words = [arena_bytes, *_encode_needs(table, steps)]
    for buffer, shape, is_copy in results:
        source = -1 if buffer.kind == "result" else numbers[buffer]
        nbytes = product(shape) * buffer.dtype.itemsize
        described = dtypes._to_code(buffer.dtype), nbytes, int(is_copy), source, len(shape)
        words += map(table.of, (*described, *padded(shape)))
    for buffer in temporaries:
        if buffer.owner in offsets:
            words += [offsets[buffer.owner], table.of(buffer.owner.nbytes), table.of(-1)]
        else:  # it has a slot, or is an alias of a buffer outside the arena
            words += map(table.of, (0, 0, slot_of.get(buffer, -1)))
    nests = list(map(LoopNest, steps))
    encoded = {nest.step: _encode_step(kernels, nest, numbers) for nest in nests}
    starts = _resolve_jumps(encoded, len(words))
    for own in encoded.values():
        words += map(table.of, own)
    # The last words are the bytes in a row of each input, or 0 if it has no rows.
    rows = {i: shape[0] for i, shape in enumerate(inputs) if shape and not is_static(shape[:1])}
    itemsizes = {b.source: b.dtype.itemsize for b in used if b.kind == "input" and b.source in rows}
    words += (table.of(product(shape[1:]) * itemsizes.get(i, 0)) for i, shape in enumerate(inputs))

    has_loops = any(step.partner for step in steps)
    chunk_formula = table.of(chunk_rows) if chunk_rows else 0
    counts = len(inputs), len(weights), len(results), len(temporaries), slot_count
    code = Code(*table.encode(words), counts, chunk_formula)
    reads_scattered_rows = not has_loops and all(nest.reads_scattered_rows(rows) for nest in nests)
    by_start = {start: step for step, start in starts.items()}
    return Encoded(code, [buffer.source for buffer in weights], reads_scattered_rows, by_start)


def _encode_needs(table: Formulas, steps: list[Step]) -> tuple[int, int]:
    """Return the cycles and the scratch of the `Header`, as far as those are not measured."""
    cycles = [0, *(step.cycles * step.repeats for step in steps)]
    scratch = dict.fromkeys([0, *(round_up(step.scratch_bytes, ALIGNMENT) for step in steps)])
    return (
        table.combine("add", (table.of(dim) for dim in cycles if not measured_in(dim))),
        table.combine("max", (table.of(dim) for dim in scratch if not measured_in(dim))),
    )


def _resolve_jumps(encoded: dict[Step, list[Dim]], start: int) -> dict[Step, int]:
    """Write the distance of each jump into its words. Return where each step starts."""
    starts = {}
    for step, words in encoded.items():
        starts[step] = start
        start += len(words)
    for step, words in encoded.items():
        if step.partner:
            target = starts[step.partner]  # `repeat` goes to the start of its loop
            if step.kernel != "repeat":  # and the others go past the end
                target += len(encoded[step.partner])
            words[-len(step.parameters)] = target - starts[step]
    return starts


def _encode_step(kernels: Kernels, nest: LoopNest, numbers: dict[Buffer, int]) -> list[Dim]:
    """Return the words of a `Step` of `kernels/step.h`."""
    step, loops = nest.step, nest.loops
    words: list[Dim] = [nest.units, step.cycles, nest.row_loop, nest.indirect]
    words += int(step.repeats != 1 and step.matrix_use() is not None), len(loops)
    words += *padded([dim for dim, _ in loops]), len(step.operands)
    for i, operand in enumerate(step.operands):
        itemsize = operand.buffer.dtype.itemsize
        words += numbers[operand.buffer], operand.offset * itemsize, itemsize
        words += padded([strides[i] * itemsize for _, strides in loops])
    words += step.all_parameters()
    return [CONTROLS.get(step.kernel) or kernels.kernels[step.kernel], len(words) + 2, *words]


def _share(
    sizes: dict[Buffer, Dim], lifetimes: _Lifetimes, step_count: int
) -> tuple[dict[Buffer, int], _Slots]:
    """Let buffers whose lives do not overlap share a slot. Return the slot of each."""
    born: list[list[Buffer]] = [[] for _ in range(step_count)]
    dying: list[list[Buffer]] = [[] for _ in range(step_count + 1)]
    for buffer in sizes:
        first, last = lifetimes[buffer]
        born[first].append(buffer)
        dying[last].append(buffer)
    slots = _Slots()
    slot_of: dict[Buffer, int] = {}
    for new, old in zip(born, dying, strict=False):
        for buffer in new:
            slot_of[buffer] = slots.take(sizes[buffer])
        for buffer in old:
            slots.release(slot_of[buffer])
    return slot_of, slots


def _plan_slots(lifetimes: _Lifetimes, step_count: int) -> tuple[dict[Buffer, int], int]:
    """Return the slot of each buffer whose size the run finds out, and the number of slots."""
    sizes = {buffer: buffer.nbytes for buffer in lifetimes if buffer.has_slot}
    slot_of, slots = _share(sizes, lifetimes, step_count if sizes else 0)
    return slot_of, len(slots.sizes)


def _plan_arena(
    table: Formulas, lifetimes: _Lifetimes, step_count: int
) -> tuple[int, dict[Buffer, int]]:
    """Return the size of the arena, and the offset of each buffer in it."""
    known = {buffer: buffer.nbytes for buffer in lifetimes if not buffer.has_slot}
    slot_of, slots = _share(known, lifetimes, step_count)
    starts = [table.of(0)]
    for sizes in slots.sizes:
        rounded = (table.of(round_up(size, ALIGNMENT)) for size in dict.fromkeys(sizes))
        starts.append(table.apply("add", starts[-1], table.combine("max", rounded)))
    offsets = {
        buffer: _centred(table, buffer.nbytes, *starts[slot : slot + 2])
        for buffer, slot in slot_of.items()
    }
    return starts[-1], offsets


def _centred(table: Formulas, nbytes: Dim, start: int, end: int) -> int:
    """Return the offset of a buffer in the middle of its slot.

    Each of two threads then writes the same half of the slot in every step, whatever the size of
    the buffer, and finds that in its own cache.
    """
    twice = table.combine("add", [start, end, table.of(-round_up(nbytes, ALIGNMENT))])
    lines = table.apply("floordiv", twice, table.of(2 * ALIGNMENT))
    return table.apply("multiply", lines, table.of(ALIGNMENT))


class _Slots:
    """The slots of an arena. `sizes` has the bytes of the buffers that each has held."""

    def __init__(self) -> None:
        self.sizes: list[list[Dim]] = []
        self._free: OrderedDict[int, None] = OrderedDict()  # in the order of their release
        self._free_by_size: dict[Dim, OrderedDict[int, None]] = {}  # the size of the first buffer

    def take(self, size: Dim) -> int:
        """Put a buffer of `size` bytes into a free slot or a new one, and return which."""
        slot = next(self._candidates(size), len(self.sizes))
        if slot == len(self.sizes):
            self.sizes.append([])
        else:
            first = self.sizes[slot][0]
            del self._free[slot], self._free_by_size[first][slot]
            if not self._free_by_size[first]:
                del self._free_by_size[first]
        self.sizes[slot].append(size)
        return slot

    def release(self, slot: int) -> None:
        self._free[slot] = None
        self._free_by_size.setdefault(self.sizes[slot][0], OrderedDict())[slot] = None

    def _candidates(self, size: Dim) -> Iterator[int]:
        """Yield the free slots that could take a buffer, with the best first."""
        # Prefer a slot that was freed lately, since it is still in the cache. If its buffer had
        # this size, each part is even in the cache of the thread that will write it.
        yield from (x for x in islice(reversed(self._free), 8) if self.sizes[x][-1] == size)
        # Small buffers that last would otherwise take the slots of large ones, and each force the
        # next large one into a new slot.
        recent = islice(reversed(self._free), _RECENT_SLOTS)
        yield from (x for x in recent if not _differ_much(self.sizes[x][0], size))
        for first, slots in self._free_by_size.items():
            if not _differ_much(first, size):
                yield next(reversed(slots))


@cached
def _differ_much(a: Dim, b: Dim) -> bool:
    return is_at_least(a, b * _MAX_SLACK) or is_at_least(b, a * _MAX_SLACK)


def _lifetimes(steps: list[Step], results: list[Buffer]) -> _Lifetimes:
    """Return the positions of the first and the last step that need each temporary buffer."""
    spans: dict[Buffer, list[int]] = {}
    positions = {step: position for position, step in enumerate(steps)}
    for position, step in enumerate(steps):
        for buffer in (operand.buffer.owner for operand in step.operands):
            if buffer.kind in ("temporary", "grown"):
                spans.setdefault(buffer, [position, position])[1] = position
    for buffer in spans.keys() & results:  # The caller copies those after the last step.
        spans[buffer][1] = len(steps)
    skipped: dict[Buffer, list[range]] = {}  # the steps that some iterations skip, by the counter
    for end, step in enumerate(steps):
        if step.partner and step.kernel == "skip":
            part = range(end, positions[step.partner] + 1)
            skipped.setdefault(step.operands[0].buffer, []).append(part)
        elif step.partner and step.kernel == "repeat":
            start = positions[step.partner]
            used = (operand.buffer.owner for x in steps[start : end + 1] for operand in x.operands)
            inside = [spans[buffer] for buffer in set(used) if buffer in spans]
            for part in skipped.get(step.operands[0].buffer, ()):
                for span in inside:  # what those leave behind serves later iterations too
                    if span[0] in part and span[1] not in part:
                        span[0] = start - 1
            for span in inside:  # a buffer that enters or leaves a loop spans all of it
                if span[0] < start <= span[1] or span[0] <= end < span[1]:
                    span[:] = min(span[0], start), max(span[1], end)
    return spans
