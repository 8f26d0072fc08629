"""Turns primitives into steps. Views become strides, and cost nothing.

A step writes its result where the next one wants it, if it can. And a step that works in tiles
absorbs the elementwise primitives that follow it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tfcy._compiler.builder import FLOAT, Unsupported, base_of, inverse_permutation
from tfcy._compiler.chains import look_up, write_chain
from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.steps import Step, TiledStep, ceil_div, moving_cycles
from tfcy._compiler.tiling import Matrices, as_matrices, product_step, sliding_step
from tfcy._cpu.program import ADJUSTMENTS, LIMITS, Kernels
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, minimum, product

# Only a step that threads can share should wake them, however often a loop repeats a small one.
_MAX_ITERATIONS_COUNTED = 5
_MAX_ADJUSTMENTS = 64  # of one step. Each takes longer to add than the one before.
_NEVER_AGAIN = 2**62  # a period that no loop reaches
_Fit = Callable[[Layout], Layout | None]


class Lowering:
    """Makes the `steps` and `results` of a program from primitives.

    `nodes` must be in order. Those that are in `weights` are given, and are not computed.
    `chains` is as in `Draft`.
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
        self._kernels, self._threads, self._weights = kernels, threads, weights
        self._layouts: dict[Value, Layout] = {}
        self._matrices: dict[Value, Matrices] = {}  # reshapes that only products can read
        self._movable: dict[Node, Step] = {}  # steps that could as well write somewhere else
        self._absorbed: dict[Node, Value] = {}  # the ends of epilogues, each with its tile
        self._finals: dict[Value, list[Layout]] = {}
        self._repeats: Dim = 1
        self._repeats_outside: dict[Value, Dim] = {}  # those around each loop, by its iteration
        self._chains = chains
        self._bodies: dict[Node | None, list[Node]] = {}
        for node in nodes:
            self._bodies.setdefault(node.loop, []).append(node)
        self._firsts = {x.loop: nodes for x, nodes in self._bodies.items() if x and x.op == "First"}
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
        """Make `value` a result. It is copied unless it fills a temporary buffer of its own."""
        layout = self._layouts[value]
        is_copy = layout.buffer.kind != "temporary" and layout.is_dense_from(0)
        if layout.buffer.kind != "temporary" or not layout.is_whole_buffer:
            layout = self._new(value)
            self._put(value, layout)
        layout.buffer.kind, layout.buffer.source = "result", position
        self.results[position] = layout.buffer, value.shape, is_copy

    def _new(self, value: Value) -> Layout:
        """Return the layout of a new temporary buffer for `value`."""
        return Layout.of(Buffer("temporary", value.dtype, value.shape))

    def _emit(self, step: Step, *, movable: bool = False) -> Step:
        step.sources = step.sources or [str(self._node.key)]
        step.repeats = self._repeats
        self.steps[step] = None
        if movable:
            self._movable[self._node] = step
        return step

    def _compute(self, step: Step) -> Layout:
        """Emit a step whose result may still be redirected, and return that result's layout."""
        return self._emit(step, movable=True).operands[0]

    def _copy_into(self, target: Layout, source: Layout) -> Step:
        return self._emit(Step("copy", [target, source], len(target.shape), moving_cycles(target)))

    def _copied(self, layout: Layout) -> Layout:
        target = Layout.of(Buffer("temporary", layout.buffer.dtype, layout.shape))
        return self._copy_into(target, layout).operands[0]

    def _dense_from(self, axis: int, value: Value) -> Layout:
        """Return the layout of `value`, or of a copy, that is contiguous from `axis` on."""
        layout = self._layouts[value]
        return layout if layout.is_dense_from(axis) else self._copied(layout)

    def _writer(self, value: Value) -> tuple[Step, _Fit] | None:
        """Return the step that computes `value`, if no view on the way has another use.

        With it comes a function that turns a layout of the shape of `value` into its operand.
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
        if node.op == "Reshape":  # its step is the copy that it needed
            views.append(node)

        def fit(layout: Layout) -> Layout | None:
            for view in views:
                if view.op == "Transpose":
                    layout = layout.transposed(inverse_permutation(view.params))
                elif reshaped := layout.reshaped(view.inputs[0].shape):
                    layout = reshaped
                else:
                    return None
            return step.fit(layout)

        return step, fit

    def _redirect(self, value: Value, target: Layout) -> bool:
        """Have the step that computes `value` write it to `target`, if nothing else reads it."""
        if len(value.users) != 1:
            return False
        found = self._writer(value)
        if found is None:
            return False
        step, fit = found
        moved = fit(target)
        if moved is None or not _has_dense_rows(moved):
            return False
        step.operands[0] = moved
        return True

    def _put(self, value: Value, target: Layout) -> None:
        """Get `value` into `target`, without a copy if possible."""
        if not self._redirect(value, target):
            self._copy_into(target, self._layouts[value])

    def _absorb(self, chain: list[Node], x: Value, result: Layout) -> bool:
        """Make a chain part of the epilogue of the step that computes its input `x`."""
        if any(user not in chain for user, _ in x.users):
            return False
        found = self._writer(x)
        if found is None or x.producer.loop is not self._node.loop or result.buffer.dtype != FLOAT:
            return False
        step, fit = found
        if (
            not isinstance(step, TiledStep)
            or step.chain[0]
            or len(step.adjustments) >= _MAX_ADJUSTMENTS
        ):
            return False
        first = len(step.operands)
        words, inputs, cycles = write_chain(self._kernels, chain, first, x)
        layouts = []
        for layout in (result, *(self._layouts[value] for value in inputs)):
            fitted = fit(layout)
            if fitted is None:
                return False
            layouts.append(fitted)
        target, *others = layouts
        if not _has_dense_rows(target) or first + len(others) > LIMITS["operands"]:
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
        # Move the step to the end, since its new operands are ready only now.
        self.steps[step] = self.steps.pop(step)
        self._absorbed[self._node] = x
        return True

    # `_lower` calls the method that is named after each primitive. It returns the value's layout.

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
        pairs = list(zip(spatial, node.params, strict=True))
        between_patches = [own * stride for own, (stride, _) in pairs]
        between_taps = [own * dilation for own, (_, dilation) in pairs]
        strides = (first, *between_patches, *between_taps, last)
        return replace(images, shape=value.shape, strides=strides)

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
        whole = self._new(value)
        axis = node.params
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
        chain = self._chains[node]
        result = self._new(value)
        words, inputs, cycles = write_chain(self._kernels, chain, 1)
        if not any(self._absorb(chain, x, result) for x in inputs):
            cost = floordiv(product(value.shape) * cycles, self._kernels.lanes)
            operands = [result, *(self._layouts[x] for x in inputs)]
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
        rows = self._dense_from(3, table)
        chosen = self._layouts[indices]
        result = self._new(value)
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
        operands = [self._new(value), self._layouts[x], table]
        cycles = product(x.shape) * 20
        return self._compute(Step("bucketize", operands, len(x.shape), cycles, boundaries.shape))

    def _pack(self, node: Node, value: Value, x: Value) -> Layout:
        result = self._new(value)
        step = Step("pack", [result, self._layouts[x]], len(x.shape) - 2, moving_cycles(result))
        step.min_loops, step.inner = 0, x.shape[-2:]
        step.units_per_iteration = ceil_div(x.shape[-1], self._kernels.panel_columns)
        return self._emit(step).operands[0]

    def _product(self, node: Node, value: Value, a: Value, packed: Value) -> Layout:
        matrices = self._matrices.get(a) or as_matrices(self._layouts[a], a.shape)
        result = self._new(value)
        assert matrices is not None
        self._compute(
            product_step(self._kernels, self._threads, result, matrices, self._layouts[packed])
        )
        return result

    def _itemproduct(
        self, node: Node, value: Value, items: Value, packed: Value, iteration: Value
    ) -> Layout:
        """Multiply a block of items in the block's first iteration, and view this one's product."""
        (length, depth), whole, (rows, columns) = node.params, self._layouts[items], value.shape
        block = length, items.shape[0] - length
        shape = length * rows, depth
        products = Layout.of(Buffer("temporary", FLOAT, (length * rows, columns)))
        blocks = minimum(ceil_div(items.shape[0], length), _MAX_ITERATIONS_COUNTED)
        with self._only_every(length, iteration, blocks):
            part = self._moving(iteration, whole.narrowed(0, 0, length), 0, whole.strides[0], block)
            matrices = as_matrices(part, shape) or as_matrices(self._copied(part), shape)
            assert matrices is not None
            matrix = self._layouts[packed]
            self._emit(product_step(self._kernels, self._threads, products, matrices, matrix))
        size = rows * columns
        return self._moving(iteration, products.narrowed(0, 0, rows), size, -size, block)

    def _window(self, node: Node, value: Value, *inputs: Value) -> Layout:
        kind, *axes = node.params
        layouts = [self._dense_from(len(x.shape) - 1, x) for x in inputs]
        return self._compute(sliding_step(self._kernels, kind, axes, self._new(value), *layouts))

    def _loop(
        self, node: Node, value: Value, iteration: Value, condition: Value, *rest: Value
    ) -> None:
        max_iterations, count, lengths = node.params
        carries, nexts, items = rest[:count], rest[count : 2 * count], rest[2 * count :]
        counter = self._layouts[iteration] = self._new(iteration)
        self._emit(Step("integers", [counter], 0, 0, [0]))
        for carry in carries:
            self._layouts[carry] = self._copied(self._layouts[carry.producer.inputs[1]])
        stacks = []
        for length, item in zip(lengths, items, strict=False):
            stacks.append(Layout.of(Buffer("temporary", item.dtype, (length, *item.shape))))
            if length != max_iterations or condition.known is None:
                self._emit(Step("clear", [stacks[-1]], 0, 0, [stacks[-1].buffer.nbytes], 0))

        outside = self._repeats_outside[iteration] = self._repeats
        self._repeats = outside * minimum(max_iterations, _MAX_ITERATIONS_COUNTED)
        exits = [self._emit(Step("leave", [counter], 0, 0, [0, max_iterations], 0))]
        body = [
            inner
            for inner in self._bodies[iteration.producer]
            if inner.op not in ("Iteration", "Carry")
        ]
        # The primitives that compute the condition come first, and then the step that tests it.
        test = body.index(condition.producer) + 1 if condition.producer in body else 0
        self._lower(body[:test])
        if condition.known is None:
            self._node = node
            operands = [counter, self._layouts[condition]]
            exits.append(self._emit(Step("leave", operands, 0, 0, [0, max_iterations], 0)))
        if invariants := self._firsts.get(iteration.producer):
            self._node = node
            with self._only_every(_NEVER_AGAIN, iteration, 1):
                self._lower(invariants)
        self._lower(body[test:])
        self._node = node
        for stack, item in zip(stacks, items, strict=False):
            self._copy_into(self._at_iteration(iteration, stack), self._layouts[item])
        self._update_carries(carries, nexts)
        end = self._emit(Step("repeat", [counter], 0, 0, [0], 0, partner=exits[0]))
        for step in exits:
            step.partner = end
        self._repeats = outside
        self._finals[value] = [*(self._layouts[carry] for carry in carries), *stacks, counter]

    @contextmanager
    def _only_every(self, period: Dim, iteration: Value, times: Dim) -> Iterator[None]:
        """Run the steps that the block emits only in each `period`th iteration, `times` in all."""
        skip = self._emit(Step("skip", [self._layouts[iteration]], 0, 0, [0, period], 0))
        inside, self._repeats = self._repeats, self._repeats_outside[iteration] * times
        yield
        self._repeats = inside
        skip.partner = next(reversed(self.steps))
        if skip.partner is skip:
            del self.steps[skip]

    def _update_carries(self, carries: Sequence[Value], nexts: Sequence[Value]) -> None:
        """Copy each carry's next value into it, as if all were copied at once."""
        pairs = zip(carries, nexts, strict=True)
        changes = {self._layouts[old]: self._layouts[new] for old, new in pairs if new is not old}
        overwritten = {target.buffer for target in changes}
        for target, source in changes.items():
            if source.buffer.owner in overwritten:  # as when two carries swap
                changes[target] = self._copied(source)
        for target, source in changes.items():
            self._copy_into(target, source)

    def _at_iteration(self, iteration: Value, whole: Layout) -> Layout:
        """Return a layout that moves along the first axis of `whole` with each iteration."""
        item = replace(whole, shape=whole.shape[1:], strides=whole.strides[1:])
        return self._moving(iteration, item, whole.strides[0])

    def _moving(
        self,
        iteration: Value,
        first: Layout,
        stride: Dim,
        block_stride: Dim = 0,
        block: tuple[Dim, Dim] = (1, 0),
    ) -> Layout:
        """Return a layout that moves on from `first`: see `PointParameters` in runner.h."""
        source = first.buffer
        moved = replace(first, buffer=Buffer("alias", source.dtype, source.shape, source))
        parameters = stride * source.dtype.itemsize, block_stride * source.dtype.itemsize, *block
        self._emit(Step("point", [self._layouts[iteration], moved, first], 0, 0, parameters, 0))
        return moved

    def _item(self, node: Node, value: Value, iteration: Value, x: Value) -> Layout:
        return self._at_iteration(iteration, self._layouts[x])

    def _inside(self, node: Node, value: Value, iteration: Value, x: Value) -> Layout:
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
    [operand] = operands
    source = base_of(inputs[0]).producer
    if name == "subtract" and node.inputs[0] is not x:
        return ""
    if name == "minimum":  # this adjustment would drop a NaN in its operand
        is_number = source.op == "Constant" and not source.output().shape
        return name if is_number and not math.isnan(source.params.read()) else ""
    if operand.strides[-2] == 0 or operand.shape[-2] == 1:
        return name if _has_dense_rows(operand) or operand.strides[-1] == 0 else ""
    return "add_matrix" if name == "add" and _has_dense_rows(operand) else ""
