"""Turns primitives into steps. Views become strides, and cost nothing.

A step writes its result where the next one wants it, if it can. And a step that works in tiles
absorbs the elementwise primitives that follow it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile

from tfcy._compiler.epilogues import ACTIVATIONS, Epilogue
from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.loop import First
from tfcy._compiler.primitives.map import operation_of, write_chain
from tfcy._compiler.primitives.views import Rearrangement, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import MeasureStep, Step, TiledStep, copy_step
from tfcy._compiler.values import FLOAT, STRING, measured_in
from tfcy._cpu.program import LIMITS, Kernels
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, minimum, product

# Count at most five iterations, so that a long loop of tiny steps does not wake the thread pool.
_MAX_ITERATIONS_COUNTED = 5
_Fit = Callable[[Layout], Layout | None]


class Lowering:
    """Makes the `steps` and `results` of a program from primitives.

    `nodes` must be in order. Those that are in `weights` are given, and are not computed.
    The primitives see it as their `Emitter`, which describes its public members.
    """

    def __init__(
        self,
        kernels: Kernels,
        threads: int,
        nodes: list[Node],
        weights: Container[Node],
        chains: Mapping[Node, list[Node]],
    ) -> None:
        self.steps: dict[Step, None] = {}
        self.results: dict[int, tuple[Buffer, Shape, bool]] = {}  # with whether it is a mere copy
        self.kernels, self.threads, self._weights = kernels, threads, weights
        self.layouts: dict[Value, Layout] = {}
        self._movable: dict[Node, Step] = {}  # steps that could as well write somewhere else
        self._absorbed: dict[Node, Value] = {}  # the ends of epilogues, each with its tile
        self.finals: dict[Value, list[Layout]] = {}
        self.redirected: dict[Buffer, list[Step]] = {}
        self._repeats: Dim = 1
        self._repeats_outside: dict[Value, Dim] = {}  # those around each loop, by its iteration
        self.chains = chains
        self._bodies: dict[Node | None, list[Node]] = {}
        for node in nodes:
            self._bodies.setdefault(node.loop, []).append(node)
        self._firsts = {
            x.loop: body for x, body in self._bodies.items() if x and isinstance(x.primitive, First)
        }
        self._node = Node("", "")  # the primitive that is being lowered
        self.lower(self._bodies.get(None, []))

    def lower(self, nodes: list[Node]) -> None:
        outer = self._node
        for node in nodes:
            self._node, value = node, node.output()
            if node in self._weights:
                self.layouts[value] = Layout.of(Buffer("weight", value.dtype, value.shape, node))
                continue
            try:
                if layout := primitive_of(node).lower(self, node):
                    self.layouts[value] = layout
            except Unsupported as reason:
                raise Unsupported(f"the op {node.key!r}: {reason}") from None
        self._node = outer

    def add_result(self, position: int, value: Value) -> None:
        layout = self.layouts[value]
        is_copy = layout.buffer.kind not in ("temporary", "grown") and layout.is_dense_from(0)
        is_own = layout.buffer.kind == "temporary" and layout.is_whole_buffer
        # The caller copies strings, and what has a measured size, out of the run's own memory.
        is_late = value.dtype == STRING or any(map(measured_in, value.shape))
        if is_late:
            is_own |= layout.buffer.kind == "grown" and layout == Layout.dense(
                layout.buffer, value.shape
            )
        if not is_own or (layout.buffer.has_slot and not is_late):
            layout = self.new(value)
            self.put(value, layout)
        if not is_late:
            layout.buffer.kind, layout.buffer.source = "result", position
        self.results[position] = layout.buffer, value.shape, is_copy and not is_late

    def new(self, value: Value) -> Layout:
        return Layout.of(Buffer("temporary", value.dtype, value.shape))

    def emit(self, step: Step) -> Step:
        step.sources = step.sources or [str(self._node.key)]
        step.repeats = self._repeats
        self.steps[step] = None
        if isinstance(step, MeasureStep):  # an earlier step cannot write where this size decides
            self._movable.clear()
        return step

    def remove(self, step: Step) -> None:
        del self.steps[step]

    def steps_after(self, step: Step) -> list[Step]:
        return [*takewhile(lambda later: later is not step, reversed(self.steps))][::-1]

    def compute(self, step: Step) -> Layout:
        self._movable[self._node] = self.emit(step)
        return step.operands[0]

    def copy_into(self, target: Layout, source: Layout) -> None:
        self.emit(copy_step(target, source))

    def copied(self, layout: Layout) -> Layout:
        target = Layout.of(Buffer("temporary", layout.buffer.dtype, layout.shape))
        self.copy_into(target, layout)
        return target

    def dense_from(self, axis: int, value: Value) -> Layout:
        layout = self.layouts[value]
        return layout if layout.is_dense_from(axis) else self.copied(layout)

    def _writer(self, value: Value) -> tuple[Step, _Fit] | None:
        """Return the step that computes `value`, if no view on the way has another use.

        With it comes a function that turns a layout of the shape of `value` into its operand.
        """
        views: list[tuple[Rearrangement, Node]] = []
        while (node := value.producer) not in self._movable:
            if node in self._absorbed:
                value = self._absorbed[node]
            elif isinstance(node.primitive, Rearrangement) and len(node.inputs[0].users) == 1:
                views.append((node.primitive, node))
                value = node.inputs[0]
            else:
                return None
        step = self._movable[node]
        if isinstance(node.primitive, Rearrangement):  # its step is the copy that it needed
            views.append((node.primitive, node))

        def fit(layout: Layout) -> Layout | None:
            for view, its_node in views:
                if (before := view.undo(its_node, layout)) is None:
                    return None
                layout = before
            return step.fit(layout)

        return step, fit

    def redirect(self, value: Value, target: Layout) -> bool:
        if len(value.users) != 1:
            return False
        found = self._writer(value)
        if found is None:
            return False
        step, fit = found
        moved = fit(target)
        if moved is None or not moved.has_dense_rows:
            return False
        step.operands[0] = moved
        self.redirected.setdefault(moved.buffer, []).append(step)
        return True

    def put(self, value: Value, target: Layout) -> None:
        if not self.redirect(value, target):
            self.copy_into(target, self.layouts[value])

    def absorb(self, chain: list[Node], x: Value, result: Layout) -> bool:
        if any(user not in chain for user, _ in x.users):
            return False
        found = self._writer(x)
        if found is None or x.producer.loop is not self._node.loop or result.buffer.dtype != FLOAT:
            return False
        step, fit = found
        if not isinstance(step, TiledStep) or step.epilogue.is_full:
            return False
        first = len(step.operands)
        words, inputs, cycles = write_chain(self.kernels, chain, first, x)
        layouts = []
        for layout in (result, *(self.layouts[value] for value in inputs)):
            fitted = fit(layout)
            if fitted is None:
                return False
            layouts.append(fitted)
        target, *others = layouts
        if not target.has_dense_rows or first + len(others) > LIMITS["operands"]:
            return False
        if not self._adjust(step.epilogue, chain, x, others, first):
            if not is_at_least(target.shape[-1], self.kernels.lanes):  # the tiles are too small
                return False
            step.epilogue.chain = words
        if step.epilogue.chain[0] or operation_of(chain[0]) in ACTIVATIONS:
            step.cycles += floordiv(product(x.shape) * cycles, self.kernels.lanes)
        step.operands = [target, *step.operands[1:], *others]
        step.sources = list(dict.fromkeys([*step.sources, *(str(link.key) for link in chain)]))
        # Move the step to the end, since its new operands are ready only now.
        self.steps[step] = self.steps.pop(step)
        self._absorbed[self._node] = x
        return True

    def _adjust(
        self, epilogue: Epilogue, chain: list[Node], x: Value, others: list[Layout], first: int
    ) -> bool:
        """Add the adjustment that does a chain's work on the tile `x`, if there is one."""
        [node, *later] = chain
        name = operation_of(node)
        if later or len(others) != len(node.inputs) - 1:
            return False
        if not others:
            return epilogue.apply(self.kernels, name)
        other = node.inputs[node.inputs[0] is x]
        if (name == "subtract" and other is node.inputs[0]) or (
            name == "minimum" and not _is_number(other)
        ):
            return False
        return epilogue.combine(name, others[0], first)

    def body(self, iteration: Node) -> list[Node]:
        return [node for node in self._bodies[iteration] if not primitive_of(node).is_set_by_loop]

    def invariants(self, iteration: Node) -> list[Node]:
        return self._firsts.get(iteration, [])

    @contextmanager
    def repeating(self, iteration: Value, times: Dim) -> Iterator[None]:
        outside = self._repeats_outside[iteration] = self._repeats
        self._repeats = outside * minimum(times, _MAX_ITERATIONS_COUNTED)
        yield
        self._repeats = outside

    @contextmanager
    def only_every(self, period: Dim, iteration: Value, times: Dim) -> Iterator[None]:
        skip = self.emit(Step("skip", [self.layouts[iteration]], 0, 0, [0, period], 0))
        inside, outside = self._repeats, self._repeats_outside[iteration]
        self._repeats = outside * minimum(times, _MAX_ITERATIONS_COUNTED)
        yield
        self._repeats = inside
        skip.partner = next(reversed(self.steps))
        if skip.partner is skip:
            del self.steps[skip]


def _is_number(value: Value) -> bool:
    source = base_of(value).producer.primitive
    if not isinstance(source, ConstantValue) or source.constant.shape:
        return False
    return not math.isnan(source.constant.read())
