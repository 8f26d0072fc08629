"""Makes an `If` of each conditional of TensorFlow 1. The result cannot be exported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from tfcy._ir.graph import Graph, Region
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.passes.guards import without_identities

_Choices = frozenset[tuple[Hashable, int]]
"""The conditions under which something runs, each with the side of its `Switch`."""


def fold_conditionals(graph: Graph) -> None:
    """Make each `Merge` a result of an `If`, whose `params` are the regions of its branches.

    Needs loops to have been folded. A `Switch` stays as it is, but a result needs it only if that
    result may be dead, or if the conditional does not have the usual form.
    """
    if graph.has_frames():
        _Folder(graph).fold_all()


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._choices: dict[Node, _Choices] = defaultdict(frozenset)
        self._merges: dict[tuple[Value, _Choices], list[Node]] = defaultdict(list)
        """By their condition, and the choices around them."""
        loops = (node for node in graph if node.params)
        arguments = {x.producer for loop in loops for x in loop.params[0].arguments}
        for node in in_order(graph, arguments):
            if node not in arguments:
                self._visit(node)

    def _choices_of(self, x: Value) -> _Choices:
        node, own = x.producer, self._choices[x.producer]
        if node.op != "Switch":
            return own
        condition = without_identities(node.inputs[1])
        # A second test of one condition gets a choice of its own, which no `Merge` ends.
        is_repeated = any(each is condition for each, _ in own)
        return own | {(node if is_repeated else condition, x.index)}

    def _visit(self, node: Node) -> None:
        given = list(map(self._choices_of, node.inputs))
        of_controls = frozenset().union(*(self._choices[x] for x in node.controls))
        self._choices[node] = of_controls.union(*given)
        if node.op != "Merge" or len(given) != 2 or node.output(1).users:
            return
        around, differing = given[0] & given[1], given[0] ^ given[1]
        conditions = {condition for condition, _ in differing}
        if len(conditions) != 1 or len(given[0]) != len(given[1]) or not of_controls <= around:
            return
        if isinstance(condition := conditions.pop(), Value):
            self._choices[node] = around
            self._merges[condition, around].append(node)

    def fold_all(self) -> None:
        innermost_first = sorted(self._merges.items(), key=lambda item: -len(item[0][1]))
        for (condition, around), merges in innermost_first:
            # Results that share ops are of one conditional. Others may need each other.
            groups: list[tuple[list[Node], dict[Node, None]]] = []
            for merge in merges:
                own, inner = [merge], self._inner_ops(merge, condition)
                for group in [x for x in groups if not inner.keys().isdisjoint(x[1])]:
                    groups.remove(group)
                    own, inner = group[0] + own, group[1] | inner
                groups.append((own, inner))
            for own, inner in groups:
                self._fold(condition, around, own, inner)

    def _inner_ops(self, merge: Node, condition: Value) -> dict[Node, None]:
        """Return the ops of both branches that a result needs."""
        sides = {(condition, 0), (condition, 1)}
        found: dict[Node, None] = {}
        pending = [merge]
        while pending:
            for node in pending.pop().predecessors():
                if node not in found and not sides.isdisjoint(self._choices[node]):
                    found[node] = None
                    pending.append(node)
        return found

    def _fold(
        self, condition: Value, around: _Choices, merges: list[Node], inner: dict[Node, None]
    ) -> None:
        used = (x for node in (*inner, *merges) for x in node.inputs)
        arguments = list(dict.fromkeys(x for x in used if x.producer not in inner))
        inputs, controls = [], []
        for x in arguments:
            is_switched = any(each is condition for each, _ in self._choices_of(x))
            inputs.append(x.producer.inputs[0] if is_switched else x)
            if is_switched:
                controls += x.producer.controls
                if (test := x.producer.inputs[1]) is not condition:
                    controls.append(test.producer)
        for node in inner:
            controls += (x for x in node.controls if x not in inner)
            node.set_controls([x for x in node.controls if x in inner])
        name = merges[0].name.rpartition("/")[0] or "cond"
        folded = self._graph.add(name, "If", [condition, *inputs], dict.fromkeys(controls))
        self._choices[folded] = around
        branches: tuple[list[Value], list[Value]] = [], []
        for position, merge in enumerate(merges):
            for x in merge.inputs:
                branches[(condition, 0) in self._choices_of(x)].append(x)
            folded.output(position).dtype = merge.output().dtype
            merge.become("Identity", [folded.output(position)], T=merge.attr("T").type)
        folded.params = [Region(arguments, results, []) for results in branches]
