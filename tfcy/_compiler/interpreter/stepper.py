"""`Stepper`: runs a graph's ops one at a time, with loops and branches as TensorFlow runs them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.interpreter.evaluation import Evaluation, Schedule, Sizes
from tfcy._compiler.interpreter.repeats import Repeats
from tfcy._compiler.interpreter.stepper_lists import LIST_STEPS, has_outgrown, length_of
from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.ends import ConstantValue, Stored
from tfcy._compiler.primitives.loop import check_growth, outgrown
from tfcy._compiler.primitives.routine import Output, routine
from tfcy._compiler.rules.decomposer import (
    CONTROL_RULES,
    Decomposer,
    Handle,
    branches_of,
    loop_regions,
)
from tfcy._compiler.rules.driver import needed_ops
from tfcy._compiler.rules.table import expect, verify
from tfcy._compiler.values import BOOL, carried_dtype, is_half
from tfcy._ir.constant import Array, Constant
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.passes.assertions import AssertionData
from tfcy._ir.symbols import Dim


class Stepper(Decomposer):
    """One call. Each tensor is a `Constant`, so that a weight is read only when an op needs it."""

    def __init__(
        self,
        excerpt: Excerpt,
        shown: AssertionData,
        read_variable: Callable[[Hashable], Array],
        check_deadline: Callable[[], None],
    ) -> None:
        super().__init__(Builder(for_kernels=False), excerpt.graph.functions, shown)
        self._excerpt = excerpt
        self._repeats = Repeats()
        self._loop_depth = 0
        self._read_variable, self._check_deadline = read_variable, check_deadline

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        excerpt = self._excerpt
        values: dict[Value, Any] = {
            value: Constant.from_array(_as_carried(feed))
            for value, feed in zip(excerpt.feeds, feeds, strict=True)
        }
        ops = needed_ops(excerpt)
        uses = Counter(x for node in ops for x in node.inputs)
        uses.update([*excerpt.fetches, *(x for data in self._shown.values() for x in data)])
        for node in ops:
            self.apply(node, values)
            uses.subtract(node.inputs)
            for x in node.inputs:
                if not uses[x]:
                    values.pop(x, None)
        for x in excerpt.fetches:
            expect(isinstance(values.get(x), Constant), f"the output {x.name!r} is not covered")
        results = ((values[x].read(), x.dtype) for x in excerpt.fetches)
        return [array.astype(dtype) if is_half(dtype) else array for array, dtype in results]

    def _outputs(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        self._check_deadline()
        self._ops_left += 1  # only the deadline ends a loop
        if node.op in ("Identity", "IdentityN", *CALL_OPS):
            return super()._outputs(node, inputs)
        if node.op in ("While", "StatelessWhile"):
            return self._loop(node, inputs)
        if node.op in ("If", "StatelessIf"):
            return self.call(branches_of(self, node)[not _is_true(inputs[0])], inputs[1:])
        if node.op in ("Case", "StatelessCase"):
            verify(not inputs[0].shape, "branch_index must be scalar, but has {}", inputs[0].shape)
            branches, index = branches_of(self, node), int(inputs[0].read())
            return self.call(branches[index if 0 <= index < len(branches) else -1], inputs[1:])
        if node.op in LIST_STEPS:
            return LIST_STEPS[node.op](node, *inputs)
        expect(node.op not in CONTROL_RULES, "it is not covered")
        if self._loop_depth:
            return self._repeats.outputs(node, inputs, self._evaluate)
        return self._evaluate(node, inputs)

    def _loop(self, node: Node, firsts: list[Any]) -> list[Any]:
        test, body = loop_regions(self, node)
        values, lengths = firsts, list(map(length_of, firsts))
        self._loop_depth += 1
        while _is_true(self.call(test, values)[0]):
            self._check_deadline()
            values = self.call(body, values)
            for first, length, value in zip(firsts, lengths, values, strict=False):
                if isinstance(value, Constant):
                    check_growth(first, value)
                elif has_outgrown(value, length):
                    raise outgrown()
        self._loop_depth -= 1
        return values

    def _evaluate(self, node: Node, inputs: list[Any]) -> list[Any]:
        """Decompose one op for these inputs, and evaluate its primitives."""
        b = _EagerBuilder(self._read_variable, self._check_deadline)
        added = [_added(b, x) for x in inputs]
        outputs = Decomposer(b, {})._outputs(node, added)
        tensors = [x.variable if isinstance(x, Handle) else x for x in outputs]
        computed = [x for x in tensors if not isinstance(x.producer.primitive, Stored)]
        schedule = Schedule(b, computed, {})
        call = Evaluation(schedule, Sizes(), (), self._read_variable, self._check_deadline)
        arrays = dict(zip(computed, call.results(), strict=True))
        results = []
        for output, x in zip(outputs, tensors, strict=True):
            stored = x.producer.primitive
            if x in arrays:
                result = Constant.from_array(arrays[x])
            elif isinstance(stored, ConstantValue):
                result = stored.constant
            else:
                read = partial(stored.read, self._read_variable, x)
                result = Constant(x.dtype, tuple(map(call.size, x.shape)), read)
            results.append(Handle(result) if isinstance(output, Handle) else result)
        return results


class _EagerBuilder(Builder):
    """A builder whose inputs are all given, so that it can compute any size at once."""

    def __init__(
        self, read_variable: Callable[[Hashable], Array], check_deadline: Callable[[], None]
    ) -> None:
        super().__init__(for_kernels=False)
        self._check_deadline = check_deadline
        schedule = Schedule(Builder(), [], {})
        schedule.complaints = self.complaints
        self._call = Evaluation(schedule, Sizes(), (), read_variable, check_deadline)

    def _compute(self, x: Value) -> Array:
        """Evaluate a value, after the checks so far."""
        for node in in_order([*self.checks, x.producer]):
            if node.output() not in self._call.arrays:
                if not primitive_of(node).is_read_in_parts(node):
                    self._call.check_size(node)
                self._call.compute(node)
        self.checks.clear()
        return np.asarray(self._call.arrays[x])

    def measure(self, x: Value, least: int | None) -> int:
        return int(self._compute(x))

    def invoke(
        self,
        name: str,
        inputs: Sequence[Value],
        outputs: Sequence[Output],
        parameters: Sequence[Dim | float] = (),
        can_fail: bool = True,
    ) -> list[Value]:
        arrays = list(map(self._compute, inputs))
        primitive = routine(name, outputs, parameters, can_fail)
        results = primitive.run(arrays, self._call.size, self._check_deadline)
        return list(map(self.constant, results))


def _as_carried(feed: Array) -> Array:
    if feed.dtype == BOOL:  # NumPy takes any byte but 0 for True.
        return np.asarray(feed.view(np.uint8) != 0)
    return feed.astype(carried_dtype(feed.dtype), copy=False)


def _added(b: Builder, x: Any) -> Any:
    """Add a tensor, or the variable of a handle, to a builder."""
    if isinstance(x, Handle):
        return Handle(_added(b, x.variable))
    return b.constant(x) if isinstance(x, Constant) else x


def _is_true(x: Any) -> bool:
    """Take a tensor as a condition. One that is no scalar holds if it has any elements."""
    expect(isinstance(x, Constant) and not x.dtype.hasobject, "its condition is no number")
    return 0 not in x.shape if x.shape else bool(x.read())
