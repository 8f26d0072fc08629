"""Cuts a graph into stages that run one after another, each in TensorFlow or compiled.

A trial decomposition shows which ops can be compiled. Each op then gets a level: even for
TensorFlow, and odd for the compiler. The ops of one level form a stage. Constants, handles, lists
and shape arithmetic get no level: they are repeated in every stage that needs them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from tfcy import dtypes, specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import carried
from tfcy._compiler.primitives.ends import Input
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Decomposer
from tfcy._compiler.rules.driver import input_shape, is_covered, needed_ops
from tfcy._compiler.rules.lists import TensorList
from tfcy._compiler.rules.table import expect
from tfcy._compiler.simplifying import NOT_FOR_STAGES, simplify
from tfcy._compiler.values import TYPE_NAMES, static_shape
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.names import own_name
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS, Effect, effects_of_type
from tfcy._ir.passes.bypassing import bypass_identities
from tfcy._ir.passes.guards import simplify_guards
from tfcy._ir.registry import registered_op
from tfcy._ir.resources import identity, is_resource
from tfcy._ir.symbols import product

# Rough microseconds that TensorFlow spends on an op beyond what the compiled one takes.
_OP_GAIN = 0.5
_LARGER_GAINS = {
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"], 2),
    **dict.fromkeys(["Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative"], 20),
    **dict.fromkeys([*LOOP_OPS, *CALL_OPS], 100),
}
_WEIGHTS_PER_MICROSECOND = 4000  # how fast a product packs weights, or a read copies them
# Rough microseconds for a compiled stage, for a tensor that crosses, and for one more session run.
_STAGE_COST, _TENSOR_COST, _RUN_COST = 1, 1, 6
_CALLS = (*LOOP_OPS, *BRANCH_OPS, *CALL_OPS)


class Stage(NamedTuple):
    """A part of a graph that one back end runs. `inputs` are numbered as for a `MixedRun`."""

    is_compiled: bool
    excerpt: Excerpt
    inputs: list[int]
    shapes: list[specs.Shape]
    written: list[Hashable] | None
    """The identities of the variables and tables that it may write. None: it has no effects."""
    reasons: dict[tuple[str, str], list[str]]
    """The names of TensorFlow's ops, by their type and what kept them from being compiled."""


@full_collections_postponed()
def partition(
    excerpt: Excerpt, shape_of: Callable[[Value], specs.Shape]
) -> tuple[list[Stage], list[int]]:
    """Return the stages and the numbers of the results, or raise `Unsupported`.

    The calls in `excerpt` must have been inlined. This changes `excerpt`, which the caller must
    keep alive for as long as it uses the stages' graphs. `shape_of` gives what TensorFlow infers.
    """
    graph = excerpt.graph
    if not any(map(_has_effects, graph.with_bodies(graph))):
        simplify_guards(graph)  # After a failure the whole graph runs again, and words the error.
    simplify(graph, without=NOT_FOR_STAGES)
    for node in needed_ops(excerpt):
        is_plain = registered_op(node.op) and (is_covered(node) or not _has(node, Effect.SWITCH))
        expect(is_plain, f"{node.op} ({node.name!r}) cannot be put into a stage")
    return _Partition(bypass_identities(excerpt), shape_of).cut()


def _has(node: Node, effect: Effect) -> bool:
    return bool(effects_of_type(node.op) & effect)


def _has_effects(node: Node) -> bool:
    return _has(node, Effect.WRITES) or node.op in ("Print", "PrintV2")


def _only_serves_gradient(node: Node) -> bool:
    """Tell whether an op finds maxima only for a gradient, to which oneDNN hands their places."""
    users = {user.op for user in node.successors()} - {"Shape", "Size"}
    return node.op == "MaxPool" and users == {"MaxPoolGrad"}


