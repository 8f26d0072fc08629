"""Rules for loops and branches. A branch is a loop of at most one iteration."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue, Integers, Stored
from tfcy._compiler.primitives.loop import carry, close_loop, open_loop
from tfcy._compiler.primitives.map import Map, operation_of
from tfcy._compiler.primitives.views import View, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import (
    Counter,
    Decomposer,
    branches_of,
    control_rule,
    loop_regions,
)
from tfcy._compiler.rules.lists import ListInLoop, TensorList
from tfcy._compiler.rules.table import expect, size
from tfcy._compiler.values import BOOL, INT32, INT64
from tfcy._ir import symbols
from tfcy._ir.graph import Region
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim

_UNBOUNDED = 2**62


@contextmanager
def _new_loop(decomposer: Decomposer) -> Iterator[Value]:
    """Open a loop, and yield its `Iteration`."""
    b = decomposer.builder
    iteration = open_loop(b, decomposer.iterations)
    decomposer.iterations.append(iteration)
    outer, b.iteration = b.iteration, iteration.producer
    try:
        yield iteration
    finally:
        b.iteration = outer
        decomposer.iterations.pop()


def _source(value: Value) -> Value:
    while value.producer.op == "Identity":
        value = value.producer.inputs[0]
    return value


def _counts_up(body: Region, position: int, fixed: dict[Value, Any]) -> bool:
    """Tell whether each iteration adds 1 to an argument. `fixed` has the loop's invariants."""
    node = _source(body.results[position]).producer
    if node.op not in ("Add", "AddV2") or _source(node.inputs[0]) is not body.arguments[position]:
        return False
    step = _source(node.inputs[1])
    if step.producer.op == "Const":
        return not step.producer.constant.shape and step.producer.constant.read().item() == 1
    return _is_known_integer(fixed.get(step)) and size(fixed[step]) == 1


def _is_known_integer(x: Any) -> bool:
    return isinstance(x, Value) and x.known is not None and not x.shape and x.dtype != BOOL


def _count_from(b: Builder, iterations: Value, first: Value) -> Value:
    """Return the value of a counter that began at `first`, after so many iterations."""
    counted = b.cast(iterations, first.dtype)
    return counted if size(first) == 0 else b.map("add", counted, first)


def _split_condition(b: Builder, condition: Any, starts: dict[Value, Dim]) -> tuple[Dim, Value]:
    """Return the most iterations that the counters allow, and the rest of the condition."""
    is_flag = isinstance(condition, Value) and condition.dtype == BOOL and not condition.shape
    expect(is_flag, "its condition is no scalar bool")
    limits: list[Dim] = []
    pending = [condition]
    rest = []
    while pending:
        term = pending.pop()
        node = term.producer
        name = operation_of(node)
        if name == "and":
            pending += node.inputs
        elif term.known is not None:
            if not size(term):
                limits.append(0)
        elif (
            name in ("less", "less_equal")
            and node.inputs[0] in starts
            and _is_known_integer(node.inputs[1])
        ):
            stop = size(node.inputs[1])
            if name == "less_equal":
                stop += 1
            limits.append(symbols.maximum(stop - starts[node.inputs[0]], 0))
        else:
            rest.append(term)
    remainder = reduce(partial(b.map, "and"), rest or [b.scalar(True, BOOL)])
    return reduce(symbols.minimum, limits or [_UNBOUNDED]), remainder


