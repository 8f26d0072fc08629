"""Follows the rows through loops: those that all rows share, and those over the rows or padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.bounds import FALSE, TRUE
from tfcy._compiler.rows.facts import Cursor, Mirror
from tfcy._compiler.rows.lists import TracedList
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import Dependence, same_axes
from tfcy._compiler.rows.sizes import is_count, is_width, varies
from tfcy._compiler.rows.traced import Shapeless, Traced, any_of, outline, role_of
from tfcy._compiler.rules.table import expect
from tfcy._ir.graph import Region
from tfcy._ir.node import Node, Value
from tfcy._ir.passes.guards import without_identities
from tfcy._ir.symbols import Dim

Run = Callable[[Region, Sequence[Traced]], list[Traced]]
_Iteration = tuple[list[Traced], list[tuple[Traced, Traced]]]
_MAX_ITERATIONS = 8  # of a loop's body, for what is known of its values to settle
# The positions of the list, the index and the item among the inputs of an op that sets an item.
_WRITES = {"TensorListSetItem": (0, 1, 2), "TensorArrayWriteV3": (3, 1, 2)}


def shared_loop(
    b: PositionTracer, run: Run, condition: Region, body: Region, values: list[Traced]
) -> list[Traced]:
    """Follow a loop whose number of iterations does not depend on the rows."""

    def iterate(now: list[Traced]) -> list[Traced]:
        expect(role_of(b, run(condition, now)[0]) is None, "its condition depends on the rows")
        return run(body, now)

    return _settle(b, iterate, values)


def _settle(
    b: PositionTracer, iterate: Callable[[list[Traced]], list[Traced]], values: list[Traced]
) -> list[Traced]:
    """Run a body on ever more general values, until they also stand for its results."""
    values, general = values.copy(), set()
    for _ in range(_MAX_ITERATIONS):
        is_settled = True
        for i, (old, result) in enumerate(zip(values.copy(), iterate(values), strict=True)):
            if result is not old:
                values[i] = any_of(b, [old, result])
                is_settled &= i in general and outline(b, values[i]) == outline(b, old)
                general.add(i)
        if is_settled:
            return values
    raise Unsupported("its values keep changing")


class CountedLoop:
    """A loop that counts up to a size of the batch, with its variables sorted by their use."""

    def __init__(
        self, b: PositionTracer, run: Run, condition: Region, body: Region, values: list[Traced]
    ) -> None:
        self._b, self._run, self._initial = b, run, values
        self._counters: list[int] = []
        self._states: list[int] = []
        self._writes: dict[int, Node] = {}
        for i, (argument, result) in enumerate(zip(body.arguments, body.results, strict=True)):
            node, first = without_identities(result).producer, values[i]
            if without_identities(result) is argument:
                continue
            if isinstance(first, Value) and b.bounds[first] == FALSE and _adds_one(node, argument):
                self._counters.append(i)
            elif (
                node.op in _WRITES
                and without_identities(node.inputs[_WRITES[node.op][0]]) is argument
            ):
                self._writes[i] = node
            else:
                self._states.append(i)
        # The writes themselves are left out, so that their indices and items can be looked at.
        results = [body.results[i] for i in self._states]
        results += (node.inputs[i] for node in self._writes.values() for i in _WRITES[node.op][1:])
        effects = [control for node in self._writes.values() for control in node.controls]
        effects += (control for result in body.results for control in _controls_before(result))
        self._body = Region(body.arguments, results, body.effects + effects)
        self._whole_body = body
        self._cursor = Cursor(0)
        self._lengths: Value | None = None
        unknown = [Shapeless(b.lost())] * len(self._states)
        self._cursor.length = self._limit(run(condition, self._arguments(unknown))[0])

    def _arguments(self, states: Sequence[Traced], counter: Value | None = None) -> list[Traced]:
        values = self._initial.copy()
        for i in self._counters:
            first = values[i]
            if not isinstance(first, Value) or first.shape:
                raise Unsupported("its counter is no scalar")
            values[i] = counter or self._b.shifting(first.dtype, (), self._cursor)
        for i in self._writes:
            values[i] = Shapeless(self._b.lost())
        for i, state in zip(self._states, states, strict=True):
            values[i] = state
        return values

    def _limit(self, condition: Traced) -> Dim:
        """Return the size that the condition compares every counter with."""
        if isinstance(condition, Value):
            node, name = condition.producer, operation_of(condition.producer)
            if name == "and" and len(limits := set(map(self._limit, node.inputs))) == 1:
                return limits.pop()
            if name == "less" and self._b.facts.get(node.inputs[0]) is self._cursor:
                known = self._without_early_end(node.inputs[1]).known
                if known is not None and not known.shape:
                    return known.item()  # type: ignore[no-any-return]
        raise Unsupported("it does not just count")

    def _without_early_end(self, limit: Value) -> Value:
        """Return `steps` for `min(steps, max(1, max(lengths)))`, and note the lengths."""
        if operation_of(limit.producer) != "minimum" or limit.known is not None:
            return limit
        steps, end = limit.producer.inputs
        expect(operation_of(end.producer) == "maximum", "it ends otherwise")
        self._b.expect_shared(end.producer.inputs[0])
        expect(self._lengths is None, "it has two ends")
        self._lengths = self._b.maximized(end.producer.inputs[1])
        expect(self._lengths, "it does not end at the longest row")
        return steps

    def _iterate(self, states: Sequence[Traced]) -> _Iteration:
        """Return the next states, and the index and the item of each write."""
        results = self._run(self._body, self._arguments(states))
        written = results[len(states) :]
        return results[: len(states)], list(zip(written[::2], written[1::2], strict=True))

    def _iterate_in_padding(self, states: Sequence[Traced]) -> _Iteration:
        self._cursor.is_in_padding = True
        iteration = self._iterate(states)
        self._cursor.is_in_padding = False
        return iteration

    def results(self) -> list[Traced]:
        length = self._cursor.length
        if self._lengths is not None:
            return self._up_to_longest(self._lengths)
        expect(is_count(length) or is_width(length), "its length is the same for all batches")
        values = self._initial.copy()
        states, lists = self._over_rows() if is_count(length) else self._over_padding()
        for i, result in zip([*self._states, *self._writes], [*states, *lists], strict=True):
            values[i] = result
        for i in self._counters:
            values[i] = Shapeless(self._b.lost())
        return values

    def _is_filled_in_turn(self, position: int, index: Traced) -> bool:
        is_counter = isinstance(index, Value) and self._b.facts.get(index) is self._cursor
        return is_counter and self._initial[position] == TracedList(self._cursor.length, None)

    def _over_rows(self) -> tuple[list[Traced], list[Traced]]:
        """Follow a `map_fn`, in which each iteration computes one row's items from that row."""
        b, length = self._b, self._cursor.length
        expect(not self._states, "it carries a value from row to row")
        lists: list[Traced] = []
        for position, (index, item) in zip(self._writes, self._iterate([])[1], strict=True):
            expect(self._is_filled_in_turn(position, index), "it sets the items of other rows")
            if isinstance(role := role_of(b, item), Dependence) and role.is_certain:
                lists.append(Shapeless(role))
                continue
            expect(role is None, "an item depends on other rows")
            items = b.given(item.dtype, (length, *item.shape)) if isinstance(item, Value) else None
            lists.append(TracedList(length, items, is_mapped=items is None))
        return [], lists

    def _up_to_longest(self, lengths: Value) -> list[Traced]:
        """Follow `dynamic_rnn`, which leaves out the steps in which every row has ended.

        That changes nothing if such steps keep the states and write zeros, as unset items are.
        """
        b = self._b
        expect(not varies(self._cursor.length), "its steps depend on the batch")
        values = _settle(b, lambda now: self._run(self._whole_body, now), self._initial)
        states, step = [values[i] for i in self._states], b.given(lengths.dtype, ())
        b.bounds[b.map("less_equal", lengths, step)] = TRUE
        results = self._run(self._body, self._arguments(states, step))
        for old, new in zip(states, results, strict=False):
            expect(new is old, "its states change after a row's end")
        written = results[len(states) :]
        for position, index, item in zip(self._writes, written[::2], written[1::2], strict=True):
            first = self._initial[position]
            is_new = isinstance(first, TracedList) and first.items is None
            is_zero = isinstance(item, Value) and b.bounds[item] == FALSE
            expect(is_new and index is step and is_zero, "it writes after a row's end")
        return [Shapeless(b.lost()) if i in self._counters else x for i, x in enumerate(values)]

    def _over_padding(self) -> tuple[list[Traced], list[Traced]]:
        """Follow a masked recurrent layer, whose steps in the padding leave its states alone."""
        b, cursor = self._b, self._cursor
        initial = [self._initial[i] for i in self._states]
        states = _settle(b, lambda now: self._iterate(now)[0], initial)
        # A state that the padding does change, as Keras's last output may, must not be used.
        spoiled, idle = Shapeless(b.lost()), self._iterate_in_padding(states)[0]
        states = [old if new is old else spoiled for new, old in zip(idle, states, strict=True)]
        following, writes = self._iterate(states)
        idle, idle_writes = self._iterate_in_padding(states)
        for old, new, unchanged in zip(states, following, idle, strict=True):
            is_settled = old is spoiled or outline(b, any_of(b, [old, new])) == outline(b, old)
            expect(is_settled and (old is spoiled or unchanged is old), "it is not masked")
        expect(len(cursor.directions) == 1, "it reads in both directions")
        lists: list[Traced] = []
        for position, (index, item), (_, filler) in zip(
            self._writes, writes, idle_writes, strict=True
        ):
            if not (isinstance(item, Value) and isinstance(filler, Value)) or varies(
                *item.shape[1:]
            ):
                raise Unsupported("its items are not known")
            if self._is_filled_in_turn(position, index):
                axes = same_axes(len(item.shape), 1)
                items = b.like(item, axes, (cursor.length, *item.shape))
                b.paddings[items] = b.bounds[filler]
                if True in cursor.directions:
                    items = b.shifting(items.dtype, items.shape, Mirror(items))
                lists.append(TracedList(cursor.length, items))
                continue
            # The list keeps only the last output, which is also one of the states.
            is_first = isinstance(index, Value) and b.bounds[index] == FALSE
            expect(is_first and self._initial[position] == TracedList(1, None), "it skips items")
            pairs = zip(states, following, strict=True)
            expect(any(item is new and old is not spoiled for old, new in pairs), "it is no state")
            b.require(cursor.length, 1, "it has no steps")
            last = b.opaque([item], [same_axes(len(item.shape), 1)], item.dtype, (1, *item.shape))
            lists.append(TracedList(1, last))
        return states, lists


def _controls_before(value: Value) -> list[Node]:
    """Return the ops that must run before the identities that lead to `value`."""
    controls = list(value.producer.controls)
    while value.producer.op == "Identity":
        value = value.producer.inputs[0]
        controls += value.producer.controls
    return controls


def _adds_one(node: Node, counter: Value) -> bool:
    if node.op not in ("Add", "AddV2") or without_identities(node.inputs[0]) is not counter:
        return False
    step = without_identities(node.inputs[1]).producer
    return step.op == "Const" and not step.constant.shape and step.constant.read() == 1
