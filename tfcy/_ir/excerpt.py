"""`Excerpt`: the part of a graph that one run needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfcy import dtypes
from tfcy._ir.graph import Graph
from tfcy._ir.node import PLACEHOLDERS, Node, Value

FEED = "tfcy/Feed"


class Excerpt(NamedTuple):
    """A private copy of the part of a graph that one run needs, which its user may change.

    The `key` of a node is its name in the whole graph, or for a node that was inlined, the names of
    its function and of itself. The feeds are nodes of the op `FEED`, and have no key.
    """

    graph: Graph
    feeds: list[Value]
    fetches: list[Value]
    targets: list[Node]


def cut_excerpt(source: Graph, feeds: Sequence[str], fetches: Sequence[str]) -> Excerpt:
    """Copy the ops that compute some tensors from others. The functions are shared."""
    fed = list(map(source.value, feeds))
    wanted = list(map(source.value, fetches))
    given = set(fed)
    # A control edge from a placeholder waits for its feed.
    placeholders = {value.producer for value in fed if value.producer.op in PLACEHOLDERS}
    pending = [value.producer for value in wanted if value not in given]
    needed: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in needed and node not in placeholders:
            needed.add(node)
            pending += [value.producer for value in node.inputs if value not in given]
            pending += node.controls

    graph = Graph()
    graph.header.versions.CopyFrom(source.header.versions)
    graph.functions = dict(source.functions)
    copies = {node: graph.insert(node.copy(node.name)) for node in sorted(needed, key=_name_of)}
    for copy in copies.values():
        copy.key = copy.name
    values = {value: graph.add(value.producer.name, FEED).output() for value in fed}
    for value, feed in values.items():
        feed.dtype = dtypes._from_code(source.output_codes(value.producer)[value.index])
        if value.producer in placeholders:
            copies[value.producer] = feed.producer

    def find(value: Value) -> Value:
        return values.get(value) or copies[value.producer].output(value.index)

    for node in needed:
        copies[node].set_inputs(map(find, node.inputs))
        copies[node].set_controls(copies[other] for other in sorted(node.controls, key=_name_of))
    return Excerpt(graph, list(map(find, fed)), list(map(find, wanted)), [])


def _name_of(node: Node) -> str:
    return node.name
