"""Makes a run's state explicit: variables become further feeds, and their new values fetches.

The result is a graph without effects. Its caller holds the variables, and stores the new values
once the run has succeeded.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._compiler.rules.driver import needed_ops
from tfcy._compiler.rules.table import dtype_attr, expect
from tfcy._compiler.rules.tables.writes import (
    GIVES_VALUE,
    WITH_PATCH,
    WRITE_OPS,
    takes_patch,
    written_dtype,
)
from tfcy._compiler.variable_uses import ASK, PASS_ON
from tfcy._ir.constant import Constant
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import RESULT, Function, Graph
from tfcy._ir.node import Node, Value, function_references
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS

_INTO_FRAMES = ("Enter", "RefEnter", "Switch", "RefSwitch")
# TensorFlow gives these the buffer of a reference variable, which a later write changes in place.
_SHARE_BUFFER = re.compile(
    "Reshape|Squeeze|ExpandDims|Bitcast|(Stop|Prevent)Gradient|EnsureShape|CheckNumerics(V2)?"
    "|PlaceholderWithDefault"
)
_READ_VALUE = ("ResourceGather", "ResourceGatherNd", "VariableShape")
_CALLS = (*CALL_OPS, *BRANCH_OPS, *LOOP_OPS)
_MAX_DEPTH = 32
_MAX_COPIES = 10_000  # Each call gets its own copy of a function, and calls may be nested.


def make_explicit(
    excerpt: Excerpt,
    fed: Sequence[Sequence[Node]],
    patched: Sequence[int],
    ignored: Iterable[Sequence[Node]],
) -> tuple[Excerpt, list[int]]:
    """Feed some variables, in place, and fetch those that are written. Each is given as its ops.

    Return the new excerpt, and the position in `fed` of the variable for each added fetch. After
    those come the two parts of a patch, for each position in `patched`. The `ignored` variables
    affect no result, so writes to them are left out. Raise `Unsupported` if a variable is used in a
    way that this cannot follow.
    """
    graph, scope = excerpt.graph, _Scope()
    shapes = [nodes[0].attr("shape").shape for nodes in fed]
    variables = [_open(graph, scope, nodes, is_ignored=False) for nodes in fed]
    feeds = [scope.values[variable] for variable in variables]
    for i in patched:
        inner = [dim.size for dim in shapes[i].dim[1:]]
        parts = np.zeros((0, *inner), variables[i].dtype), np.zeros(0, np.int64)
        variables[i].patch = [graph.add_constant("patch", part) for part in parts]
    for nodes in ignored:
        _open(graph, scope, nodes, is_ignored=True)
    _Rewriter(graph).rewrite(needed_ops(excerpt), scope)

    fetches = []
    for fetch in excerpt.fetches:
        if fetch in scope.handles:
            expect(scope.handles[fetch].is_reference, f"the output {fetch.name!r} is a handle")
            node = graph.add(fetch.producer.name, "Identity", [fetch])
            scope.substitute(node, 0)
            node.output().dtype = scope.handles[fetch].dtype
            fetch = node.output()
        fetches.append(fetch)
    written = [i for i, x in enumerate(variables) if scope.values[x] is not feeds[i]]
    fetches += (scope.values[variables[i]] for i in written)
    fetches += (part for i in patched for part in variables[i].patch)
    return Excerpt(graph, [*excerpt.feeds, *feeds], fetches, excerpt.targets), written


@dataclass(eq=False)
class _Variable:
    name: str
    dtype: np.dtype[np.generic]
    is_reference: bool
    is_ignored: bool
    patch: list[Value] = field(default_factory=list)
    """If its writes are collected apart from its value: the patch so far. See `WITH_PATCH`."""


@dataclass
class _Scope:
    """What is known about the variables at one point of a graph or of a function's body."""

    values: dict[_Variable, Value] = field(default_factory=dict)
    handles: dict[Value, _Variable] = field(default_factory=dict)
    """The tensors that stand for a variable, whatever its value is when an op takes them."""
    pinned: dict[Value, Value] = field(default_factory=dict)
    """The handles that cannot follow a write, each with the variable's value that it has."""

    def substitute(self, node: Node, position: int) -> None:
        """Give an op a variable's present value in place of its handle."""
        handle = node.inputs[position]
        variable = self.handles[handle]
        if handle in self.pinned:
            reason = f"{node.op} ({node.name!r}) may see a later write to {variable.name!r}"
            expect(self.pinned[handle] is self.values[variable], reason)
        elif handle is not self.values[variable]:
            node.set_input(position, self.values[variable])
            node.set_controls([*node.controls, handle.producer])

    def store(self, variable: _Variable, handle: Value, value: Value) -> None:
        reason = f"a TensorFlow 1 loop or branch writes {variable.name!r}"
        expect(handle not in self.pinned, reason)
        self.values[variable], value.dtype = value, variable.dtype


