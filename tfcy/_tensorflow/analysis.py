"""Finds out what the part of a graph that one run needs could do, function bodies included."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from tfcy import protos
from tfcy._ir.names import producer_name
from tfcy._ir.node import function_references
from tfcy._ir.op_effects import ASSUMED, CALL_OPS, Effect, effects_of, function_attrs
from tfcy._ir.registry import registered_op
from tfcy._ir.resources import uses_rows
from tfcy._ir.traits import size_of
from tfcy._tensorflow.graph import GraphHandle, Node

Port = tuple[Node, int]
_T = TypeVar("_T")
_KEEPS, _STASHES, _DRAWS = int(Effect.KEEPS_INPUT), int(Effect.STASHES), int(Effect.DRAWS)
_USES_ROWS = 1 << 30  # a bit beside those of `Effect`


class Traits(NamedTuple):
    """What planning needs to know about one run: its effects, its size and its special feeds."""

    effects: Effect
    size: int
    """A measure of how much work could run in parallel: see `size_of`."""
    exposed: frozenset[Port]
    """The feeds whose buffers may reach an op that keeps or overwrites them."""
    uses_rows: bool
    """Whether it may gather or scatter the rows of a variable."""


class _Summary(NamedTuple):
    """The effects and the size of an op or a function, with the functions that it calls."""

    effects: int  # plain integers, since combining flags is slow
    size: int
    callees: frozenset[str] = frozenset()


def upstream(
    nodes: Iterable[Node], fed: frozenset[Port] = frozenset(), *, control: bool = True
) -> set[Node]:
    """Return `nodes` and all that must run before them when the ports in `fed` are given."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        node = pending.pop()
        before = [port[0] for port in node.inputs() if port not in fed]
        if control:
            before += node.control_inputs()
        for other in before:
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen


def inside_loop(node: Node) -> bool:
    """Tell whether `node` gives its outputs once for each iteration of a TensorFlow 1 loop."""
    depth = 0
    seen = set()
    while depth >= 0 and node not in seen:
        seen.add(node)
        if node.type in ("Exit", "RefExit"):
            depth += 1
        elif node.type in ("Enter", "RefEnter"):
            depth -= 1
        # All of a node's inputs are in one loop, so any path back that is no back edge will do.
        before = [port[0] for port in node.inputs()] + node.control_inputs()
        node = next((other for other in before if "NextIteration" not in other.type), node)
    return depth < 0


class _BodyOp(NamedTuple):
    """An op in a function's body, with the names of the ops that give it its inputs."""

    op_type: str
    summary: _Summary
    producers: list[str]


class _Body(NamedTuple):
    """The names of a function's arguments, and its ops by name."""

    arguments: list[str]
    ops: dict[str, _BodyOp]


