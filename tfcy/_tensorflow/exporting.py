"""Hands an excerpt back to TensorFlow: to infer its shapes, or to run it in the live graph."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tfcy import dtypes, protos, specs
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value, is_large
from tfcy._ir.resources import is_resource
from tfcy._tensorflow.analysis import Port
from tfcy._tensorflow.graph import GraphHandle
from tfcy._tensorflow.graph import Node as LiveNode


@cache
def current_versions() -> Any:
    """Return the `VersionDef` of a new graph.

    Importing a GraphDef with these versions does not change those of the graph that it joins.
    """
    return protos.GraphDef.FromString(GraphHandle().to_graph_def()).versions


def _copy(excerpt: Excerpt) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy of an excerpt's graph, and the copy of each node."""
    graph = Graph(protos.GraphDef(versions=current_versions()))
    return graph, graph.insert_copies(list(excerpt.graph))


def infer_shapes(excerpt: Excerpt, shapes: Sequence[specs.Shape]) -> Callable[[Value], specs.Shape]:
    """Have TensorFlow infer shapes from those of the feeds, and return a lookup function.

    The function gives None for a value that is added to the excerpt later.
    """
    graph, copies = _copy(excerpt)
    graph.functions = excerpt.graph.reachable_functions(graph)
    for feed, shape in zip(excerpt.feeds, shapes, strict=True):
        copies[feed.producer].become_placeholder(feed.dtype, shape)
    for node in filter(is_large, graph):
        node.become_placeholder(node.constant.dtype, node.constant.shape)
    handle = GraphHandle()
    handle.import_graph_def(graph.to_proto().SerializeToString(), "", [], [], [])

    def shape_of(value: Value) -> specs.Shape:
        node = handle.find(value.producer.name) if value.producer in copies else None
        return None if node is None else node.output_shape(value.index)

    return shape_of


def add_hidden(
    handle: GraphHandle, excerpt: Excerpt
) -> tuple[list[Port], list[Port], list[LiveNode]]:
    """Add an excerpt to its live graph as hidden ops. Return its feeds, fetches and targets.

    The new ops use that graph's own variables, tables and constants. They are named after a hash of
    the excerpt, so an equal excerpt is added only once.
    """
    graph, copies = _copy(excerpt)
    shared = {}
    for feed in excerpt.feeds:
        copies[feed.producer].become_placeholder(feed.dtype, None)
    for node in graph:
        node.drop_attrs("_output_shapes")
        is_shared = node.op == "Const" or is_resource(node)
        original = handle.find(node.key) if is_shared and isinstance(node.key, str) else None
        if original is not None and not original.control_inputs():
            node.become_placeholder(dtypes._from_code(original.output_type(0)), None)
            shared[node.name] = original
    content = graph.to_proto().SerializeToString(deterministic=True)
    links = repr([(name, node.name) for name, node in shared.items()]).encode()
    prefix = f"tfcy_stage_{hashlib.sha256(content + links).hexdigest()[:16]}"

    def find(node: Node) -> Any:
        return handle.find(f"{prefix}/{node.name}")

    with handle.lock:
        if find(next(iter(graph))) is None:
            handle.hidden.update(f"{prefix}/{name}" for name in graph.nodes)
            mapped = [(name, 0, (node, 0)) for name, node in shared.items()]
            handle.import_graph_def(content, prefix, mapped, [], [])
    feeds = [(find(x.producer), x.index) for x in excerpt.feeds]
    fetches = [(find(x.producer), x.index) for x in excerpt.fetches]
    return feeds, fetches, list(map(find, excerpt.targets))
