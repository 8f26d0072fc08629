"""Evaluates primitives with NumPy: all checks first, and the results only if none fails."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.loop import Carry, Loop
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._ir import symbols
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.passes.pruning import prune
from tfcy._ir.symbols import Atom, Dim, Shape
from tfcy.errors import ResourceExhaustedError

_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Sizes:
    """What the symbolic sizes are in one call."""

    def __init__(self) -> None:
        self._atoms: dict[Atom, int] = {}

    def bind(self, declared: Shape, given: Sequence[int]) -> bool:
        """Give the symbols in an input's shape their values. Tell whether the shape fits."""
        if len(declared) != len(given):
            return False
        for dim, size in zip(declared, given, strict=True):
            if not isinstance(dim, int):
                [[atom]] = dim.terms
                if size < (atom.lower_bound or 0) or self._atoms.setdefault(atom, size) != size:
                    return False
            elif dim != size:
                return False
        return True

    def __call__(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        return sum(n * math.prod(map(self._atom, atoms)) for atoms, n in dim.terms.items())

    def _atom(self, atom: Atom) -> int:
        if atom not in self._atoms:
            self._atoms[atom] = symbols.OPERATIONS[atom.operation](*map(self, atom.operands))
        return self._atoms[atom]


class Schedule:
    """The order in which a builder's primitives are checked and evaluated. It never changes.

    `op_types` has the type of each op by name, to say in an error which op has failed.
    """

    def __init__(
        self, builder: Builder, results: Sequence[Value], op_types: Mapping[str, str]
    ) -> None:
        self.results, self.complaints, self.op_types = results, builder.complaints, op_types
        self.steps: list[tuple[Node, bool]] = []
        """Each primitive outside the loops, and whether it is only to be checked at this point."""
        self.bodies: dict[Node, list[Node]] = {}
        self._scope = builder.scope  # which owns the nodes
        self.placed: dict[Node, None] = {}
        """All primitives that are evaluated, in order."""
        checks = [node for node in dict.fromkeys(builder.checks) if node.loop is None]
        for node in checks:
            if isinstance(node.primitive, Loop):
                self._place([node.output()])
            else:
                self._place(primitive_of(node).checked_inputs(node))
                self.steps.append((node, True))
        self._place(results)
        self.last_used = self._find_last_uses()
        """For each step, the values that no later one needs."""
        firsts: dict[Hashable, Node] = {}
        for node in self.placed:
            if not primitive_of(node).is_read_in_parts(node):
                firsts.setdefault((node.output().shape, node.output().dtype), node)
        self.one_of_each_size = list(firsts.values())
        shown = (x for each in self.complaints.values() for x in each.data if isinstance(x, Value))
        prune(self._scope, [*checks, *self.placed, *(x.producer for x in shown)])

    def _place(self, values: Sequence[Value]) -> None:
        for node in in_order([x.producer for x in values], self.placed):
            if node in self.placed:
                continue
            self.placed[node] = None
            if node.loop is None:
                self.steps.append((node, False))
            elif not primitive_of(node).is_set_by_loop:
                self.bodies.setdefault(node.loop, []).append(node)

    def _find_last_uses(self) -> list[list[Value]]:
        last: dict[Value, int] = {}
        for position, (step, only_checks) in enumerate(self.steps):
            if only_checks:
                last.update(dict.fromkeys(primitive_of(step).checked_inputs(step), position))
                continue
            pending = [step]
            while pending:
                node = pending.pop()
                last.update(dict.fromkeys(node.inputs, position))
                if isinstance(node.primitive, Loop):
                    pending += self.bodies.get(node.inputs[0].producer, ())
                    pending += (
                        x.producer for x in node.inputs if isinstance(x.producer.primitive, Carry)
                    )
        for value in self.results:
            last.pop(value, None)
        uses: list[list[Value]] = [[] for _ in self.steps]
        for value, position in last.items():
            uses[position].append(value)
        return uses


class Evaluation:
    """One call of a schedule. The primitives see it as their `Call`."""

    def __init__(
        self,
        schedule: Schedule,
        sizes: Sizes,
        feeds: Sequence[Array],
        read_variable: Callable[[Hashable], Array],
        check_deadline: Callable[[], None],
    ) -> None:
        self.feeds, self.read_variable, self.check_deadline = feeds, read_variable, check_deadline
        self.arrays: dict[Value, Any] = {}
        self._schedule, self._sizes = schedule, sizes

    def results(self) -> list[Array]:
        """Return the results. Raise `Invalid` for a bad call, and `Unsupported` if in doubt."""
        schedule = self._schedule
        for node in schedule.one_of_each_size:
            self.check_size(node)
        for (node, only_checks), unneeded in zip(schedule.steps, schedule.last_used, strict=True):
            if only_checks:
                self._check(node)
            else:
                self.compute(node)
            for value in unneeded:
                self.arrays.pop(value, None)
        return [self.arrays[x] for x in schedule.results]

    def size(self, dim: Dim) -> int:
        return self._sizes(dim)

    def shape(self, node: Node) -> tuple[int, ...]:
        return tuple(map(self._sizes, node.output().shape))

    def body(self, iteration: Node) -> list[Node]:
        return self._schedule.bodies.get(iteration, [])

    def compute(self, node: Node) -> None:
        self.check_deadline()
        self._check(node)
        try:
            result = primitive_of(node).evaluate(self, node)
        except MemoryError:
            raise self._out_of_memory(node) from None
        if isinstance(result, np.generic | bytes):
            result = np.asarray(result, object if isinstance(result, bytes) else None)
        self.arrays[node.output()] = result

    def check_size(self, node: Node) -> None:
        """Refuse what cannot fit in memory, even as a view: reading that could take for ever."""
        shape = self.shape(node)
        if (count := math.prod(shape)) * node.output().dtype.itemsize <= _MEMORY_BYTES:
            return
        if node.written_in is not None:
            raise Unsupported("a loop or a branch, which may never run, needs too much memory")
        if count >= 2**63:
            raise self._about(node, Invalid(f"the shape {[*shape]} overflows int64"))
        raise self._out_of_memory(node)

    def _out_of_memory(self, node: Node) -> Unsupported:
        message = f"OOM when allocating a tensor with shape {[*self.shape(node)]}"
        return self._about(node, Invalid(message, ResourceExhaustedError))

    def _check(self, node: Node) -> None:
        try:
            primitive_of(node).check(self, node)
        except Unsupported as failure:
            if (complaint := self._schedule.complaints.get(node)) is None:
                raise self._about(node, failure) from None
            message = complaint.word(*map(self._shown, complaint.data))
            raise self._about(node, Invalid(message)) from None

    def _about(self, node: Node, failure: Unsupported) -> Unsupported:
        if not isinstance(node.primitive, Loop) and node.written_in is not node.loop:
            # It has been taken out of a loop or a branch, which may never run.
            failure = Unsupported(str(failure))
        op_type = self._schedule.op_types.get(str(node.key))
        return failure.about(f"{op_type} ({node.key!r})") if op_type else failure

    def _shown(self, item: Value | Dim | None) -> Array | int | None:
        """Return what a message shows, or None if that cannot be computed now."""
        if not isinstance(item, Value):
            return None if item is None else self.size(item)
        given = {value.producer for value in self.arrays}
        missing = [node for node in in_order([item.producer], given) if node not in given]
        if any(
            isinstance(node.primitive, Loop) and node not in self._schedule.placed
            for node in missing
        ):
            return None
        try:
            for node in missing:
                if node.loop is None or node.loop in given:  # a loop computes its own body
                    primitive_of(node).check(self, node)
                    self.check_size(node)
                    self.compute(node)
        except Unsupported:
            return None
        return np.asarray(self.arrays[item])