class Analyser:
    """Works out the effects of runs of one graph, and caches those of op types and functions."""

    def __init__(self, graph: GraphHandle) -> None:
        self._graph = graph
        self._op_types: dict[str, tuple[_Summary, tuple[str, ...]]] = {}
        self._functions: dict[str, _Summary] = {}
        self._bodies: dict[str, _Body] = {}
        self._kept_positions: dict[str, set[int] | None] = {}
        self._with_callees: dict[frozenset[str], _Summary] = {}

    def traits(
        self, feeds: Iterable[Port], fetches: Iterable[Port], targets: Iterable[Node]
    ) -> Traits:
        fed = frozenset(feeds)
        nodes = upstream([*targets, *(port[0] for port in fetches if port not in fed)], fed)
        summaries = self._summarize(nodes)
        effects = 0
        for summary in set(summaries.values()):
            effects |= summary.effects
        exposed = self._exposed_feeds(summaries, fed) if effects & _KEEPS else frozenset()
        size = sum(summary.size for summary in summaries.values())
        return Traits(Effect(effects & ~_USES_ROWS), size, exposed, bool(effects & _USES_ROWS))

    def _exposed_feeds(
        self, summaries: dict[Node, _Summary], fed: frozenset[Port]
    ) -> frozenset[Port]:
        """Return the feeds whose buffers may reach an op that keeps or overwrites them."""
        with self._graph.lock:
            kept = [
                port
                for node, summary in summaries.items()
                if summary.effects & (_KEEPS | _STASHES)
                for port in self._kept(node.type, summary, node.inputs())
            ]
        # Any op may pass its input on as its output, so every data path counts.
        behind = upstream((port[0] for port in kept if port not in fed), fed, control=False)
        return fed & {*kept, *(port for node in behind for port in node.inputs())}

    def _summarize(self, nodes: Iterable[Node]) -> dict[Node, _Summary]:
        with self._graph.lock:
            self._read_functions()
            return {node: self._node(node) for node in nodes}

    def _kept(self, op_type: str, summary: _Summary, inputs: list[_T]) -> list[_T]:
        """Return the inputs that an op may keep, overwrite or stash."""
        if not summary.effects & (_KEEPS | _STASHES):
            return []
        if summary.effects & _STASHES or not (op_type in CALL_OPS or op_type in self._functions):
            return inputs
        [name] = summary.callees
        positions = self._kept_arguments(name)
        return [item for i, item in enumerate(inputs) if positions is None or i in positions]

    def _kept_arguments(self, name: str) -> set[int] | None:
        """Return the positions of the arguments that a function may keep, or None if unknown."""
        if name not in self._kept_positions and name in self._bodies:
            self._kept_positions[name] = None  # the answer for a recursive call
            arguments, body = self._bodies[name]
            pending = [
                producer
                for op_type, own, inputs in body.values()
                for producer in self._kept(op_type, self._with_calls(own), inputs)
            ]
            reached = set()
            while pending:
                producer = pending.pop()
                if producer not in reached:
                    reached.add(producer)
                    if producer in body:
                        pending += body[producer].producers
            self._kept_positions[name] = {i for i, a in enumerate(arguments) if a in reached}
        return self._kept_positions.get(name)

    def _node(self, node: Node) -> _Summary:
        return self._with_calls(
            self._op(node.type, lambda name: protos.AttrValue.FromString(node.attr(name)))
        )

    def _with_calls(self, own: _Summary) -> _Summary:
        if not own.callees:
            return own
        called = self._reachable_from(own.callees)
        return _Summary(own.effects | called.effects, own.size + called.size, own.callees)

    def _op(self, op_type: str, attr: Callable[[str], Any]) -> _Summary:
        """Summarize an op itself, without its callees. `attr` gives its attributes by name."""
        if op_type in self._functions:
            return _Summary(0, 1, frozenset({op_type}))
        if op_type not in self._op_types:
            if (op_def := registered_op(op_type)) is None:
                return _Summary(int(ASSUMED), 1)
            effects = int(effects_of(op_def)) | _USES_ROWS * uses_rows(op_type)
            summary = _Summary(effects, size_of(op_type))
            self._op_types[op_type] = summary, function_attrs(op_def)
        summary, attr_names = self._op_types[op_type]
        if summary.effects & _DRAWS and not (attr("seed").i or attr("seed2").i):
            return summary._replace(effects=summary.effects & ~_DRAWS)
        if not attr_names:
            return summary
        called = (f.name for name in attr_names for f in function_references(attr(name)))
        return summary._replace(callees=frozenset(called))

    def _read_functions(self) -> None:
        """Summarize the functions that the graph has gained since the last call."""
        if self._graph.function_count() == len(self._functions):
            return
        definitions = map(protos.FunctionDef.FromString, self._graph.function_defs())
        new = {f.signature.name: f for f in definitions if f.signature.name not in self._functions}
        # All the names go in first, since a body may use another function as its op type.
        self._functions.update(dict.fromkeys(new, _Summary(int(ASSUMED), 1)))
        self._with_callees.clear()
        self._kept_positions.clear()
        for name, function in new.items():
            body = {
                node.name: _BodyOp(
                    node.op,
                    self._op(node.op, node.attr.__getitem__),
                    [producer_name(item) for item in node.input if not item.startswith("^")],
                )
                for node in function.node_def
            }
            self._bodies[name] = _Body([arg.name for arg in function.signature.input_arg], body)
            self._functions[name] = _combine([op.summary for op in body.values()])

    def _reachable_from(self, names: frozenset[str]) -> _Summary:
        """Return the combined summary of these functions and of all that they call."""
        if names not in self._with_callees:
            found: dict[str, _Summary] = {}
            pending = list(names)
            while pending:
                name = pending.pop()
                if name not in found:
                    found[name] = self._functions.get(name, _Summary(int(ASSUMED), 1))
                    pending.extend(found[name].callees)
            self._with_callees[names] = _combine(list(found.values()))
        return self._with_callees[names]


def _combine(summaries: list[_Summary]) -> _Summary:
    effects = 0
    for summary in summaries:
        effects |= summary.effects
    callees = frozenset(name for summary in summaries for name in summary.callees)
    return _Summary(effects, sum(summary.size for summary in summaries), callees)