class _Partition:
    """Assigns the ops of an excerpt to levels, and makes a stage of each level."""

    def __init__(self, excerpt: Excerpt, shape_of: Callable[[Value], specs.Shape]) -> None:
        # Each result gets an `Identity` of its own, so that no result is also a stage's input.
        graph = excerpt.graph
        self._ends = [
            graph.add("result", "Identity", [x], T=dtypes._to_code(x.dtype))
            for x in excerpt.fetches
        ]
        self._excerpt = excerpt._replace(fetches=[node.output() for node in self._ends])
        self._shape_of = shape_of
        self._values: dict[Value, Any] = {}  # what the trial decomposition gives for each
        self._reasons: dict[Node, str] = {}  # why each of TensorFlow's ops is not compiled
        ops = needed_ops(self._excerpt)
        self._written = {node: found for node in ops if (found := self._writes(node)) is not None}
        self._try_rules(ops)
        # Both map an op to the nearest ops before it that have a level. `_before` has the ops that
        # have a level themselves, and `_repeated` has the others.
        self._before: dict[Node, set[Node]] = {}
        self._repeated: dict[Node, set[Node]] = {}
        for node in ops:
            before = set().union(*(self._repeated.get(x, {x}) for x in node.predecessors()))
            if self._is_repeated(node, before):
                self._repeated[node] = before
            else:
                self._before[node] = before
        # A repeated op may be a check that no other op needs. A new op with a level waits for it.
        checks = [x for x in excerpt.targets if x in self._repeated and x.op != "ReadVariableOp"]
        if checks:
            before = set().union(*(self._repeated[check] for check in checks))
            self._before[graph.add("checks", "NoOp", controls=checks)] = before

    def _writes(self, node: Node) -> list[Hashable] | None:
        """Return the identities of what an op may write, or None if it has no effects."""
        graph = self._excerpt.graph
        ops = [op for op in graph.with_bodies([node]) if op.op not in graph.functions]
        has_own_resource = any(is_resource(op) and not isinstance(op.key, str) for op in ops)
        expect(not has_own_resource, "a function has a variable or a table of its own")
        if not any(map(_has_effects, ops)):
            return None
        resources = [x.producer for x in node.inputs if x.dtype == dtypes.resource]
        expect(all(map(is_resource, resources)), f"it is not evident what {node.name!r} writes")
        return list(map(identity, resources))

    def _try_rules(self, ops: list[Node]) -> None:
        """Decompose each op on trial, and record the reason for each that cannot be compiled."""
        decomposer = Decomposer(Builder(dynamic_broadcast=True), self._excerpt.graph.functions)
        written = {name for names in self._written.values() for name in names}
        self._stand_in(decomposer.builder, self._excerpt.feeds)
        for node in ops:
            try:
                expect(is_covered(node), "it is not covered")
                expect(not is_resource(node) or identity(node) not in written, "the run writes it")
                expect(not _only_serves_gradient(node), "its gradient is faster with it")
                for x in node.inputs:
                    expect(
                        x in self._values or x.dtype != dtypes.resource,
                        "its variable is written or passed in",
                    )
                    expect(x in self._values, "the rank of an input is not known")
                decomposer.apply(node, self._values)
                for x in node.outputs.values():
                    value = self._values.get(x)
                    if isinstance(value, Value) and node.op != "Const":
                        expect(value.dtype in TYPE_NAMES, f"it gives {dtypes._name(value.dtype)}")
            except Unsupported as reason:
                self._reasons[node] = str(reason).removeprefix(
                    f"{node.op} ({own_name(node.name)!r}): "
                )
                self._stand_in(decomposer.builder, node.outputs.values())
        # Each stage makes its own tensor arrays, and so would not know what another has cleared.
        expect(not decomposer.compares_reads, "it may read an item of a tensor array twice")

    def _stand_in(self, b: Builder, outputs: Iterable[Value]) -> None:
        """Make values that come from outside the compiler inputs of the trial, where possible."""
        for x in outputs:
            self._values.pop(x, None)
            shape = input_shape(x, self._shape_of(x))
            if shape is not None and x.dtype not in (dtypes.resource, dtypes.variant):
                self._values[x] = carried(b, b.add(Input(len(b.scope.nodes)), (), x.dtype, shape))

    def _is_repeated(self, node: Node, before: set[Node]) -> bool:
        """Tell whether each stage that needs this op computes it itself."""
        if node.op == "Const" or is_resource(node):
            return not node.controls
        if node in self._reasons or node in self._ends or node.op in _CALLS or not node.outputs:
            return False
        results = [self._values.get(x) for x in node.outputs.values()]
        return not before or all(
            isinstance(x, TensorList) or (isinstance(x, Value) and x.known is not None)
            for x in results
        )

    def _assign_levels(self) -> dict[Node, int]:
        """Return a level for each op: the latest that it can have, among the fewest levels."""
        levels = self._earliest_levels()
        self._delay(levels)
        self._keep_with_producers(levels)
        return levels

    def _earliest_levels(self) -> dict[Node, int]:
        levels: dict[Node, int] = {}
        for node, before in self._before.items():
            if node in self._ends and node.inputs[0].producer in self._reasons:
                self._reasons[node] = ""
            level = max((levels.get(other, 0) for other in before), default=0)
            parity = 0 if node in self._reasons else 1
            levels[node] = level if level % 2 == parity else level + 1
        return levels

    def _delay(self, levels: dict[Node, int]) -> None:
        """Move each op to the latest level of its own back end that its users allow.

        A write may get a new last level, so that a call that fails has written nothing.
        """
        last = {level % 2: level for level in sorted(levels.values())}
        limits: dict[Node, int] = {}
        for node, before in reversed(self._before.items()):
            latest = max(last.values()) + 1 if node in self._written else last[levels[node] % 2]
            limit = max(limits.get(node, latest), levels[node])
            levels[node] = limit - (limit - levels[node]) % 2
            for other in before:
                limits[other] = min(limits.get(other, levels[node]), levels[node])

    def _keep_with_producers(self, levels: dict[Node, int]) -> None:
        """Move a result's `Identity`, or the user of a list, back to the level of its producer."""
        for node, before in self._before.items():
            for x in node.inputs:
                if before != {x.producer}:
                    continue
                if node not in self._ends and x.dtype != dtypes.variant:
                    continue
                if x.producer in levels and levels[x.producer] % 2 == levels[node] % 2:
                    levels[node] = levels[x.producer]

    def _with_repeated(self, members: list[Node]) -> tuple[list[Node], list[Value]]:
        """Return all the ops of a stage, and the values that it takes from others."""
        own = set(members)
        others = {x for node in members for x in self._before[node]} - own
        nodes = [node for node in in_order(members, others) if node not in others]
        taken = dict.fromkeys(x for node in nodes for x in node.inputs if x.producer in others)
        return nodes, list(taken)

    def _size(self, x: Value) -> int:
        """Return the number of elements of a value, or 0 if that is not fixed."""
        value = self._values.get(x)
        size = product(value.shape) if isinstance(value, Value) else 0
        return size if isinstance(size, int) else 0

    def _profit(self, members: list[Node]) -> float:
        """Estimate what compiling these ops saves, less what the tensors that cross cost."""
        own = set(members)
        nodes, taken = self._with_repeated(members)
        profit = 0.0
        for node in nodes:
            if node.op in _LARGER_GAINS:
                weights = sum(
                    self._size(x) for x in node.inputs if self._repeated.get(x.producer) == set()
                )
                profit += _LARGER_GAINS[node.op] + weights / _WEIGHTS_PER_MICROSECOND
            elif node.op not in ("Const", "Identity", "VarHandleOp"):
                profit += _OP_GAIN
        for x in taken:
            if x.producer.op != FEED:
                copied = self._size(x) if x.producer.op == "ReadVariableOp" else 0
                profit -= _TENSOR_COST + 2 * copied / _WEIGHTS_PER_MICROSECOND
        handed_back = [
            x
            for node in members
            for x in node.outputs.values()
            if any(user in self._reasons and user not in own for user, _ in x.users)
        ]
        return profit - _TENSOR_COST * len(handed_back)

    def _groups(self) -> dict[int, list[Node]]:
        """Return the ops of each level. Compiled stages that would be slower go to TensorFlow."""
        while True:
            groups: dict[int, list[Node]] = defaultdict(list)
            for node, level in self._assign_levels().items():
                groups[level].append(node)
            losing = []
            for level, members in groups.items():
                cost = _STAGE_COST
                if min(groups) < level < max(groups):  # it splits a session run in two
                    cost += _RUN_COST
                if level % 2 and self._profit(members) <= cost:
                    losing += members
            if not losing:
                return dict(sorted(groups.items()))
            self._reasons |= dict.fromkeys(losing, "handing it over would cost more than it saves")

    def cut(self) -> tuple[list[Stage], list[int]]:
        """Return the stages, and the numbers of the values that are the results."""
        groups = self._groups()
        expect(any(level % 2 for level in groups), "no part of it is worth compiling")
        parts = {level: self._with_repeated(members) for level, members in groups.items()}
        wanted = dict.fromkeys(
            [*(x for _, taken in parts.values() for x in taken), *self._excerpt.fetches]
        )
        numbers = {x: number for number, x in enumerate(self._excerpt.feeds)}
        stages = []
        for level, members in groups.items():
            nodes, taken = parts[level]
            own = set(members)
            given = [x for x in wanted if x.producer in own]
            for x in given:
                is_tensor = isinstance(self._values.get(x), Value | None)
                expect(
                    is_tensor and x.dtype not in (dtypes.resource, dtypes.variant),
                    f"{x.name!r} is no tensor",
                )
                numbers[x] = len(numbers)
            stages.append(self._stage(bool(level % 2), own, nodes, taken, given, numbers))
        return stages, [numbers[x] for x in self._excerpt.fetches]

    def _stage(
        self,
        is_compiled: bool,
        members: set[Node],
        nodes: list[Node],
        taken: list[Value],
        given: list[Value],
        numbers: dict[Value, int],
    ) -> Stage:
        """Copy `nodes` into a stage, which is fed the values `taken` and fetches those `given`."""
        graph = Graph()
        graph.functions = self._excerpt.graph.functions
        copies = {node: graph.insert(node.copy(node.name)) for node in nodes}
        feeds = {}
        shapes: list[specs.Shape] = []
        for x in taken:
            feeds[x] = graph.add(x.producer.name, FEED).output()
            feeds[x].dtype = x.dtype
            value = self._values.get(x)
            shapes.append(None if value is None else static_shape(value.shape))
        for node, copy in copies.items():
            copy.set_inputs(feeds.get(x) or copies[x.producer].output(x.index) for x in node.inputs)
            copy.set_controls(copies[control] for control in node.controls if control in copies)
        fetches = [copies[x.producer].output(x.index) for x in given]
        producers = {x.producer for x in fetches}
        ends = (copies[node] for node in nodes if node in members and not copies[node].successors())
        excerpt = Excerpt(
            graph, list(feeds.values()), fetches, [x for x in ends if x not in producers]
        )
        writers = [self._written[node] for node in nodes if node in self._written]
        written = list(dict.fromkeys(name for names in writers for name in names))
        reasons = defaultdict(list)
        for node in nodes:
            if node in members and node in self._reasons and node not in self._ends:
                reasons[node.op, self._reasons[node]].append(own_name(node.name))
        inputs = [numbers[x] for x in taken]
        return Stage(is_compiled, excerpt, inputs, shapes, written if writers else None, reasons)
