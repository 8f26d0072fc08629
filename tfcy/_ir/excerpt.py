"""`Excerpt`: the part of a graph that one run needs."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value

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
