"""Rules for loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.loop import carry, close_loop, growing_carry, sizes_of
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.measure import Measure
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Counter, Decomposer, control_rule, loop_regions
from tfcy._compiler.rules.lists import ListInLoop, ListSoFar, TensorList, resized
from tfcy._compiler.rules.table import expect, size
from tfcy._compiler.values import BOOL, INT64, measured_in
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
    item_types: dict[int, Value] = {}
    while True:
        try:
            with decomposer.attempt(inputs):
                return _Attempt(decomposer, node, inputs, item_types).results()
        except _HasLearned:
            pass
        except Unsupported:
            may_help = decomposer.builder.for_kernels and any(map(_is_reserved_list, inputs))
            if node in decomposer.general or not may_help:
                raise
            decomposer.general.add(node)


def _is_reserved_list(x: Any) -> bool:
    return isinstance(x, TensorList) and x.items is None and x.array is None


class _Attempt:
    """One attempt at a loop. `item_types` has a value like the items of each list that has none.

    Each loop variable is of one kind: `fixed` never changes, `counted` grows by 1 and so follows
    from the iteration, `filled` is a list that gets one item each time, and `carried` is any other.
    """

    def __init__(
        self,
        decomposer: Decomposer,
        node: Node,
        inputs: Sequence[Any],
        item_types: dict[int, Value],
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
        self._filled = [
            i
            for i in changing
            if isinstance(inputs[i], TensorList) and inputs[i].items is None
            if inputs[i].array is not None or node not in decomposer.general
        ]
        self._carried = [i for i in changing if i not in self._counted + self._filled]

    def results(self) -> list[Any]:
        decomposer, b, inputs = self._decomposer, self._b, self._inputs
        values = list(inputs)
        with decomposer.new_loop() as iteration:
            for i in self._counted:
                values[i] = _count_from(b, iteration, inputs[i])
            for i in self._filled:
                values[i] = ListInLoop(iteration, i)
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

        if [i for i in self._carried if self._learn(i, values[i], results[i])]:
            raise _HasLearned
        changes = {i: (_tensor_of(values[i]), _tensor_of(results[i])) for i in self._carried}
        stacks = {}
        for i in self._filled:
            item = self._item_set(i, results[i], iteration)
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
        if not is_bounded and max_iterations != _UNBOUNDED:
            b.map("check", b.map("equal", decomposer.call(self._test, values)[0], 0))
        return values

    def _carry(self, iteration: Value, position: int) -> Any:
        """Return what the body takes for a variable. A list is carried as one tensor."""
        b, given = self._b, self._inputs[position]
        first = _tensor_of(given)
        if _is_reserved_list(given):
            if position not in self._item_types:
                return given
            item = self._item_types[position]
            shape = [dim if self._is_fixed(dim) else 0 for dim in item.shape[1:]]
            if all(map(self._is_fixed, item.shape[1:])):
                first = b.fill(0, item.dtype, (given.length, *shape))
            else:
                given = ListSoFar(given.length, first := b.fill(0, item.dtype, (0, *shape)))
        if not isinstance(first, Value) or isinstance(self._inputs[position], ListSoFar):
            raise Unsupported("it changes what is no plain tensor")
        axes = self._growing.setdefault(position, set())
        if b.for_kernels:
            axes.update(axis for axis, dim in enumerate(first.shape) if dim == 0)
        x = growing_carry(b, iteration, first, position, axes & set(range(len(first.shape))))
        return _like(given, x)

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
            if isinstance(x := _tensor_of(values[i]), Value) and (sizes := sizes_of(x)):
                shape = [b.measure(sizes[a], 0) if a in sizes else n for a, n in enumerate(x.shape)]
                renewed[i] = _like(values[i], b.reshape(x, shape))
        return renewed

    def _learn(self, position: int, given: Any, result: Any) -> bool:
        """Note how an iteration changes a variable. Tell whether this attempt assumed otherwise."""
        old, new = _tensor_of(given), _tensor_of(result)
        if _is_reserved_list(given):
            expect(isinstance(new, Value), "it never sets an item of its list")
            is_fixed = all(map(self._is_fixed, new.shape[1:]))
            # Items that are stacked must have one shape, while others may well differ.
            expect(is_fixed or _is_stacked(self._node.output(position)), _SHAPES_DIFFER)
            self._item_types[position] = new
            return True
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
        expect(all(map(self._is_fixed, item.shape)), _SHAPES_DIFFER)
        for wanted, given in zip(self._inputs[position].item_shape, item.shape, strict=False):
            if wanted != -1:
                self._b.unify(wanted, given)
        return item

    def _is_fixed(self, dim: Dim) -> bool:
        return measured_in(dim) <= self._outer_symbols

    def _after(self, given: Any, final: Value) -> Any:
        """Return what a variable is after the loop, from what the body has taken for it."""
        if isinstance(given, ListSoFar):
            self._b.require(final.shape[0], 1, "its list has no items")
            final = resized(self._b, final, symbols.maximum(given.length, final.shape[0]))
        return final if isinstance(given, Value) else TensorList(final.shape[0], final)


def _is_stacked(x: Value) -> bool:
    return all(
        _is_stacked(user.output()) if user.op == "Identity" else user.op == "TensorListStack"
        for user, _ in x.users
    )


def _tensor_of(x: Any) -> Any:
    return x.items if isinstance(x, TensorList | ListSoFar) else x


def _like(given: Any, x: Value) -> Any:
    """Return `x`, as the items of a list if `given` is one."""
    if isinstance(given, ListSoFar):
        return given._replace(items=x)
    return given._replace(length=x.shape[0], items=x) if isinstance(given, TensorList) else x
