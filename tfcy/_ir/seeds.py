"""Finds the writes that only advance a random seed which no result depends on.

Keras 3 draws the dropout masks of a recurrent layer even in inference, and then does not use them.
Such a model writes a variable in each call, and yet has no state that a caller could see.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tfcy._ir.calls import callee_arguments
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.graph import RESULT, Graph
from tfcy._ir.node import Node, Value, upstream
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS, Effect, effects_of_type
from tfcy._ir.resources import identity

SEED_MARK = "_is_seed"  # an attribute of such a variable, once its random ops have been pruned
_READERS = ("ReadVariableOp", "RngReadAndSkip")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2")


def seeds_advanced_by(
    cut: Callable[[tuple[str, ...]], Excerpt], fetches: Sequence[str], entry_points: Sequence[str]
) -> list[str]:
    """Apply `find_unused_seeds` to a run of a model. `cut` gives the excerpt for some fetches."""
    if not all(":" in name for name in entry_points):  # A training op may use anything.
        return []
    graph, _, values, _ = cut((*fetches, *entry_points))
    return find_unused_seeds(graph, values[: len(fetches)], values[len(fetches) :])


def find_unused_seeds(graph: Graph, own: list[Value], others: list[Value]) -> list[str]:
    """Return the names of the seed variables that affect no value in `own` or `others`.

    The list is empty if computing `own` also writes anything but those seeds.
    """
    flow = _Flow(graph, {*own, *others})
    variables: dict[object, list[Node]] = defaultdict(list)
    for node in flow.nodes:
        if node.op == "VarHandleOp":
            variables[identity(node)].append(node)
    seeds: list[str] = []
    to_seeds: set[Node] = set()
    to_others: set[Node] = set()
    for handles in variables.values():
        users = flow.users_of_handles(node.output() for node in handles)
        writes = set(filter(_writes, users))
        if writes and flow.is_unused_seed(users, handles[0].attr(SEED_MARK).b):
            seeds += (node.name for node in handles)
            to_seeds |= writes
        else:
            to_others |= writes
    needed = graph.with_bodies(upstream(value.producer for value in own))
    return seeds if set(filter(_writes, needed)) <= to_seeds - to_others else []


def _writes(node: Node) -> bool:
    return Effect.WRITES in effects_of_type(node.op)


class _Flow:
    """Follows values into and out of functions.

    It does not tell a function's callers apart: a result is taken to reach all of them.
    """

    def __init__(self, graph: Graph, fetches: set[Value]) -> None:
        self._functions, self._fetches = graph.functions, fetches
        self.nodes = graph.with_bodies(upstream(value.producer for value in fetches))
        self._returned_to: dict[Node, list[Value]] = defaultdict(list)
        for node in self.nodes:
            if node.op in LOOP_OPS:
                for i, result in enumerate(self._body_results(node.attr("body").func.name)):
                    self._returned_to[result] += self._next(node, i)
            elif node.op in (*CALL_OPS, *BRANCH_OPS):
                for name in graph.callees(node):
                    for i, result in enumerate(self._body_results(name)):
                        self._returned_to[result].append(node.output(i))

    def users_of_handles(self, handles: Iterable[Value]) -> set[Node]:
        """Return the ops that do more with a variable than to pass it on."""
        users = set()
        pending = list(handles)
        seen = set()
        while pending:
            if (handle := pending.pop()) not in seen:
                seen.add(handle)
                for node, position in handle.users:
                    if following := self._next(node, position):
                        pending += following
                    else:
                        users.add(node)
        return users

    def is_unused_seed(self, users: set[Node], is_seed: bool) -> bool:
        """Tell whether a variable's value goes into random ops, and from there into nothing."""
        if not all(node.op in _READERS or (_writes(node) and not node.outputs) for node in users):
            return False
        pending = [node.output() for node in users if node.op in _READERS]
        seen = set()
        while pending:
            value = pending.pop()
            if value in self._fetches:
                return False
            if value in seen:
                continue
            seen.add(value)
            for node, position in value.users:
                if following := self._next(node, position):
                    pending += following
                elif node not in users:
                    if node.op in _CHECKS or effects_of_type(node.op) or node.function_attrs():
                        return False
                    is_seed |= node.op.startswith("Stateless")
                    pending += node.outputs.values()
        return is_seed

    def _body_results(self, name: str) -> list[Node]:
        return self._functions[name].body.results if name in self._functions else []

    def _next(self, node: Node, position: int) -> list[Value]:
        """Return the values that are the same as an input, if the op only passes it on."""
        if node.op == RESULT:
            return self._returned_to[node]
        if node.op in ("Identity", "IdentityN"):
            return [node.output(position)]
        called = [
            (entry.function_name(node), entry.argument)
            for entry in callee_arguments(node, position)
        ]
        if not all(name in self._functions for name, _ in called):
            return []
        arguments = [self._functions[name].body.arguments[i].output() for name, i in called]
        return [*arguments, node.output(position)] if node.op in LOOP_OPS else arguments