@control_rule("While StatelessWhile")
def _while(decomposer: Decomposer, node: Node, *inputs: Any) -> list[Any]:
    """Decompose a loop.

    Each loop variable is of one kind: `fixed` never changes, `counted` grows by 1 and so follows
    from the iteration, `filled` is a list that gets one item each time, and `carried` is any other.
    """
    b = decomposer.builder
    test, body = loop_regions(decomposer, node)
    expect(len(inputs) == len(body.arguments) == len(body.results), "its body does not fit")
    triples = zip(body.arguments, body.results, inputs, strict=True)
    fixed = {argument: x for argument, result, x in triples if _source(result) is argument}
    changing = [i for i, argument in enumerate(body.arguments) if argument not in fixed]
    counted = [i for i in changing if _is_known_integer(inputs[i]) and _counts_up(body, i, fixed)]
    filled = [i for i in changing if isinstance(inputs[i], TensorList) and inputs[i].items is None]
    carried = [i for i in changing if i not in counted + filled]
    values = list(inputs)
    with _new_loop(decomposer) as iteration:
        for i in counted:
            values[i] = _count_from(b, iteration, inputs[i])
        for i in filled:
            values[i] = ListInLoop(iteration, i)
        for i in carried:
            values[i] = carry(b, iteration, inputs[i], i)
        starts = {values[i]: size(inputs[i]) for i in counted}
        check_count = len(b.checks)
        max_iterations, condition = _split_condition(b, decomposer.call(test, values)[0], starts)
        expect(len(b.checks) == check_count, "its condition may fail")
        is_bounded = max_iterations != _UNBOUNDED
        if is_bounded:
            decomposer.counters |= {
                x: Counter(iteration, start, max_iterations) for x, start in starts.items()
            }
        elif lengths := [inputs[i].length for i in filled if inputs[i].length != 1]:
            # The lists bound the loop. A check below makes sure that it has really ended by then.
            max_iterations = reduce(symbols.minimum, lengths)
        results = decomposer.call(body, values)

    changes = {i: (values[i], results[i]) for i in carried}
    stacks = {}
    for i in filled:
        result, length = results[i], inputs[i].length
        is_set = (
            isinstance(result, ListInLoop)
            and result[:2] == (iteration, i)
            and result.item is not None
        )
        expect(is_set, "it does not put one item into each of its lists")
        b.require(max_iterations, 1, "it never fills its list")
        for wanted, given in zip(inputs[i].item_shape, result.item.shape, strict=False):
            if wanted != -1:
                b.unify(wanted, given)
        if length == 1 and _is_known_integer(result.place) and size(result.place) == 0:
            # Keras keeps the last output in a list of one item, which each iteration overwrites.
            item = b.reshape(result.item, (1, *result.item.shape))
            changes[i] = carry(b, iteration, b.fill(0, item.dtype, item.shape), i), item
            continue
        expect(starts.get(result.place) == 0, "it does not fill its list in order")
        b.require(length, max_iterations, "its list may be too short")
        if not inputs[i].may_have_gaps:
            expect(condition.known is not None, "it may leave gaps in a tensor array")
            b.unify(length, max_iterations)
        stacks[i] = length, result.item
    *finals, iterations = close_loop(
        b, iteration, max_iterations, condition, list(changes.values()), list(stacks.values())
    )
    if condition.known is not None and max_iterations != _UNBOUNDED:
        iterations = b.scalar(max_iterations, INT64)
    elif filled:
        b.map("check", b.map("less", 0, iterations))
    for i in counted:
        values[i] = _count_from(b, iterations, inputs[i])
    for i, final in zip([*changes, *stacks], finals, strict=True):
        values[i] = TensorList(final.shape[0], final) if i in filled else final
    if not is_bounded and max_iterations != _UNBOUNDED:
        b.map("check", b.map("equal", decomposer.call(test, values)[0], 0))
    return values


@control_rule("If StatelessIf Case StatelessCase")
def _branch(decomposer: Decomposer, node: Node, choice: Any, *inputs: Any) -> list[Any]:
    """Decompose a conditional as one loop for each branch, of which only one iterates."""
    b = decomposer.builder
    is_if = node.op.endswith("If")
    regions = branches_of(decomposer, node)
    if not isinstance(choice, Value) or choice.shape or choice.dtype != (BOOL if is_if else INT32):
        raise Unsupported("its condition is no scalar of the usual dtype")
    conditions = [choice] if is_if else [b.map("equal", choice, i) for i in range(len(regions) - 1)]
    is_other = reduce(partial(b.map, "or"), conditions, b.scalar(False, BOOL))
    conditions.append(b.map("equal", is_other, 0))
    if all(condition.known is not None for condition in conditions):
        return decomposer.call(regions[list(map(size, conditions)).index(1)], inputs)
    finals: list[Value] = []
    known_conditions = len(b.conditions)
    for region, condition in zip(regions, conditions, strict=True):
        with _new_loop(decomposer) as iteration:
            results = decomposer.call(
                region, [decomposer.inside(x) if _is_given_at_run_time(x) else x for x in inputs]
            )
        expect(all(isinstance(x, Value) for x in results), "a branch gives a handle or a list")
        firsts = finals or [b.fill(0, x.dtype, x.shape) for x in results]
        carries = [carry(b, iteration, first, i) for i, first in enumerate(firsts)]
        changes = list(zip(carries, results, strict=True))
        max_iterations = 1 if condition.known is None else size(condition)
        finals = close_loop(b, iteration, max_iterations, condition, changes)[:-1]
    # A branch's conditions must hold in every call, even where it is not taken. That cannot work if
    # the shapes choose the branch that suits them.
    expect(
        len(b.conditions) == known_conditions or not _follows_from_shapes(choice),
        "its branches suit different shapes",
    )
    return finals


def _follows_from_shapes(x: Value) -> bool:
    allowed = Integers, ConstantValue, Map, View
    seen, pending = {x.producer}, [x.producer]
    while pending:  # This stops early, or a graph of many branches would take quadratic time.
        if not isinstance((node := pending.pop()).primitive, allowed):
            return False
        pending += set(node.predecessors()) - seen
        seen.update(node.predecessors())
    return True


def _is_given_at_run_time(x: Any) -> bool:
    """Tell whether `x` is a tensor that is neither known nor a view of a constant or a variable."""
    is_tensor = isinstance(x, Value) and x.known is None
    return is_tensor and not isinstance(base_of(x).producer.primitive, Stored)
