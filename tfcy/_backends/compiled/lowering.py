"""Turns primitives into steps. Views become strides, and cost nothing.

A step writes its result where the next one wants it, if it can. And a step that works in tiles
absorbs the elementwise primitives that follow it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import replace

from tfcy._backends.compiled.chains import find_chains, look_up, write_chain
from tfcy._backends.compiled.layouts import Buffer, Layout
from tfcy._backends.compiled.program import ADJUSTMENTS, LIMITS, Kernels
from tfcy._backends.compiled.steps import Step, TiledStep, moving_cycles, parts
from tfcy._backends.compiled.tiling import Matrices, as_matrices, product_step, sliding_step
from tfcy._ir.node import Node, Value
from tfcy._ir.primitives import FLOAT, Unsupported, base_of
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, minimum, product

# Only a step that threads can share should wake them, however often a loop repeats a small one.
_MOST_TURNS_COUNTED = 5
_Fit = Callable[[Layout], Layout | None]


class Lowering:
    """`nodes` are in order. Those that are in `weights` are not computed, but given."""

    def __init__(
        self, kernels: Kernels, threads: int, nodes: list[Node], weights: Container[Node]
    ) -> None:
        self.steps: dict[Step, None] = {}
        self.results: dict[int, tuple[Buffer, Shape, bool]] = {}  # with whether it is a mere copy
        self._kernels, self._threads, self._weights = kernels, threads, weights
        self._layouts: dict[Value, Layout] = {}
        self._matrices: dict[Value, Matrices] = {}  # reshapes that only products can read
        self._movable: dict[Node, Step] = {}  # steps that could as well write somewhere else
        self._absorbed: dict[Node, Value] = {}  # the ends of epilogues, each with its tile
        self._finals: dict[Value, list[Layout]] = {}
        self._repeats: Dim = 1
        self._chains = find_chains([node for node in nodes if node not in weights])
        self._bodies: dict[Node | None, list[Node]] = {}
        for node in nodes:
            self._bodies.setdefault(node.loop, []).append(node)
        self._lower(self._bodies.get(None, []))

    def _lower(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._node, value = node, node.output()
            if node in self._weights:
                self._layouts[value] = Layout.of(Buffer("weight", value.dtype, value.shape, node))
                continue
            try:
                if layout := getattr(self, f"_{node.op.lower()}")(node, value, *node.inputs):
                    self._layouts[value] = layout
            except Unsupported as reason:
                raise Unsupported(f"the op {node.key!r}: {reason}") from None

    def add_result(self, position: int, value: Value) -> None:
        layout = self._layouts[value]
        is_copy = layout.buffer.kind != "temporary" and layout.is_dense_from(0)
        if layout.buffer.kind != "temporary" or not layout.is_whole_buffer:
            layout = self._new(value)
            self._put(value, layout)
        layout.buffer.kind, layout.buffer.source = "result", position
        self.results[position] = layout.buffer, value.shape, is_copy

    def _new(self, value: Value) -> Layout:
        return Layout.of(Buffer("temporary", value.dtype, value.shape))

    def _emit(self, step: Step, *, movable: bool = False) -> Step:
        step.sources, step.repeats = step.sources or [str(self._node.key)], self._repeats
        self.steps[step] = None
        if movable:
            self._movable[self._node] = step
        return step

    def _compute(self, step: Step) -> Layout:
        return self._emit(step, movable=True).operands[0]

    def _copy_into(self, target: Layout, source: Layout) -> Step:
        return self._emit(Step("copy", [target, source], len(target.shape), moving_cycles(target)))

    def _copied(self, layout: Layout) -> Layout:
        target = Layout.of(Buffer("temporary", layout.buffer.dtype, layout.shape))
        return self._copy_into(target, layout).operands[0]

    def _dense_from(self, axis: int, value: Value) -> Layout:
        layout = self._layouts[value]
        return layout if layout.is_dense_from(axis) else self._copied(layout)

    def _writer(self, value: Value) -> tuple[Step, _Fit] | None:
        """Find the step behind `value`, if nothing on the way has another use.

        The function turns a layout with the shape of `value` into an operand of that step.
        """
        views: list[Node] = []
        while (node := value.producer) not in self._movable:
            if node in self._absorbed:
                value = self._absorbed[node]
            elif node.op in ("Reshape", "Transpose") and len(node.inputs[0].users) == 1:
                views.append(node)
                value = node.inputs[0]
            else:
                return None
        step = self._movable[node]
        views += [node] * (node.op == "Reshape")  # which had to copy

        def fit(layout: Layout | None) -> Layout | None:
            for view in views:
                if layout and view.op == "Reshape":
                    layout = layout.reshaped(view.inputs[0].shape)
                elif layout:
                    layout = layout.transposed(
                        sorted(range(len(layout.shape)), key=view.params.__getitem__)
                    )
            return layout and step.fit(layout)

        return step, fit

    def _redirect(self, value: Value, target: Layout) -> bool:
        """Have the step that computes `value` write it to `target`, if nothing else reads it."""
        found = len(value.users) == 1 and self._writer(value)
        if not found or not (moved := found[1](target)) or not _has_dense_rows(moved):
            return False
        found[0].operands[0] = moved
        return True

    def _put(self, value: Value, target: Layout) -> None:
        if not self._redirect(value, target):
            self._copy_into(target, self._layouts[value])

    def _absorb(self, chain: list[Node], x: Value, result: Layout) -> bool:
        """Make a chain part of the epilogue of the step that computes its input `x`."""
        found = all(user in chain for user, _ in x.users) and self._writer(x)
        if not found or x.producer.loop is not self._node.loop or result.buffer.dtype != FLOAT:
            return False
        step, fit = found
        if not isinstance(step, TiledStep) or step.chain[0]:
            return False
        first = len(step.operands)
        words, inputs, cycles = write_chain(self._kernels, chain, first, x)
        layouts = [fit(layout) for layout in (result, *map(self._layouts.__getitem__, inputs))]
        target, *others = fitted = [layout for layout in layouts if layout] or [result]
        if fitted != layouts or not _has_dense_rows(target):
            return False
        if first + len(others) > LIMITS["operands"]:
            return False
        if adjustment := _adjustment(chain, x, inputs, others):
            step.adjustments.append((ADJUSTMENTS[adjustment], first if others else 0))
        elif is_at_least(target.shape[-1], self._kernels.lanes):  # or the tiles are too small
            step.chain = words
            step.cycles += floordiv(product(x.shape) * cycles, self._kernels.lanes)
        else:
            return False
        step.operands = [target, *step.operands[1:], *others]
        step.sources = list(dict.fromkeys([*step.sources, *(str(link.key) for link in chain)]))
        self.steps[step] = self.steps.pop(step)  # its new operands are ready only now
        self._absorbed[self._node] = x
        return True

    # One method for each primitive. It returns where the value is.

    def _input(self, node: Node, value: Value) -> Layout:
        return Layout.of(Buffer("input", value.dtype, value.shape, node.params))

    def _result(self, node: Node, value: Value, x: Value) -> None:
        self.add_result(node.params, x)

    def _integers(self, node: Node, value: Value) -> Layout:
        step = Step("integers", [self._new(value)], len(value.shape), 0, node.params)
        return self._emit(step).operands[0]

    def _broadcast(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].broadcast(value.shape)

    def _transpose(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].transposed(node.params)

    def _slice(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].sliced(*node.params, value.shape)  # type: ignore[call-arg]

    def _patches(self, node: Node, value: Value, x: Value) -> Layout:
        images = self._layouts[x]
        first, *spatial, last = images.strides
        strides = [a * b[i] for i in (0, 1) for a, b in zip(spatial, node.params, strict=True)]
        return replace(images, shape=value.shape, strides=(first, *strides, last))

    def _reshape(self, node: Node, value: Value, x: Value) -> Layout | None:
        layout = self._layouts[x]
        if viewed := layout.reshaped(value.shape):
            return viewed
        dense = self._new(x)
        if not self._redirect(x, dense):
            is_matrix = all((user.op, at) == ("Product", 0) for user, at in value.users)
            if is_matrix and value.users and (matrices := as_matrices(layout, value.shape)):
                self._matrices[value] = matrices
                return None
            self._movable[node] = self._copy_into(dense, layout)
        return dense.reshaped(value.shape)

    def _copy(self, node: Node, value: Value, x: Value) -> Layout:
        return self._copied(self._layouts[x])

    def _concat(self, node: Node, value: Value, *parts: Value) -> Layout:
        whole, axis = self._new(value), node.params
        start: Dim = 0
        for part in parts:
            self._put(part, whole.narrowed(axis, start, part.shape[axis]))
            start += part.shape[axis]
        return whole

    def _pad(self, node: Node, value: Value, x: Value, filler: Value) -> Layout:
        whole = inner = self._new(value)
        for axis, (before, after) in enumerate(node.params):
            for start, width in ((0, before), (before + x.shape[axis], after)):
                if width != 0:
                    edge = inner.narrowed(axis, start, width)
                    self._copy_into(edge, self._layouts[filler].broadcast(edge.shape))
            inner = inner.narrowed(axis, before, x.shape[axis])
        self._put(x, inner)
        return whole

    def _map(self, node: Node, value: Value, *_inputs: Value) -> Layout | None:
        if node not in self._chains:
            return None  # it is computed in a register, by the last node of its chain
        chain, result = self._chains[node], self._new(value)
        words, inputs, cycles = write_chain(self._kernels, chain, 1)
        if not any(self._absorb(chain, x, result) for x in inputs):
            cost = floordiv(product(value.shape) * cycles, self._kernels.lanes)
            operands = [result, *map(self._layouts.__getitem__, inputs)]
            sources = list(dict.fromkeys(str(link.key) for link in chain))
            self._compute(Step("map", operands, len(value.shape), cost, words, sources=sources))
        return result

    def _rows(self, node: Node, value: Value, x: Value) -> Layout:
        name, numbers = node.params
        if name not in self._kernels.kernels:
            name = look_up(self._kernels.kernels, f"{name}_rows", x)
        operands = [self._new(value), self._dense_from(1, x)]
        is_sum = name == "add_rows_f32"
        cycles = x.shape[0] * 10 + floordiv(product(x.shape), self._kernels.lanes if is_sum else 1)
        return self._compute(Step(name, operands, 1, cycles, numbers, 1, x.shape[1:]))

    def _columns(self, node: Node, value: Value, x: Value) -> Layout:
        source, operations = self._layouts[x], self._kernels.operations
        operands = [
            self._new(value),
            replace(source, shape=value.shape, strides=source.strides[::2]),
        ]
        operation = operations[look_up(operations, node.params, x)]
        parameters = operation, x.shape[1], source.strides[1] * x.dtype.itemsize
        return self._compute(Step("reduce_columns", operands, 2, moving_cycles(source), parameters))

    def _gather(self, node: Node, value: Value, table: Value, indices: Value) -> Layout:
        rows, chosen, result = self._dense_from(3, table), self._layouts[indices], self._new(value)
        itemsize = value.dtype.itemsize
        operands = [
            result,
            replace(rows, strides=(*rows.strides[:2], 0)),
            replace(chosen, strides=(chosen.strides[0], 0, chosen.strides[1])),
        ]
        parameters = (
            table.shape[2],
            rows.strides[2] * itemsize,
            value.shape[3] * itemsize,
            int(node.params),
        )
        cycles = product(value.shape[:3]) * 10 + moving_cycles(result)
        return self._compute(Step("gather", operands, 3, cycles, parameters))

    def _bucketize(self, node: Node, value: Value, x: Value, boundaries: Value) -> Layout:
        table = replace(self._layouts[boundaries], strides=(0,) * len(x.shape))
        operands, cycles = [self._new(value), self._layouts[x], table], product(x.shape) * 20
        return self._compute(Step("bucketize", operands, len(x.shape), cycles, boundaries.shape))

    def _pack(self, node: Node, value: Value, x: Value) -> Layout:
        result = self._new(value)
        step = Step("pack", [result, self._layouts[x]], len(x.shape) - 2, moving_cycles(result))
        step.least_loops, step.inner = 0, x.shape[-2:]
        step.units_per_turn = parts(x.shape[-1], self._kernels.panel_columns)
        return self._emit(step).operands[0]

    def _product(self, node: Node, value: Value, a: Value, packed: Value) -> Layout:
        matrices, result = (
            self._matrices.get(a) or as_matrices(self._layouts[a], a.shape),
            self._new(value),
        )
        assert matrices is not None
        self._compute(
            product_step(self._kernels, self._threads, result, matrices, self._layouts[packed])
        )
        return result

    def _window(self, node: Node, value: Value, *inputs: Value) -> Layout:
        kind, *axes = node.params
        layouts = [self._dense_from(len(x.shape) - 1, x) for x in inputs]
        return self._compute(sliding_step(self._kernels, kind, axes, self._new(value), *layouts))

    def _loop(self, node: Node, value: Value, turn: Value, condition: Value, *rest: Value) -> None:
        most_turns, count, lengths = node.params
        carries, nexts, items = rest[:count], rest[count : 2 * count], rest[2 * count :]
        counter = self._layouts[turn] = self._new(turn)
        self._emit(Step("integers", [counter], 0, 0, [0]))
        for carry in carries:
            self._layouts[carry] = self._copied(self._layouts[carry.producer.inputs[1]])
        stacks = []
        for length, item in zip(lengths, items, strict=False):
            stacks.append(Layout.of(Buffer("temporary", item.dtype, (length, *item.shape))))
            if length != most_turns or condition.known is None:
                self._emit(Step("clear", [stacks[-1]], 0, 0, [stacks[-1].buffer.nbytes], 0))

        outside, self._repeats = (
            self._repeats,
            self._repeats * minimum(most_turns, _MOST_TURNS_COUNTED),
        )
        exits = [self._emit(Step("leave", [counter], 0, 0, [0, most_turns], 0))]
        body = [inner for inner in self._bodies[turn.producer] if inner.op not in ("Turn", "Carry")]
        test = body.index(condition.producer) + 1 if condition.producer in body else 0
        self._lower(body[:test])
        if condition.known is None:
            self._node, operands = node, [counter, self._layouts[condition]]
            exits.append(self._emit(Step("leave", operands, 0, 0, [0, most_turns], 0)))
        self._lower(body[test:])
        self._node = node
        for stack, item in zip(stacks, items, strict=False):
            self._copy_into(self._at_turn(turn, stack), self._layouts[item])
        pairs = zip(carries, nexts, strict=True)
        changes = {self._layouts[old]: self._layouts[new] for old, new in pairs if new is not old}
        overwritten = {target.buffer for target in changes}
        for target, source in changes.items():
            if source.buffer.owner in overwritten:  # as when two carries swap
                changes[target] = self._copied(source)
        for target, source in changes.items():
            self._copy_into(target, source)
        end = self._emit(Step("repeat", [counter], 0, 0, [0], 0, partner=exits[0]))
        for step in exits:
            step.partner = end
        self._repeats = outside
        self._finals[value] = [*map(self._layouts.__getitem__, carries), *stacks, counter]

    def _at_turn(self, turn: Value, whole: Layout) -> Layout:
        """Return a layout that moves along the first axis of `whole` with each turn."""
        source = whole.buffer
        alias = Buffer("alias", source.dtype, source.shape, source)
        item = Layout(alias, whole.offset, whole.shape[1:], whole.strides[1:])
        stride = whole.strides[0] * source.dtype.itemsize
        self._emit(Step("point", [self._layouts[turn], item, whole], 0, 0, [stride], 0))
        return item

    def _item(self, node: Node, value: Value, turn: Value, x: Value) -> Layout:
        return self._at_turn(turn, self._layouts[x])

    def _inside(self, node: Node, value: Value, turn: Value, x: Value) -> Layout:
        return self._layouts[x]

    def _final(self, node: Node, value: Value, loop: Value) -> Layout:
        return self._finals[loop][int(node.params)]


def _has_dense_rows(layout: Layout) -> bool:
    return not layout.shape or layout.shape[-1] == 1 or layout.strides[-1] == 1


def _adjustment(chain: list[Node], x: Value, inputs: list[Value], operands: list[Layout]) -> str:
    """Name the adjustment that does a chain's work on the tile `x`, if there is one."""
    [node, *later] = chain
    name: str = node.params
    if later or name not in ADJUSTMENTS or len(inputs) != len(node.inputs) - 1:
        return ""
    if name == "relu":
        return name
    [operand], source = operands, base_of(inputs[0]).producer
    if name == "subtract" and node.inputs[0] is not x:
        return ""
    if name == "minimum":  # which would not pass on a NaN of the other input
        is_number = source.op == "Constant" and not source.output().shape
        return name if is_number and not math.isnan(source.params.read()) else ""
    if operand.strides[-2] == 0 or operand.shape[-2] == 1:
        return name if _has_dense_rows(operand) or operand.strides[-1] == 0 else ""
    return "add_matrix" if name == "add" and _has_dense_rows(operand) else ""
