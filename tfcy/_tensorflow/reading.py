"""Reads a graph that TensorFlow holds, or the part of it that one run needs, into the IR."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from tfcy import dtypes, protos
from tfcy._ir.constant import Array, Constant
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import Function, Graph
from tfcy._ir.node import PLACEHOLDERS, Node, Value
from tfcy._tensorflow import analysis
from tfcy._tensorflow.analysis import Port
from tfcy._tensorflow.graph import GraphHandle
from tfcy._tensorflow.graph import Node as LiveNode
from tfcy._values.fetch import take_array


def read_graph(handle: GraphHandle) -> Graph:
    return Graph(read_graph_def(handle))


def read_graph_def(handle: GraphHandle) -> Any:
    """Return the GraphDef without the ops that tfcy has added for its own use."""
    graph_def = protos.GraphDef.FromString(handle.to_graph_def())
    if handle.hidden:
        for position in reversed(range(len(graph_def.node))):
            if graph_def.node[position].name in handle.hidden:
                del graph_def.node[position]
    return graph_def


def read_excerpt(
    handle: GraphHandle, feeds: list[Port], fetches: list[Port], targets: list[LiveNode]
) -> Excerpt:
    graph = Graph()
    fed = frozenset(feeds)
    needed = analysis.upstream([*targets, *(port[0] for port in fetches if port not in fed)], fed)
    nodes = {live: graph.insert(read_node(live)) for live in sorted(needed, key=lambda n: n.name)}
    values = {port: graph.add(port[0].name, FEED).output() for port in feeds}
    for (live, index), value in values.items():
        value.dtype = dtypes._from_code(live.output_type(index))
        if live.type in PLACEHOLDERS:  # a control edge from a placeholder waits for its feed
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


def read_node(live: LiveNode) -> Node:
    """Return a live op as a node without edges. A constant's elements are read on demand."""
    shape = live.output_shape(0) if live.type == "Const" else None
    if shape is None:
        node = Node(live.name, live.type, protos.NodeDef.FromString(live.node_def()))
    else:  # its NodeDef would be a copy of all its elements
        node = Node(live.name, live.type)
        dims = tuple(size or 0 for size in shape)
        dtype = dtypes._from_code(live.output_type(0))
        node.become_constant(Constant(dtype, dims, partial(_read_constant, live), node.name))
        node.device = live.device
    node.key = node.name
    return node


def _read_constant(live: LiveNode) -> Array:
    return take_array(live.attr_tensor("value"))


def read_ports(resource: LiveNode) -> list[Port]:
    """Return what to fetch for a variable, or for a table's keys and values.

    If the graph has no op that only reads it, one is added and hidden from the graph's users.
    """
    if resource.type in ("VariableV2", "Variable"):
        return [(resource, 0)]
    if resource.type == "VarHandleOp":
        op_type, attrs = "ReadVariableOp", {"dtype": resource.attr("dtype")}
    else:
        op_type = "LookupTableExportV2" if resource.type.endswith("V2") else "LookupTableExport"
        attrs = {"Tkeys": resource.attr("key_dtype"), "Tvalues": resource.attr("value_dtype")}
    with resource.graph.lock:
        reader = _existing_reader(resource, op_type)
        if reader is None:
            reader = hidden_op(op_type, "read", resource, attrs)
    return [(reader, index) for index in range(reader.output_count)]


def _existing_reader(resource: LiveNode, op_type: str) -> LiveNode | None:
    """Return an op of this type that reads `resource` and waits for nothing else."""
    readers = [
        node for node in resource.consumers(0) if node.type == op_type and not node.control_inputs()
    ]
    return min(readers, key=lambda node: node.name, default=None)


def in_place_port(variable: LiveNode) -> Port:
    """Return what to fetch for a variable's own buffer.

    Once an op has gathered or scattered a variable's rows, TensorFlow copies all of it for each
    plain read, until it is told not to.
    """
    if variable.type != "VarHandleOp":
        return variable, 0
    with variable.graph.lock:
        stop = hidden_op("DisableCopyOnRead", "stop_copying", variable, {})
        attrs = {"dtype": variable.attr("dtype")}
        return hidden_op("ReadVariableOp", "borrow", variable, attrs, controls=[stop]), 0


def hidden_op(
    op_type: str,
    purpose: str,
    resource: LiveNode,
    attrs: dict[str, Any],
    controls: Iterable[LiveNode] = (),
) -> LiveNode:
    """Return tfcy's own op that takes `resource`, which the first call adds to the graph."""
    handle = resource.graph
    name = f"{resource.name}/tfcy_{purpose}"
    while (found := handle.find(name)) is not None:
        if name in handle.hidden:
            return found
        name += "_"  # one of the graph's own ops has this name
    added = handle.add_node(op_type, name, [(resource, 0)], list(controls), attrs, "")
    handle.hidden.add(name)
    return added
