"""`Loop` and its parts.

A primitive is in a loop if it depends on that loop's `Iteration`. So what is the same in every
iteration is computed once, before the loop, unless the compiler moves it back.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.base import Primitive, inputs_of
from tfcy._compiler.primitives.carrying import refill, update_carries
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.steps import Step
from tfcy._compiler.values import BOOL, INT64, DType, zeros
from tfcy._cpu.program import LIMITS
from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, maximum
from tfcy.errors import ResourceExhaustedError

_NEVER_AGAIN = 2**62  # a period that no loop reaches


class Place(Primitive):
    """What the `loop` of a node can be."""

    depth: int  # 1 for an outermost loop


def depth_of(place: Node | None) -> int:
    """Return how deeply the loop of a `Place` is nested, or 0 for no loop."""
    return place.primitive.depth if place and isinstance(place.primitive, Place) else 0


class First(Place):
    """The first iteration of a loop. It has no value, and its own `loop` is the `Iteration`."""


class Iteration(Place):
    """A loop's counter. Its input is the iteration of the loop around it, if there is one."""

    number: int  # which keeps it apart from those of other loops

    may_be_weight = False
    is_set_by_loop = True

    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.output()]


def open_loop(b: Building, around: Sequence[Value]) -> Value:
    """Add the `Iteration` of a loop inside those in `around`, of which the last is innermost."""
    iteration = b.add(Iteration(len(around) + 1, len(b.scope.nodes)), around[-1:], INT64, ())
    iteration.producer.loop = iteration.producer
    return iteration


class Carry(Primitive):
    """A value that each iteration passes on. Its inputs are the iteration and its first value."""

    position: Hashable  # which keeps it apart from other carries

    is_set_by_loop = True
    takes_empty = True
    only_moves = True

    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.output()]


def carry(b: Building, iteration: Value, first: object, position: int) -> Value:
    """Add a value that the loop passes from one iteration to the next, starting as `first`."""
    if not isinstance(first, Value) or (b.for_kernels and 0 in first.shape):
        raise Unsupported("it changes what is no plain tensor")
    return b.add(Carry(position), [iteration, first], first.dtype, first.shape)


class GrowingCarry(Carry):
    """A carry whose sizes along some axes change. Each is measured from a carry of its own."""

    sizes_by_axis: tuple[tuple[int, Value], ...]


def growing_carry(
    b: Building, iteration: Value, first: Value, position: int, axes: Collection[int]
) -> Value:
    """Add a value that the loop passes on, and whose sizes along `axes` may change."""
    if not axes:
        return carry(b, iteration, first, position)
    shape, sizes = list(first.shape), []
    for axis in sorted(axes):
        size = b.add(Carry((position, axis)), [iteration, b.scalar(shape[axis], INT64)], INT64, ())
        shape[axis] = b.measure(size, 0)
        sizes.append((axis, size))
    return b.add(
        GrowingCarry(position, tuple(sizes)), [iteration, first], first.dtype, tuple(shape)
    )


def sizes_of(x: Value) -> dict[int, Value]:
    """Return the carry of each size that changes, by its axis."""
    primitive = x.producer.primitive
    return dict(primitive.sizes_by_axis) if isinstance(primitive, GrowingCarry) else {}


class Item(Primitive):
    """One iteration's part of a tensor. Its inputs are the iteration and that tensor."""

    takes_empty = True
    only_moves = True

    def evaluate(self, call: Call, node: Node) -> Any:
        iteration, whole = inputs_of(call, node)
        return whole[int(iteration), ...]

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        iteration, whole = node.inputs
        return _at_iteration(emitter, iteration, emitter.layouts[whole])


def item_of(b: Building, iteration: Value, whole: Value) -> Value:
    """The caller must have checked that `whole` has an item for each iteration."""
    return b.add(Item(), [iteration, whole], whole.dtype, whole.shape[1:])


class Inside(Primitive):
    """Its second input, to be used only in the loop whose iteration is its first."""

    takes_empty = True
    only_moves = True

    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[1]

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.layouts[node.inputs[1]]