def _open(graph: Graph, scope: _Scope, nodes: Sequence[Node], is_ignored: bool) -> _Variable:
    """Turn the ops of one variable into its first value."""
    first = nodes[0]
    dtype = dtype_attr(first, "dtype")
    expect(all(dtype_attr(x, "dtype") == dtype for x in nodes), f"{first.name!r} has two dtypes")
    variable = _Variable(first.name, dtype, first.op != "VarHandleOp", is_ignored)
    if is_ignored:
        sizes = [max(dim.size, 0) for dim in first.attr("shape").shape.dim]
        value = graph.add_constant(first.name, np.zeros(sizes, dtype))
    else:
        value = graph.add(first.name, FEED).output()
    scope.values[variable], value.dtype = value, dtype
    for node in nodes:
        node.become("Identity", [value], T=dtypes._to_code(dtype))
        scope.handles[node.output()] = variable
    return variable


class _Rewriter:
    """Passes values where ops took handles. It adds its copies of functions to `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._depth, self._copies = graph, 0, 0

    def rewrite(self, nodes: list[Node], scope: _Scope) -> None:
        for node in _writes_last(nodes, scope):
            taken = {i: scope.handles[x] for i, x in enumerate(node.inputs) if x in scope.handles}
            if taken and node.op in PASS_ON:
                for i, variable in taken.items():
                    scope.handles[node.output(i)] = variable
                    if node.inputs[i] in scope.pinned:
                        scope.pinned[node.output(i)] = scope.pinned[node.inputs[i]]
            elif taken:
                given = list(node.inputs)
                for position in taken:
                    scope.substitute(node, position)
                self._adapt(node, given, taken, scope)

    def _adapt(
        self, node: Node, given: list[Value], taken: dict[int, _Variable], scope: _Scope
    ) -> None:
        """Adapt an op that was `given` handles, and has got the values of the variables `taken`."""
        first = taken.get(0)
        handles = {i: variable for i, variable in taken.items() if not variable.is_reference}
        subject = f"{node.op} ({node.name!r})"
        if node.op in _CALLS:
            self._call(node, given, handles, scope)
            return
        expect(not any(handles), f"{subject} is not covered")
        if first is None:
            return
        if first.patch and takes_patch(node):
            expect(given[0] not in scope.pinned, f"{subject} is in a TensorFlow 1 loop or branch")
            node.set_inputs([*node.inputs, *first.patch])
            node.set_attr(WITH_PATCH, b=True)
        if node.op in WRITE_OPS:
            self._write(node, given[0], first, scope)
        elif node.op in ASK:
            node.become_constant(Constant.from_array(np.array(True)))
        elif node.op in _INTO_FRAMES or (first.is_reference and _SHARE_BUFFER.fullmatch(node.op)):
            for output in map(node.output, range(1 + ("Switch" in node.op))):
                scope.handles[output], scope.pinned[output] = first, scope.values[first]
        elif node.op == "ReadVariableOp":
            expect(dtype_attr(node, "dtype") == first.dtype, f"{subject} reads another dtype")
            node.become("Identity", node.inputs, T=dtypes._to_code(first.dtype))
        elif node.op == "DisableCopyOnRead":
            node.become("NoOp")
        else:
            expect(first.is_reference or node.op in _READ_VALUE, f"{subject} is not covered")

    def _write(self, node: Node, handle: Value, variable: _Variable, scope: _Scope) -> None:
        if variable.is_ignored:
            node.become("NoOp")
            return
        reason = f"{node.op} ({node.name!r}) writes another dtype than its variable's"
        expect(written_dtype(node) == variable.dtype, reason)
        node.set_attr(GIVES_VALUE, b=True)
        if variable.patch:
            values, rows = variable.patch = [node.output(0), node.output(1)]
            values.dtype, rows.dtype = variable.dtype, np.dtype(np.int64)
            return
        scope.store(variable, handle, node.output())
        if variable.is_reference:
            scope.handles[node.output()] = variable

    def _call(
        self, node: Node, given: list[Value], handles: dict[int, _Variable], scope: _Scope
    ) -> None:
        """Give a call, a conditional or a loop functions that take values and return new ones."""
        if not handles:
            return
        offset = int(node.op in BRANCH_OPS)
        arguments = {i - offset: variable for i, variable in handles.items()}
        expect(min(arguments) >= 0, f"the condition of {node.name!r} is a handle")
        callees = [
            self._callee(reference, arguments)
            for name in (("cond", "body") if node.op in LOOP_OPS else node.function_attrs())
            for reference in function_references(node.edit_attr(name))
        ]
        firsts = {variable: i for i, variable in reversed(handles.items())}
        written = [x for x in firsts if any(callee.writes(x) for callee in callees)]
        if node.op in LOOP_OPS:
            test, body = callees
            expect(not any(map(test.writes, written)), f"the condition of {node.name!r} writes")
            body.return_in_place(arguments, firsts)
            places = [firsts[variable] for variable in written]
            for i, variable in handles.items():
                scope.handles[node.output(i)] = variable
                if given[i] in scope.pinned:
                    scope.pinned[node.output(i)] = scope.pinned[given[i]]
        else:
            counts = {callee.append_results(written) for callee in callees}
            expect(len(counts) == 1, f"the branches of {node.name!r} differ in their results")
            places = list(range(min(counts) - len(written), min(counts)))
        for variable, place in zip(written, places, strict=True):
            scope.store(variable, given[firsts[variable]], node.output(place))

    def _callee(self, reference: Any, arguments: dict[int, _Variable]) -> _Callee:
        """Rewrite a copy of the function that a NameAttrList names, and make it name that."""
        functions, name = self._graph.functions, reference.name
        expect(name in functions, f"the function {name!r} is not known")
        self._copies += 1
        expect(self._depth < _MAX_DEPTH and self._copies < _MAX_COPIES, "it has too many calls")
        reference.name = f"{name} with state {self._copies}"
        functions[reference.name] = function = functions[name].copy()
        expect(max(arguments) < len(function.body.arguments), f"{name!r} takes other arguments")
        callee = _Callee(function, arguments)
        self._depth += 1
        self.rewrite(function.region.needed_ops(), callee.scope)
        self._depth -= 1
        return callee


class _Callee:
    """A private copy of a function, of which some `arguments` are the handles of variables."""

    def __init__(self, function: Function, arguments: dict[int, _Variable]) -> None:
        self._function, self.scope = function, _Scope()
        for position, variable in reversed(arguments.items()):
            value = function.body.arguments[position].output()
            self.scope.handles[value], self.scope.values[variable] = variable, value
        self._firsts = dict(self.scope.values)

    def writes(self, variable: _Variable) -> bool:
        return self.scope.values[variable] is not self._firsts[variable]

    def return_in_place(
        self, arguments: dict[int, _Variable], firsts: dict[_Variable, int]
    ) -> None:
        """Make a loop's body return each variable's new value at its first position."""
        body, handles = self._function.body, self.scope.handles
        for i, result in enumerate(body.results):
            variable = handles.get(result.inputs[0])
            expect(variable is arguments.get(i), "a loop exchanges the handles of variables")
            if variable is not None:
                is_first = firsts[variable] == i
                result.set_input(
                    0, self.scope.values[variable] if is_first else body.arguments[i].output()
                )

    def append_results(self, variables: list[_Variable]) -> int:
        """Make it also return the new values of some variables, and return the count of all."""
        body, signature = self._function.body, self._function.header.signature
        gives_handle = any(result.inputs[0] in self.scope.handles for result in body.results)
        expect(not gives_handle, "a function returns the handle of a variable")
        for variable in variables:
            signature.output_arg.add(name=variable.name, type=dtypes._to_code(variable.dtype))
            body.results.append(Node(variable.name, RESULT))
            body.results[-1].set_inputs([self.scope.values[variable]])
        return len(body.results)


def _writes_last(nodes: list[Node], scope: _Scope) -> Iterator[Node]:
    """Yield ops in an order that their edges allow, in which each write comes as late as it can.

    A read that no edge orders then sees the old value, as it mostly does in TensorFlow.
    """
    members = set(nodes)
    waiting = {
        node: {x for x in node.predecessors() if x in members and x.op != "NextIteration"}
        for node in nodes
    }
    following: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node, before in waiting.items():
        for other in before:
            following[other].append(node)
    ready = [node for node in nodes if not waiting[node]]
    postponed: list[Node] = []
    while ready or postponed:
        if not ready:
            node = postponed.pop(0)
        elif _may_write(node := ready.pop(), scope):
            postponed.append(node)
            continue
        yield node
        for other in following.pop(node):
            waiting[other].remove(node)
            if not waiting[other]:
                ready.append(other)
    expect(not following, "the graph has a cycle")


def _may_write(node: Node, scope: _Scope) -> bool:
    has_handle = any(x in scope.handles for x in node.inputs)
    return has_handle and (node.op in WRITE_OPS or node.op in _CALLS)
