"""Takes the large constants out of a GraphDef, so that each can be freed on its own.

All parts of a parsed message share their memory, which stays for as long as any node is in use.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfcy._ir.constant import LARGE_BYTES, Constant
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node
from tfcy.errors import OpError

Key = str | tuple[str, str]
"""The name of a node, after that of its function if it is in one."""


def detach_constants(graph_def: Any) -> dict[Key, Constant]:
    """Remove the elements of the large numeric constants from a GraphDef, and return them."""
    constants = {}
    for key, node_def in _node_defs(graph_def):
        if node_def.op != "Const" or "value" not in node_def.attr:
            continue
        tensor = node_def.attr["value"].tensor
        if len(tensor.tensor_content) < LARGE_BYTES:
            continue
        try:
            constant = Constant.from_array(Constant.from_proto(tensor).read())
        except OpError:  # Whatever uses it will say what is wrong.
            continue
        if not constant.dtype.hasobject:
            constants[key] = replace(constant, key=key)
            tensor.ClearField("tensor_content")
    return constants


def attach_constants(graph: Graph, constants: dict[Key, Constant]) -> None:
    """Give the constants back to the nodes of the graph that was read from that GraphDef."""
    for key, constant in constants.items():
        node_at(graph, key).changed_attrs["value"] = constant


def node_at(graph: Graph, key: Key) -> Node:
    if isinstance(key, str):
        return graph.nodes[key]
    function, name = key
    return graph.functions[function].body.nodes[name]


def _node_defs(graph_def: Any) -> Iterator[tuple[Key, Any]]:
    for node_def in graph_def.node:
        yield node_def.name, node_def
    # Of two functions with one name, the graph takes the last.
    functions = {function.signature.name: function for function in graph_def.library.function}
    for name, function in functions.items():
        for node_def in function.node_def:
            yield (name, node_def.name), node_def
