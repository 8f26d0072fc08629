"""Rules for loops and branches. A branch is a loop of at most one turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tfcy._ir import symbols
from tfcy._ir.decompose.lists import Filling, TensorList
from tfcy._ir.decompose.rules import expect, size
from tfcy._ir.decompose.walk import Counter, Walk, control_rule
from tfcy._ir.graph import Region
from tfcy._ir.node import Node, Value, function_references, upstream
from tfcy._ir.primitives import BOOL, INT32, INT64, VIEWS, Builder, LoopLayout, Unsupported, base_of
from tfcy._ir.symbols import Dim

_ENDLESS = 2**62


@contextmanager
def _new_loop(walk: Walk) -> Iterator[Value]:
    b = walk.builder
    turn = b.add("Turn", walk.turns[-1:], INT64, (), (len(walk.turns) + 1, len(b.scope.nodes)))
    turn.producer.loop = turn.producer
    walk.turns.append(turn)
    try:
        yield turn
    finally:
        walk.turns.pop()


def _carry(b: Builder, turn: Value, first: Any, position: int) -> Value:
    expect(isinstance(first, Value) and 0 not in first.shape, "it changes what is no plain tensor")
    return b.add("Carry", [turn, first], first.dtype, first.shape, position)


def _close_loop(
    b: Builder,
    turn: Value,
    most_turns: Dim,
    condition: Value,
    changes: Sequence[tuple[Value, Any]],
    stacks: Sequence[tuple[Dim, Value]] = (),
) -> list[Value]:
    """Return the last value of each carry, then each stack, and then the number of turns."""
    nexts = []
    for carry, new in changes:
        is_alike = isinstance(new, Value) and (new.dtype, len(new.shape)) == (
            carry.dtype,
            len(carry.shape),
        )
        expect(is_alike, "a value changes its rank or its dtype")
        for old_size, new_size in zip(carry.shape, new.shape, strict=True):
            b.unify(old_size, new_size)
        nexts.append(b.reshape(new, carry.shape))
    checks = [check.output() for check in b.checks if check.loop is turn.producer]
    b.checks[:] = [check for check in b.checks if check.loop is not turn.producer]
    carries, items = [carry for carry, _ in changes], [item for _, item in stacks]
    layout = LoopLayout(most_turns, len(carries), tuple(length for length, _ in stacks))
    loop = b.add("Loop", [turn, condition, *carries, *nexts, *items, *checks], BOOL, (), layout)
    loop.producer.loop = next((outer.producer for outer in turn.producer.inputs), None)
    b.checks += [loop.producer] * bool(checks)
    finals = [(x.dtype, x.shape) for x in carries] + [(x.dtype, (n, *x.shape)) for n, x in stacks]
    return [b.add("Final", [loop], *final, i) for i, final in enumerate([*finals, (INT64, ())])]


def _source(value: Value) -> Value:
    while value.producer.op == "Identity":
        value = value.producer.inputs[0]
    return value


def _counts_up(body: Region, position: int, fixed: dict[Value, Any]) -> bool:
    """Tell whether each turn adds 1 to an argument. `fixed` has those that never change."""
    node = _source(body.results[position]).producer
    if node.op not in ("Add", "AddV2") or _source(node.inputs[0]) is not body.arguments[position]:
        return False
    step = _source(node.inputs[1])
    if step.producer.op == "Const":
        return not step.producer.constant.shape and step.producer.constant.read().item() == 1
    return _is_known_integer(fixed.get(step)) and size(fixed[step]) == 1


def _is_known_integer(x: Any) -> bool:
    return isinstance(x, Value) and x.known is not None and not x.shape and x.dtype != BOOL


def _count_from(b: Builder, turns: Value, first: Value) -> Value:
    counted = b.cast(turns, first.dtype)
    return counted if size(first) == 0 else b.map("add", counted, first)


def _split_condition(b: Builder, condition: Any, starts: dict[Value, Dim]) -> tuple[Dim, Value]:
    """Return the most turns that the counters allow, and the rest of the condition."""
    is_flag = isinstance(condition, Value) and condition.dtype == BOOL and not condition.shape
    expect(is_flag, "its condition is no scalar bool")
    limits: list[Dim] = []
    pending, rest = [condition], []
    while pending:
        node = (term := pending.pop()).producer
        name = node.params if node.op == "Map" else ""
        if name == "and":
            pending += node.inputs
        elif term.known is not None:
            limits += [0] * (not size(term))
        elif (
            name in ("less", "less_equal")
            and node.inputs[0] in starts
            and _is_known_integer(node.inputs[1])
        ):
            stop = size(node.inputs[1]) + (name == "less_equal")
            limits.append(symbols.maximum(stop - starts[node.inputs[0]], 0))
        else:
            rest.append(term)
    remainder = reduce(partial(b.map, "and"), rest or [b.scalar(True, BOOL)])
    return reduce(symbols.minimum, limits or [_ENDLESS]), remainder


@control_rule("While StatelessWhile")
def _while(walk: Walk, node: Node, *inputs: Any) -> list[Any]:
    b = walk.builder
    test, body = node.params or (walk.region(node.attr(k).func.name) for k in ("cond", "body"))
    expect(len(inputs) == len(body.arguments) == len(body.results), "its body does not fit")
    triples = zip(body.arguments, body.results, inputs, strict=True)
    fixed = {argument: x for argument, result, x in triples if _source(result) is argument}
    changing = [i for i, argument in enumerate(body.arguments) if argument not in fixed]
    counted = [i for i in changing if _is_known_integer(inputs[i]) and _counts_up(body, i, fixed)]
    filled = [i for i in changing if isinstance(inputs[i], TensorList) and inputs[i].items is None]
    carried = [i for i in changing if i not in counted + filled]
    values = list(inputs)
    with _new_loop(walk) as turn:
        for i in counted:
            values[i] = _count_from(b, turn, inputs[i])
        for i in filled:
            values[i] = Filling(turn, i)
        for i in carried:
            values[i] = _carry(b, turn, inputs[i], i)
        starts, checks = {values[i]: size(inputs[i]) for i in counted}, len(b.checks)
        most_turns, condition = _split_condition(b, walk.call(test, values)[0], starts)
        expect(len(b.checks) == checks, "its condition may fail")
        if is_bounded := most_turns != _ENDLESS:
            walk.counters |= {x: Counter(turn, start, most_turns) for x, start in starts.items()}
        elif lengths := [inputs[i].length for i in filled if inputs[i].length != 1]:
            most_turns = reduce(symbols.minimum, lengths)  # and then it must have ended
        results = walk.call(body, values)

    changes, stacks = {i: (values[i], results[i]) for i in carried}, {}
    for i in filled:
        result, length = results[i], inputs[i].length
        is_set = isinstance(result, Filling) and result[:2] == (turn, i) and result.item is not None
        expect(is_set, "it does not put one item into each of its lists")
        b.require(most_turns, 1, "it never fills its list")
        for wanted, given in zip(inputs[i].item_shape, result.item.shape, strict=False):
            b.unify(given if wanted == -1 else wanted, given)
        if length == 1 and _is_known_integer(result.place) and size(result.place) == 0:
            item = b.reshape(result.item, (1, *result.item.shape))  # Keras's last output
            changes[i] = _carry(b, turn, b.fill(0, item.dtype, item.shape), i), item
            continue
        expect(starts.get(result.place) == 0, "it does not fill its list in order")
        b.require(length, most_turns, "its list may be too short")
        if not inputs[i].may_have_gaps:
            expect(condition.known is not None, "it may leave gaps in a tensor array")
            b.unify(length, most_turns)
        stacks[i] = length, result.item
    *finals, turns = _close_loop(
        b, turn, most_turns, condition, list(changes.values()), list(stacks.values())
    )
    if condition.known is not None and most_turns != _ENDLESS:
        turns = b.scalar(most_turns, INT64)
    elif filled:
        b.map("check", b.map("less", 0, turns))
    for i in counted:
        values[i] = _count_from(b, turns, inputs[i])
    for i, final in zip([*changes, *stacks], finals, strict=True):
        values[i] = TensorList(final.shape[0], final) if i in filled else final
    if not is_bounded and most_turns != _ENDLESS:
        b.map("check", b.map("equal", walk.call(test, values)[0], 0))
    return values


@control_rule("If StatelessIf Case StatelessCase")
def _branch(walk: Walk, node: Node, choice: Any, *inputs: Any) -> list[Any]:
    b, is_if = walk.builder, node.op.endswith("If")
    attrs = ("then_branch", "else_branch") if is_if else ("branches",)
    regions = [walk.region(f.name) for attr in attrs for f in function_references(node.attr(attr))]
    if not isinstance(choice, Value) or choice.shape or choice.dtype != (BOOL if is_if else INT32):
        raise Unsupported("its condition is no scalar of the usual dtype")
    conditions = [choice] if is_if else [b.map("equal", choice, i) for i in range(len(regions) - 1)]
    is_other = reduce(partial(b.map, "or"), conditions, b.scalar(False, BOOL))
    conditions.append(b.map("equal", is_other, 0))
    if all(condition.known is not None for condition in conditions):
        return walk.call(regions[list(map(size, conditions)).index(1)], inputs)
    finals: list[Value] = []
    known_conditions = len(b.conditions)
    for region, condition in zip(regions, conditions, strict=True):
        with _new_loop(walk) as turn:
            results = walk.call(
                region, [walk.inside(x) if _is_given_at_run_time(x) else x for x in inputs]
            )
        expect(all(isinstance(x, Value) for x in results), "a branch gives a handle or a list")
        firsts = finals or [b.fill(0, x.dtype, x.shape) for x in results]
        carries = [_carry(b, turn, first, i) for i, first in enumerate(firsts)]
        changes = list(zip(carries, results, strict=True))
        finals = _close_loop(
            b, turn, 1 if condition.known is None else size(condition), condition, changes
        )[:-1]
    # The conditions of a branch hold for every call, but here the shapes choose the one that fits.
    is_by_shape = {node.op for node in upstream([choice.producer])} <= {
        "Integers",
        "Constant",
        "Map",
        *VIEWS,
    }
    expect(
        not is_by_shape or len(b.conditions) == known_conditions,
        "its branches suit different shapes",
    )
    return finals


def _is_given_at_run_time(x: Any) -> bool:
    is_tensor = isinstance(x, Value) and x.known is None
    return is_tensor and base_of(x).producer.op not in ("Constant", "Variable")