class Loop(Primitive):
    """Its inputs are an iteration, a condition, carries, next values, items to stack, and checks.

    Its result is a list: the last value of each carry, each stack, and the iteration count.
    """

    max_iterations: Dim
    carries: int
    stacks: tuple[Dim, ...]  # the length of each. An item that is never set is zeros.

    takes_empty = True
    only_moves = True

    def sizes(self) -> Sequence[Dim]:
        return self.max_iterations, *self.stacks

    def _parts(self, node: Node) -> tuple[list[Value], list[Value], list[Value]]:
        """Return the carries, their next values, and the items to stack."""
        rest, count = node.inputs[2:], self.carries
        return rest[:count], rest[count : 2 * count], rest[2 * count :][: len(self.stacks)]

    def evaluate(self, call: Call, node: Node) -> list[Array]:
        iteration, condition = node.inputs[:2]
        carries, nexts, items = self._parts(node)
        arrays, body = call.arrays, call.body(iteration.producer)
        test, rest = _split_at_condition(body, condition)
        # A carry without elements has become a constant.
        state = [
            arrays[x.producer.inputs[1] if isinstance(x.producer.primitive, Carry) else x]
            for x in carries
        ]
        texts = {i: Constant.from_array(x) for i, x in enumerate(state) if x.dtype.hasobject}
        stacks = [
            zeros(list(map(call.size, (length, *item.shape))), item.dtype)
            for length, item in zip(self.stacks, items, strict=True)
        ]
        done, limit = 0, call.size(self.max_iterations)
        while done < limit:
            call.check_deadline()
            for inner in body:
                arrays.pop(inner.output(), None)
            arrays[iteration] = np.array(done, np.int64)
            arrays.update(zip(carries, state, strict=True))
            for inner in test:
                call.compute(inner)
            if not arrays[condition]:
                break
            for inner in rest:
                call.compute(inner)
            for stack, item in zip(stacks, items, strict=True):
                stack[done, ...] = arrays[item]
            state = [arrays[x] for x in nexts]
            for i, first in texts.items():
                check_growth(first, Constant.from_array(state[i]))
            done += 1
        for inner in (*body, iteration.producer, *(x.producer for x in carries)):
            if inner.loop is iteration.producer:
                arrays.pop(inner.output(), None)
        return [*state, *stacks, np.array(done, np.int64)]

    def lower(self, emitter: Emitter, node: Node) -> None:
        iteration, condition = node.inputs[:2]
        carries, nexts, items = self._parts(node)
        layouts, limit = emitter.layouts, self.max_iterations
        counter = layouts[iteration] = emitter.new(iteration)
        emitter.emit(Step("integers", [counter], 0, 0, [0]))
        for x in carries:
            first = layouts[x.producer.inputs[1]]
            if sizes_of(x):
                layouts[x] = Layout.dense(Buffer("grown", x.dtype, ()), x.shape)
                refill(emitter, layouts[x].buffer, first)
                if limit != 1:
                    layouts[x].buffer.limit = maximum(first.nbytes, LIMITS["grown_bytes"])
            else:
                layouts[x] = emitter.copied(first)
        stacks = []
        for length, item in zip(self.stacks, items, strict=True):
            stacks.append(Layout.of(Buffer("temporary", item.dtype, (length, *item.shape))))
            if length != limit or condition.known is None:
                emitter.emit(Step("clear", [stacks[-1]], 0, 0, [stacks[-1].buffer.nbytes], 0))

        test, rest = _split_at_condition(emitter.body(iteration.producer), condition)
        with emitter.repeating(iteration, limit):
            exits = [emitter.emit(Step("leave", [counter], 0, 0, [0, limit], 0))]
            emitter.lower(test)
            if condition.known is None:
                operands = [counter, layouts[condition]]
                exits.append(emitter.emit(Step("leave", operands, 0, 0, [0, limit], 0)))
            if invariants := emitter.invariants(iteration.producer):
                with emitter.only_every(_NEVER_AGAIN, iteration, 1):
                    emitter.lower(invariants)
            emitter.lower(rest)
            for stack, item in zip(stacks, items, strict=True):
                emitter.copy_into(_at_iteration(emitter, iteration, stack), layouts[item])
            update_carries(emitter, exits[0], carries, nexts)
            end = emitter.emit(Step("repeat", [counter], 0, 0, [0], 0, partner=exits[0]))
        for step in exits:
            step.partner = end
        emitter.finals[node.output()] = [*(layouts[x] for x in carries), *stacks, counter]


