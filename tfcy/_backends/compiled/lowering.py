"""Turns primitives into steps, each one call of a kernel. Views become strides, and cost nothing.

The comments in `kernels/` say what each kernel takes.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from tfcy import dtypes
from tfcy._backends.compiled.layouts import Buffer, Layout
from tfcy._backends.compiled.program import LIMITS, Kernels
from tfcy._ir.node import Node, Value
from tfcy._ir.primitives import TYPE_NAMES, VIEWS, Unsupported
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, product

# Rough cycles for one vector, where that is far above 1. They decide only what gets threads.
_OPERATION_CYCLES = {
    **dict.fromkeys(["divide", "sqrt"], 8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc"], 20),
    **dict.fromkeys(["power", "remainder", "floordiv", "mod", "sin", "cos"], 200),
}
_BYTES_PER_CYCLE = 32
_SMALL_MATRIX = 1 << 17  # elements. One stays in the cache however few rows use it at a time.


@dataclass
class Step:
    """The first `outer` axes of all operands are the same loops, which may be merged.

    The `inner` loops follow. `inner_axes` has, for the first operands, the axis that each follows.
    """

    kernel: str
    operands: list[Layout]
    outer: int
    cycles: Dim
    parameters: Sequence[Dim] = ()
    least_loops: int = 2
    inner: Shape = ()
    inner_axes: Sequence[Sequence[int | None]] = ()
    units_per_turn: Dim = 1  # of the outer loops
    sources: list[str] = field(default_factory=list)  # the names of the ops that it computes


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return _parts(dim, multiple) * multiple


def _parts(dim: Dim, each: Dim) -> Dim:
    return floordiv(dim + each - 1, each)


class Lowering:
    """`nodes` are in order. Those that are in `weights` are not computed, but given."""

    def __init__(self, kernels: Kernels, nodes: list[Node], weights: Container[Node]) -> None:
        self.steps: list[Step] = []
        self.results: dict[int, tuple[Buffer, Shape, bool]] = {}  # with whether it is a mere copy
        self._kernels = kernels
        self._layouts: dict[Value, Layout] = {}
        self._movable: dict[Buffer, Step] = {}  # steps that could as well write somewhere else
        self._chains = _find_chains([node for node in nodes if node not in weights])
        for node in nodes:
            self._node, value = node, node.output()
            if node in weights:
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
            layout = self._copied(layout)
        layout.buffer.kind, layout.buffer.source = "result", position
        self._movable.pop(layout.buffer, None)
        self.results[position] = layout.buffer, value.shape, is_copy

    def _new(self, value: Value) -> Layout:
        return Layout.of(Buffer("temporary", value.dtype, value.shape))

    def _emit(self, step: Step, *, movable: bool = True) -> Layout:
        step.sources = step.sources or [str(self._node.key)]
        self.steps.append(step)
        if movable:
            self._movable[step.operands[0].buffer] = step
        return step.operands[0]

    def _moving_cycles(self, layout: Layout) -> Dim:
        return floordiv(product(layout.shape) * layout.buffer.dtype.itemsize, _BYTES_PER_CYCLE // 2)

    def _copy_into(self, target: Layout, source: Layout) -> None:
        step = Step("copy", [target, source], len(target.shape), self._moving_cycles(target))
        self._emit(step, movable=False)

    def _copied(self, layout: Layout) -> Layout:
        target = Layout.of(Buffer("temporary", layout.buffer.dtype, layout.shape))
        self._copy_into(target, layout)
        return target

    def _dense_from(self, axis: int, value: Value) -> Layout:
        layout = self._layouts[value]
        return layout if layout.is_dense_from(axis) else self._copied(layout)

    def _look_up(self, table: dict[str, int], name: str, value: Value) -> str:
        full = f"{name}_{TYPE_NAMES[value.dtype]}"
        if full not in table:
            raise Unsupported(f"no kernel does {name} on {dtypes._name(value.dtype)}")
        return full

    def _operation(self, name: str, value: Value) -> int:
        return self._kernels.operations[self._look_up(self._kernels.operations, name, value)]

    # One method for each primitive. It returns where the value is.

    def _input(self, node: Node, value: Value) -> Layout:
        return Layout.of(Buffer("input", value.dtype, value.shape, node.params))

    def _result(self, node: Node, value: Value, x: Value) -> None:
        self.add_result(node.params, x)

    def _integers(self, node: Node, value: Value) -> Layout:
        step = Step("integers", [self._new(value)], len(value.shape), 0, node.params)
        return self._emit(step, movable=False)

    def _broadcast(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].broadcast(value.shape)

    def _transpose(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].transposed(node.params)

    def _slice(self, node: Node, value: Value, x: Value) -> Layout:
        return self._layouts[x].sliced(*node.params, value.shape)  # type: ignore[call-arg]

    def _reshape(self, node: Node, value: Value, x: Value) -> Layout | None:
        layout = self._layouts[x]
        return layout.reshaped(value.shape) or self._copied(layout).reshaped(value.shape)

    def _copy(self, node: Node, value: Value, x: Value) -> Layout:
        return self._copied(self._layouts[x])

    def _concat(self, node: Node, value: Value, *parts: Value) -> Layout:
        whole, axis = self._new(value), node.params
        start: list[Dim] = [0] * len(value.shape)
        for part in parts:
            shape = (*value.shape[:axis], part.shape[axis], *value.shape[axis + 1 :])
            target = whole.sliced(tuple(start), [1] * len(start), shape)
            if not self._redirect(part, target):
                self._copy_into(target, self._layouts[part])
            start[axis] += part.shape[axis]
        return whole

    def _redirect(self, value: Value, target: Layout) -> bool:
        """Have the step that computes `value` write it to `target`, if nothing else reads it."""
        while len(value.users) == 1 and value.producer.op == "Reshape":
            value = value.producer.inputs[0]
        step = self._movable.get(self._layouts[value].buffer)
        if step is None or len(value.users) != 1 or value.producer.op in VIEWS:
            return False
        moved = target.reshaped(step.operands[0].shape)
        if moved is None or not moved.is_dense_from(len(moved.shape) - 1):
            return False
        step.operands[0] = moved
        return True

    def _map(self, node: Node, value: Value, *_inputs: Value) -> Layout | None:
        if node not in self._chains:
            return None  # it is computed in a register, by the last node of its chain
        chain = self._chains[node]
        registers = {link.output(): number for number, link in enumerate(chain)}
        operands: dict[Value, int] = {}
        parameters, cycles = [len(chain)], 2
        for number, link in enumerate(chain):
            self._node = link
            sources = [
                registers[x] if x in registers else -operands.setdefault(x, len(operands) + 1)
                for x in link.inputs
            ]
            operation = self._operation(link.params, link.inputs[-1])
            parameters += [operation, number, len(sources), *sources, *[0] * (3 - len(sources))]
            cycles += _OPERATION_CYCLES.get(link.params, 2)
        layouts = [self._new(value), *(self._layouts[x] for x in operands)]
        cost = floordiv(product(value.shape) * cycles, self._kernels.lanes)
        step = Step("map", layouts, len(value.shape), cost, parameters)
        step.sources = list(dict.fromkeys(str(link.key) for link in chain))
        return self._emit(step)

    def _rows(self, node: Node, value: Value, x: Value) -> Layout:
        name, numbers = node.params
        if name not in self._kernels.kernels:
            name = self._look_up(self._kernels.kernels, f"{name}_rows", x)
        operands = [self._new(value), self._dense_from(1, x)]
        is_sum = name == "add_rows_f32"
        cycles = x.shape[0] * 10 + floordiv(product(x.shape), self._kernels.lanes if is_sum else 1)
        return self._emit(Step(name, operands, 1, cycles, numbers, 1, x.shape[1:]))

    def _columns(self, node: Node, value: Value, x: Value) -> Layout:
        source = self._layouts[x]
        first = replace(source, shape=value.shape, strides=source.strides[::2])
        parameters = (
            self._operation(node.params, x),
            x.shape[1],
            source.strides[1] * x.dtype.itemsize,
        )
        operands = [self._new(value), first]
        return self._emit(
            Step("reduce_columns", operands, 2, self._moving_cycles(source), parameters)
        )

    def _gather(self, node: Node, value: Value, table: Value, indices: Value) -> Layout:
        rows, chosen, result = self._dense_from(3, table), self._layouts[indices], self._new(value)
        itemsize = value.dtype.itemsize
        operands = [
            result,
            replace(rows, strides=(*rows.strides[:2], 0)),
            replace(chosen, strides=(chosen.strides[0], 0, chosen.strides[1])),
        ]
        parameters = table.shape[2], rows.strides[2] * itemsize, value.shape[3] * itemsize
        cycles = product(value.shape[:3]) * 10 + self._moving_cycles(result)
        return self._emit(Step("gather", operands, 3, cycles, parameters))

    def _pack(self, node: Node, value: Value, x: Value) -> Layout:
        operands = [self._new(value), self._layouts[x]]
        step = Step("pack", operands, len(x.shape) - 2, self._moving_cycles(operands[0]), (), 0)
        step.inner, step.inner_axes = x.shape[-2:], [(None, None), (-2, -1)]
        step.units_per_turn = _parts(x.shape[-1], self._kernels.panel_columns)
        return self._emit(step, movable=False)

    def _product(self, node: Node, value: Value, a: Value, packed: Value, *bias: Value) -> Layout:
        *batch, m, n = value.shape
        k, lanes = a.shape[-1], self._kernels.lanes
        operands = [self._new(value), self._layouts[a]]
        operands.append(self._layouts[packed].broadcast((*batch, packed.shape[-1])))
        operands += [self._dense_from(0, vector).broadcast((*batch, n)) for vector in bias]
        # Blocks of rows are as even as can be, and a small matrix gets many, for the threads.
        tile_rows = LIMITS["tile_rows"]
        most_rows = tile_rows * (4 if is_at_least(_SMALL_MATRIX, k * n) else 24)
        block_rows = round_up(_parts(m, _parts(m, most_rows)), tile_rows)
        blocks, groups = _parts(m, block_rows), _parts(n, LIMITS["group_vectors"] * lanes)
        vectors = product(batch) * k * _parts(n, lanes)
        cycles = floordiv(vectors * m, 2) + floordiv(vectors * lanes * 4, _BYTES_PER_CYCLE)
        parameters = int(node.params), block_rows, blocks, groups
        step = Step("product", operands, len(batch), cycles, parameters, 0, (m, n, k))
        step.inner_axes, step.units_per_turn = [(-2, None, None), (-2, None, -1)], blocks * groups
        return self._emit(step)


def _find_chains(nodes: list[Node]) -> dict[Node, list[Node]]:
    """Group the Maps into steps. Return the nodes of each in order, by its last.

    A Map joins a chain if only that chain uses it.
    """
    chains: dict[Node, list[Node]] = {}
    last_of: dict[Node, Node] = {}
    for node in reversed(nodes):
        if node.op == "Map":
            lasts = {last_of.get(user) for user, _ in node.output().users}
            last = lasts.pop() if len(lasts) == 1 else None
            if last is None or len(chains[last]) == LIMITS["registers"]:
                last = node
            last_of[node] = last
            chains.setdefault(last, []).insert(0, node)
    return chains
