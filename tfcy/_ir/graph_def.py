"""Reading `GraphDef` messages, before or without importing them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tfcy import protos
from tfcy._ir.names import producer_name
from tfcy._libtf import op_libraries
from tfcy._libtf.graph import GraphHandle
from tfcy.errors import NotFoundError

_op_defs: dict[str, Any] = {}


def registered_op(op_type: str) -> Any:
    """Return the OpDef of a registered op, or None."""
    if op_type not in _op_defs:
        try:
            _op_defs[op_type] = protos.OpDef.FromString(GraphHandle().op_def(op_type))
        except NotFoundError:
            return None  # not remembered, since a library may still bring it
    return _op_defs[op_type]


def function_references(attrs: Iterable[Any]) -> Iterator[Any]:
    """Yield the NameAttrList of each function that these attributes name."""
    for attr in attrs:
        kind = attr.WhichOneof("value")
        for function in [attr.func] if kind == "func" else attr.list.func if kind == "list" else ():
            yield function
            yield from function_references(function.attr.values())


def called_functions(attrs: Iterable[Any]) -> Iterator[str]:
    return (function.name for function in function_references(attrs))


def functions_by_name(graph_def: Any) -> dict[str, Any]:
    return {function.signature.name: function for function in graph_def.library.function}


def callees(node: Any, functions: dict[str, Any]) -> list[str]:
    names = [node.op, *called_functions(node.attr.values())] if functions else []
    return [name for name in names if name in functions]


def reachable_functions(nodes: Iterable[Any], functions: dict[str, Any]) -> dict[str, Any]:
    """Return the functions that `nodes` call, directly or not."""
    found: dict[str, Any] = {}
    pending = [nodes]
    while pending:
        for node in pending.pop():
            for name in callees(node, functions):
                if name not in found:
                    found[name] = functions[name]
                    pending.append(functions[name].node_def)
    return found


def nodes_in_use(graph_def: Any) -> Iterator[Any]:
    """Yield the graph's nodes, and those of each function that it can call."""
    yield from graph_def.node
    for function in reachable_functions(graph_def.node, functions_by_name(graph_def)).values():
        yield from function.node_def


def upstream_names(nodes: dict[str, Any], roots: Iterable[str]) -> set[str]:
    """Return the names of the nodes behind `roots`, which name nodes or tensors."""
    seen = set(map(producer_name, roots))
    pending = list(seen)
    while pending:
        for name in map(producer_name, nodes[pending.pop()].input):
            if name not in seen:
                seen.add(name)
                pending.append(name)
    return seen


def attr_of(node: Any, name: str) -> Any:
    """Return an attribute of a node, or its default, without adding it to the node."""
    if name in node.attr:
        return node.attr[name]
    op_def = registered_op(node.op)
    defaults = (attr.default_value for attr in getattr(op_def, "attr", ()) if attr.name == name)
    return next(defaults, None) or protos.AttrValue()


def unregistered_ops(graph_def: Any) -> list[str]:
    op_types = {node.op for node in nodes_in_use(graph_def)} - set(functions_by_name(graph_def))
    return sorted(op_type for op_type in op_types if registered_op(op_type) is None)


def check_registered(graph_def: Any) -> None:
    if missing := unregistered_ops(graph_def):
        raise op_libraries.not_registered(missing) from None