class Final(Primitive):
    """One of the results of a `Loop`, or of a `Routine` that is not plain."""

    position: int

    takes_empty = True
    only_moves = True

    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.inputs[0]][self.position]

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        layout = emitter.finals[node.inputs[0]][self.position]
        return Layout.dense(layout.buffer, node.output().shape)


def close_loop(
    b: Building,
    iteration: Value,
    max_iterations: Dim,
    condition: Value,
    changes: Sequence[tuple[Value, object]],
    stacks: Sequence[tuple[Dim, Value]] = (),
) -> list[Value]:
    """Add the `Loop`. Return the last value of each carry, each stack, and the iteration count.

    `changes` pairs each carry with its next value, and `stacks` pairs each stack's length with the
    item that an iteration adds.
    """
    nexts, size_changes = [], []
    for old, new in changes:
        if not isinstance(new, Value) or new.dtype != old.dtype or len(new.shape) != len(old.shape):
            raise Unsupported("a value changes its rank or its dtype")
        shape, sizes = list(old.shape), sizes_of(old)
        for axis, new_size in enumerate(new.shape):
            if axis in sizes:
                shape[axis] = new_size
                size_changes.append((sizes[axis], b.scalar(new_size, INT64)))
            else:
                b.unify(shape[axis], new_size)
        nexts.append(b.reshape(new, shape))
    nexts += (new for _, new in size_changes)
    checks = [check.output() for check in b.checks if check.loop is iteration.producer]
    b.checks[:] = [check for check in b.checks if check.loop is not iteration.producer]
    carries = [old for old, _ in (*changes, *size_changes)]
    items = [item for _, item in stacks]
    primitive = Loop(max_iterations, len(carries), tuple(length for length, _ in stacks))
    loop = b.add(primitive, [iteration, condition, *carries, *nexts, *items, *checks], BOOL, ())
    loop.producer.loop = next((outer.producer for outer in iteration.producer.inputs), None)
    if checks:
        b.checks.append(loop.producer)
    b.order_after_measures(loop.producer)

    def final(position: int, dtype: DType, shape: Sequence[Dim]) -> Value:
        return b.add(Final(position), [loop], dtype, tuple(shape))

    finals = []
    for position, x in enumerate(carries[: len(changes)]):
        shape = list(x.shape)
        for axis, size in sizes_of(x).items():
            shape[axis] = b.measure(final(carries.index(size), INT64, ()), 0)
        finals.append(final(position, x.dtype, shape))
    for position, (length, item) in enumerate(stacks, len(carries)):
        finals.append(final(position, item.dtype, (length, *item.shape)))
    return [*finals, final(len(carries) + len(stacks), INT64, ())]


def outgrown() -> Invalid:
    return Invalid("a value has grown in a loop beyond the limit of 1 GiB", ResourceExhaustedError)


def check_growth(first: Constant, value: Constant) -> None:
    """Refuse a loop's value if it has grown beyond the limit that the kernels have too."""
    if value is first:
        return
    if (nbytes := value.encoded_bytes()) > LIMITS["grown_bytes"] and nbytes > first.encoded_bytes():
        raise outgrown()


def _split_at_condition(body: list[Node], condition: Value) -> tuple[list[Node], list[Node]]:
    """Return the primitives that compute the condition, which come first, and the others."""
    count = body.index(condition.producer) + 1 if condition.producer in body else 0
    return body[:count], body[count:]


def _at_iteration(emitter: Emitter, iteration: Value, whole: Layout) -> Layout:
    """Return a layout that moves along the first axis of `whole` with each iteration."""
    item = replace(whole, shape=whole.shape[1:], strides=whole.strides[1:])
    return moving(emitter, iteration, item, whole.strides[0])


def moving(
    emitter: Emitter,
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
    emitter.emit(Step("point", [emitter.layouts[iteration], moved, first], 0, 0, parameters, 0))
    return moved
