"""Rules for loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.loop import carry, close_loop, growing_carry, sizes_of
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.measure import Measure
from tfcy._compiler.primitives.overwrite import overwrite
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Counter, Decomposer, control_rule, loop_regions
from tfcy._compiler.rules.lists import (
    JoinedList,
    ListInLoop,
    ListSoFar,
    TensorList,
    completed,
    is_unset,
    tensor_of,
    with_tensor,
)
from tfcy._compiler.rules.table import expect, size
from tfcy._compiler.values import BOOL, INT32, INT64, measured_in
from tfcy._ir import symbols
from tfcy._ir.graph import Region
from tfcy._ir.node import Node, Value, upstream
from tfcy._ir.symbols import Dim

_UNBOUNDED = 2**62
_SHAPES_DIFFER = "the items of a list may differ in shape"


class _HasLearned(Unsupported):
    """An attempt at a loop has found out more about its variables, so the next gets further."""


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
            and node.inputs[1].producer.loop is not b.iteration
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
    """Decompose a loop, at first as if no shape changed and each list were filled in order."""
    item_types: dict[int, Any] = {}
    while True:
        try:
            with decomposer.attempt(inputs):
                return _Attempt(decomposer, node, inputs, item_types).results()
        except _HasLearned:
            pass
        except Unsupported:
            may_help = decomposer.builder.for_kernels and any(map(_has_no_items, inputs))
            if node in decomposer.general or not may_help:
                raise
            decomposer.general.add(node)


def _has_no_items(x: Any) -> bool:
    return isinstance(x, TensorList) and x.items is None


class _Attempt:
    """One attempt at a loop. `item_types` has what the body makes of each list that is unset.

    Each loop variable is of one kind: `fixed` never changes, `counted` grows by 1 and so follows
    from the iteration, `filled` is a list that gets one item each time, `appended` is such a list
    whose final size is not known in advance, and `carried` is any other.
    """

    def __init__(
        self,
        decomposer: Decomposer,
        node: Node,
        inputs: Sequence[Any],
        item_types: dict[int, Any],
    ) -> None:
        self._decomposer, self._b, self._item_types = decomposer, decomposer.builder, item_types
        self._inputs, self._growing = inputs, decomposer.growing.setdefault(node, {})
        self._node, self._outer_symbols = node, set(self._b.measures)
        self._test, self._body = _, body = loop_regions(decomposer, node)
        expect(len(inputs) == len(body.arguments) == len(body.results), "its body does not fit")
        triples = zip(body.arguments, body.results, inputs, strict=True)
        fixed = {argument: x for argument, result, x in triples if _source(result) is argument}
        changing = [i for i, argument in enumerate(body.arguments) if argument not in fixed]
        self._counted = [
            i for i in changing if _is_known_integer(inputs[i]) and _counts_up(body, i, fixed)
        ]
        lists = [
            i
            for i in changing
            if _has_no_items(inputs[i])
            if inputs[i].array is not None or node not in decomposer.general
        ]
        self._appended = [i for i in lists if self._b.for_kernels and self._is_appended(i)]
        self._filled = [i for i in lists if i not in self._appended]
        self._carried = [i for i in changing if i not in self._counted + lists]

    def _is_appended(self, position: int) -> bool:
        if array := self._inputs[position].array:
            return array.may_grow or self._node in self._decomposer.general
        return _is_joined(self._node.output(position))

    def results(self) -> list[Any]:
        decomposer, b, inputs = self._decomposer, self._b, self._inputs
        values = list(inputs)
        with decomposer.new_loop() as iteration:
            for i in self._counted:
                values[i] = _count_from(b, iteration, inputs[i])
            for i in self._filled:
                values[i] = ListInLoop(iteration, i)
            for i in self._appended:
                length = b.cast(iteration, INT32) if inputs[i].length == 0 else None
                values[i] = ListInLoop(iteration, i, is_appended=True, length=length)
            for i in self._carried:
                values[i] = self._carry(iteration, i)
            starts = {values[i]: size(inputs[i]) for i in self._counted}
            max_iterations, condition = self._condition(values, starts)
            is_bounded = max_iterations != _UNBOUNDED
            if is_bounded:
                decomposer.counters |= {
                    x: Counter(iteration, start, max_iterations) for x, start in starts.items()
                }
            elif lengths := [inputs[i].length for i in self._filled if inputs[i].length != 1]:
                # The lists bound the loop. A check below makes sure that it has ended by then.
                max_iterations = reduce(symbols.minimum, lengths)
            results = decomposer.call(self._body, self._for_body(values, iteration, condition))
            appended = {i: self._append(i, results[i], iteration, starts) for i in self._appended}

        if [i for i in self._carried if self._learn(i, values[i], results[i])]:
            raise _HasLearned
        changes = {i: (tensor_of(values[i]), tensor_of(results[i])) for i in self._carried}
        changes |= appended
        stacks = {}
        for i in self._filled:
            item = self._item_set(i, results[i], iteration)
            expect(all(map(self._is_fixed, item.shape)), _SHAPES_DIFFER)
            b.require(max_iterations, 1, "it never fills its list")
            length, place = inputs[i].length, results[i].place
            if length == 1 and _is_known_integer(place) and size(place) == 0:
                # Keras keeps the last output in a list of one item, and overwrites that each time.
                item = b.reshape(item, (1, *item.shape))
                changes[i] = carry(b, iteration, b.fill(0, item.dtype, item.shape), i), item
                continue
            expect(starts.get(place) == 0, "it does not fill its list in order")
            b.require(length, max_iterations, "its list may be too short")
            if not inputs[i].may_have_gaps:
                expect(condition.known is not None, "it may leave gaps in a tensor array")
                b.unify(length, max_iterations)
            stacks[i] = length, item
        *finals, iterations = close_loop(
            b, iteration, max_iterations, condition, list(changes.values()), list(stacks.values())
        )
        if condition.known is not None and max_iterations != _UNBOUNDED:
            iterations = b.scalar(max_iterations, INT64)
        elif self._filled:
            b.map("check", b.map("less", 0, iterations))
        if any(-1 in (inputs[i].item_shape or [-1]) for i in self._item_types):
            b.map("check", b.map("less", 0, iterations))  # TensorFlow would not know that shape
        for i in self._counted:
            values[i] = _count_from(b, iterations, inputs[i])
        for i, final in zip([*changes, *stacks], finals, strict=True):
            values[i] = self._after(values[i], final)
        for i in self._appended:  # An item that is missing would stand for zeros, or be an error.
            least = b.scalar(symbols.maximum(inputs[i].length, 1), INT64)
            b.map("check", b.map("less_equal", least, iterations))
            if inputs[i].array is None:
                values[i] = JoinedList(values[i].items)
        if not is_bounded and max_iterations != _UNBOUNDED:
            b.map("check", b.map("equal", decomposer.call(self._test, values)[0], 0))
        return values

    def _append(
        self, position: int, result: Any, iteration: Value, starts: dict[Value, Dim]
    ) -> tuple[Value, Value]:
        """Return a carry for the rows of a list so far, and its value after an iteration."""
        b, given = self._b, self._inputs[position]
        rows = self._item_set(position, result, iteration)
        expect(starts.get(result.place) == 0, "it does not fill its list in order")
        if not result.may_grow:
            b.map("check", b.map("less", iteration, b.scalar(given.length, INT64)))
        if given.array is not None:
            rows = b.reshape(rows, (1, *rows.shape))
        expect(rows.shape, "its items are scalars")
        added, *rest = rows.shape
        axes = {axis for axis, dim in enumerate(rows.shape) if not axis or not self._is_fixed(dim)}
        empty = b.fill(
            0, rows.dtype, tuple(0 if i in axes else n for i, n in enumerate(rows.shape))
        )
        old = growing_carry(b, iteration, empty, position, axes)
        count = old.shape[0]
        for earlier, dim in zip(old.shape[1:], rest, strict=True):
            if earlier != dim:  # Only the first item may change a size.
                b.unify(b.measure(iteration, 0) * (earlier - dim), 0)
        whole = b.reshape(old, (count, *rest))
        return old, overwrite(b, whole, rows, (count, *[0] * len(rest)), count + added)

    def _carry(self, iteration: Value, position: int) -> Any:
        """Return what the body takes for a variable. A list is carried as one tensor."""
        b, given = self._b, self._inputs[position]
        first = tensor_of(given)
        if is_unset(given):
            if position not in self._item_types:
                return given
            item = tensor_of(kind := self._item_types[position])
            shape = [dim if self._is_fixed(dim) else 0 for dim in item.shape[1:]]
            if not isinstance(kind, ListSoFar) and all(map(self._is_fixed, item.shape[1:])):
                first = b.fill(0, item.dtype, (given.length, *shape))
            else:
                given = ListSoFar(given.length, first := b.fill(0, item.dtype, (0, *shape)))
        if not isinstance(first, Value) or isinstance(self._inputs[position], ListSoFar):
            raise Unsupported("it changes what is no plain tensor")
        axes = self._growing.setdefault(position, set())
        if b.for_kernels:
            axes.update(axis for axis, dim in enumerate(first.shape) if dim == 0)
        x = growing_carry(b, iteration, first, position, axes & set(range(len(first.shape))))
        return with_tensor(given, x)

    def _condition(self, values: list[Any], starts: dict[Value, Dim]) -> tuple[Dim, Value]:
        b, check_count = self._b, len(self._b.checks)
        limit, condition = _split_condition(b, self._decomposer.call(self._test, values)[0], starts)
        if checks := [x for x in b.checks[check_count:] if not isinstance(x.primitive, Measure)]:
            # The last test must make them too, which a limit on the iterations would leave out.
            are_made = limit == _UNBOUNDED and set(checks) <= set(upstream([condition.producer]))
            expect(are_made and not self._filled, "its condition may fail")
        return limit, condition

    def _for_body(self, values: list[Any], iteration: Value, condition: Value) -> list[Any]:
        """Return the variables with sizes that are measured after the test, if that needs some.

        The body's conditions would otherwise have to hold at the last test too.
        """
        b = self._b
        own = {symbol for symbol, node in b.measures.items() if node.loop is iteration.producer}
        if not own or {b.measures[x] for x in own}.isdisjoint(upstream([condition.producer])):
            return values
        b.forget_measures_in(iteration.producer)
        renewed = list(values)
        for i in self._carried:
            if isinstance(x := tensor_of(values[i]), Value) and (sizes := sizes_of(x)):
                shape = [b.measure(sizes[a], 0) if a in sizes else n for a, n in enumerate(x.shape)]
                renewed[i] = with_tensor(values[i], b.reshape(x, shape))
        return renewed

    def _learn(self, position: int, given: Any, result: Any) -> bool:
        """Note how an iteration changes a variable. Tell whether this attempt assumed otherwise."""
        old, new = tensor_of(given), tensor_of(result)
        if is_unset(given):
            expect(isinstance(new, Value), "it never sets an item of its list")
            is_fixed = all(map(self._is_fixed, new.shape[1:]))
            # Items that are stacked must have one shape, while others may well differ.
            expect(is_fixed or _is_stacked(self._node.output(position)), _SHAPES_DIFFER)
            self._item_types[position] = result
            return True
        expect(type(given) is type(result), "a variable changes its kind")
        if not isinstance(new, Value) or len(new.shape) != len(old.shape):
            return False  # which `close_loop` refuses
        pairs = enumerate(zip(old.shape, new.shape, strict=True))
        changed = {axis for axis, dims in pairs if not self._may_be_equal(*dims)}
        has_learned = not changed <= self._growing[position]
        self._growing[position] |= changed
        return has_learned

    def _may_be_equal(self, old: Dim, new: Dim) -> bool:
        """Tell whether two sizes are equal, or may be so once the inputs' sizes are merged."""
        if old == new or measured_in(old) or measured_in(new):
            return old == new
        merged = {dim for pair in self._b.equalities for dim in pair}
        return not merged.isdisjoint(symbols.symbols_in(old) ^ symbols.symbols_in(new))

    def _item_set(self, position: int, result: Any, iteration: Value) -> Value:
        """Return the item that an iteration puts into a list that it fills."""
        is_own = isinstance(result, ListInLoop) and result[:2] == (iteration, position)
        expect(is_own and result.item is not None, "it does not put one item into each list")
        item: Value = result.item
        for wanted, given in zip(self._inputs[position].item_shape, item.shape, strict=False):
            if wanted != -1:
                self._b.unify(wanted, given)
        return item

    def _is_fixed(self, dim: Dim) -> bool:
        return measured_in(dim) <= self._outer_symbols

    def _after(self, given: Any, final: Value) -> Any:
        """Return what a variable is after the loop, from what the body has taken for it."""
        if isinstance(given, ListSoFar):
            return completed(self._b, given._replace(items=final))
        return final if isinstance(given, Value) else TensorList(final.shape[0], final)


def _users(x: Value) -> list[Node]:
    """Return the ops that use a value, looking through identities."""
    return [
        last
        for user, _ in x.users
        for last in (_users(user.output()) if user.op == "Identity" else [user])
    ]


def _is_stacked(x: Value) -> bool:
    return all(user.op == "TensorListStack" for user in _users(x))


def _is_joined(x: Value) -> bool:
    """Tell whether a list is only concatenated, and nothing needs the lengths of its items."""
    users = _users(x)
    return bool(users) and all(
        user.op.startswith("TensorListConcat") and not user.output(1).users for user in users
    )
