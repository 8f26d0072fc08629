"""`Interpreter`: answers the calls that the kernels do not take, without TensorFlow.

It goes the first of three ways that can decide the call:

1. The symbolic decomposition, which is made once, if the call's sizes meet its conditions.
2. A decomposition for the call's exact shapes. The last few are kept, and so are their refusals.
3. The `Stepper`, which decomposes each op only when it has that op's inputs. It is slow, but needs
   no assumption about a loop, a branch or a list.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tfcy import specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.interpreter.evaluation import Evaluation, Schedule, Sizes
from tfcy._compiler.interpreter.stepper_resources import ResourceStepper
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.rules.decomposer import Decomposer
from tfcy._compiler.rules.driver import apply_rules, decompose, needed_ops
from tfcy._compiler.simplifying import simplify
from tfcy._compiler.values import may_be_zero
from tfcy._ir.constant import Array
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.passes.assertions import AssertionData
from tfcy._ir.symbols import Dim, Shape
from tfcy.errors import OpError, ResourceExhaustedError

_MAX_EXACT_PLANS = 32
_Shapes = tuple[tuple[int, ...], ...]


class _Source(NamedTuple):
    """The simplified excerpt, and what its assertions show when they fail."""

    excerpt: Excerpt
    shown: AssertionData


class _Symbolic(NamedTuple):
    """The plan for all calls whose inputs fit `inputs`, and make no condition negative."""

    schedule: Schedule
    inputs: list[Shape]
    conditions: list[Dim]


class _Exact(NamedTuple):
    """The plan for one set of shapes. If they are bad, it has only the checks that come first."""

    schedule: Schedule
    refusal: tuple[str, type[OpError]] | None = None


class Interpreter:
    """Evaluates an excerpt with NumPy.

    `read_excerpt` gives a fresh excerpt, `shapes` are the declared shapes of its feeds, and
    `read_variable` takes a variable's identity. Threads share it without a lock: two may make the
    same plan at once, and either is kept.
    """

    def __init__(
        self,
        read_excerpt: Callable[[], Excerpt],
        shapes: Sequence[specs.Shape],
        read_variable: Callable[[Hashable], Array],
    ) -> None:
        self._read_excerpt, self._shapes, self._read_variable = read_excerpt, shapes, read_variable
        self._source: _Source | None = None
        self._symbolic: list[_Symbolic] | None = None  # empty if there can be none
        self._exact: dict[_Shapes, _Exact | None] = {}

    def run(self, feeds: Sequence[Array], check_deadline: Callable[[], None]) -> list[Array]:
        """Return the fetches, which may be views of feeds or weights, or raise an `OpError`.

        `Unsupported` means that the call may be valid, but that only TensorFlow can tell.
        """
        try:
            with np.errstate(all="ignore"):
                return self._evaluate(feeds, check_deadline)
        except Invalid as refusal:
            raise refusal.kind(str(refusal)) from None
        except MemoryError:
            raise ResourceExhaustedError("OOM: there is not enough memory for this call") from None

    def _evaluate(self, feeds: Sequence[Array], check_deadline: Callable[[], None]) -> list[Array]:
        source = self._source = self._source or simplified(self._read_excerpt())
        try:
            sizes, (schedule, refusal) = self._plan(source, tuple(x.shape for x in feeds))
            call = Evaluation(schedule, sizes, feeds, self._read_variable, check_deadline)
            results = call.results()
        except Invalid:
            raise
        except Unsupported:
            pass
        else:
            if refusal:
                raise Invalid(*refusal)
            return results
        return ResourceStepper(*source, self._read_variable, check_deadline).run(feeds)

    def _plan(self, source: _Source, shapes: _Shapes) -> tuple[Sizes, _Exact]:
        # No symbol stands for 0, so an empty batch need not wait for the symbolic decomposition.
        pairs = zip(shapes, self._shapes, strict=True)
        if not any(0 in given and 0 not in (declared or ()) for given, declared in pairs):
            if self._symbolic is None:
                self._symbolic = _plan_symbolically(source, self._shapes)
            for plan in self._symbolic:
                if (sizes := _sizes_if_fit(plan, shapes)) is not None:
                    return sizes, _Exact(plan.schedule)
        try:
            exact = self._exact[shapes]
        except KeyError:
            exact = _plan_exactly(source, shapes)
        # A new dict each time is safe for other threads, and puts the plans in their order of use.
        others = [item for item in self._exact.items() if item[0] != shapes]
        self._exact = dict([*others[1 - _MAX_EXACT_PLANS :], (shapes, exact)])
        if exact is None:
            raise Unsupported("the shapes alone do not decide how its ops run")
        return Sizes(), exact


def simplified(excerpt: Excerpt) -> _Source:
    """Apply the passes that the rules rely on, in place."""
    graph = excerpt.graph
    shown = simplify(graph)
    graph.reachable_functions(graph)  # This reads their bodies, before threads share them.
    return _Source(excerpt, shown)


def _plan_symbolically(source: _Source, shapes: Sequence[specs.Shape]) -> list[_Symbolic]:
    try:
        builder, inputs, results, op_types, _ = decompose(
            source.excerpt, shapes, shown=source.shown
        )
    except Unsupported:
        return []
    if builder.measures or any(map(may_be_zero, (dim for shape in inputs for dim in shape))):
        return []  # The primitives' own evaluation needs sizes that are known, and not 0.
    schedule = Schedule(builder, [node.output() for node in results], op_types)
    return [_Symbolic(schedule, inputs, list(builder.conditions))]


def _sizes_if_fit(plan: _Symbolic, shapes: _Shapes) -> Sizes | None:
    sizes = Sizes()
    with suppress(ZeroDivisionError):
        if all(map(sizes.bind, plan.inputs, shapes)) and all(
            sizes(condition) >= 0 for condition in plan.conditions
        ):
            return sizes
    return None


def _plan_exactly(source: _Source, shapes: _Shapes) -> _Exact | None:
    excerpt, builder = source.excerpt, Builder(for_kernels=False)
    decomposer = Decomposer(builder, excerpt.graph.functions, source.shown)
    try:
        results = apply_rules(decomposer, excerpt, needed_ops(excerpt), list(shapes), {})
    except Invalid as refusal:
        return _Exact(Schedule(builder, [], decomposer.op_types), (str(refusal), refusal.kind))
    except Unsupported:
        return None
    return _Exact(Schedule(builder, [node.output() for node in results], decomposer.op_types))
