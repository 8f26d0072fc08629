"""Reads the part of a live TensorFlow graph that one run needs, and its state."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from tfcy import dtypes, protos
from tfcy._ir import analysis
from tfcy._ir.analysis import Port
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Function, Graph
from tfcy._ir.node import PLACEHOLDERS, Node, Value
from tfcy._libtf.graph import GraphHandle
from tfcy._libtf.graph import Node as LiveNode
from tfcy._values.fetch import take_array

FEED = "tfcy/Feed"


class Excerpt(NamedTuple):
    """Each node's `key` is the live node that it stands for. Those of op `FEED` stand for none."""

    graph: Graph
    feeds: list[Value]
    fetches: list[Value]
    targets: list[Node]


def read_excerpt(
    handle: GraphHandle, feeds: list[Port], fetches: list[Port], targets: list[LiveNode]
) -> Excerpt:
    graph, fed = Graph(), frozenset(feeds)
    needed = analysis.upstream([*targets, *(port[0] for port in fetches if port not in fed)], fed)
    nodes = {live: graph.insert(_read_node(live)) for live in sorted(needed, key=lambda n: n.name)}
    values = {port: graph.add(port[0].name, FEED).output() for port in feeds}
    for (live, index), value in values.items():
        value.dtype = dtypes._from_code(live.output_type(index))
        if live.type in PLACEHOLDERS:  # to wait for one is to wait for its value
            nodes[live] = value.producer

    def find(port: Port) -> Value:
        return values.get(port) or nodes[port[0]].output(port[1])

    for live in needed:
        if nodes[live].op != FEED:
            nodes[live].set_inputs(map(find, live.inputs()))
            controls = sorted(live.control_inputs(), key=lambda control: control.name)
            nodes[live].set_controls(nodes[control] for control in controls)
    if handle.function_count():
        definitions = map(protos.FunctionDef.FromString, handle.function_defs())
        graph.functions = {proto.signature.name: Function(proto) for proto in definitions}
    return Excerpt(
        graph, list(map(find, feeds)), list(map(find, fetches)), [nodes[live] for live in targets]
    )


def _read_node(live: LiveNode) -> Node:
    shape = live.output_shape(0) if live.type == "Const" else None
    if shape is None:
        node = Node(live.name, live.type, protos.NodeDef.FromString(live.node_def()))
    else:  # its NodeDef would be a copy of all its elements
        node = Node(live.name, live.type)
        dims, dtype = tuple(size or 0 for size in shape), dtypes._from_code(live.output_type(0))
        node.become_constant(Constant(dtype, dims, partial(_read_constant, live), live))
        node.device = live.device
    node.key = live
    return node


def _read_constant(live: LiveNode) -> Array:
    return take_array(live.attr_tensor("value"))


def read_ports(holder: LiveNode) -> list[Port]:
    """Return what to fetch for the value of a variable, or for the keys and values of a table.

    If the graph has no op that only reads it, one is added and hidden from the graph's users.
    """
    if holder.type in ("VariableV2", "Variable"):
        return [(holder, 0)]
    if holder.type == "VarHandleOp":
        op_type, attrs = "ReadVariableOp", {"dtype": holder.attr("dtype")}
    else:
        op_type = "LookupTableExport" + "V2" * holder.type.endswith("V2")
        attrs = {"Tkeys": holder.attr("key_dtype"), "Tvalues": holder.attr("value_dtype")}
    handle = holder.graph
    with handle.lock:
        readers = [
            node
            for node in holder.consumers(0)
            if node.type == op_type and not node.control_inputs()
        ]
        reader = min(readers, key=lambda node: node.name, default=None)
        name = f"{holder.name}/tfcy_read"
        while reader is None:
            reader = handle.find(name)
            if reader is None:
                reader = handle.add_node(op_type, name, [(holder, 0)], [], attrs, "")
                handle.hidden.add(name)
            elif name not in handle.hidden:
                reader, name = None, f"{name}_"
    return [(reader, index) for index in range(reader.output_count)]
