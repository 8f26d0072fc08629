"""Finds the ops that TensorFlow knows but cannot run, because it has no kernel for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tfcy._ir.graph import Function, Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import Node
from tfcy._ir.registry import registered_op
from tfcy._libtf import registry

# XLA registers its kernels only when it first compiles. Keras exports a cuDNN branch beside the
# plain one, which is never taken without a GPU.
_NEVER_MISSING = ("Xla", "Cudnn")
_FOR_XLA = "_XlaMustCompile"


def lacks_kernel(op_type: str) -> bool:
    return (
        not op_type.startswith(_NEVER_MISSING)
        and registered_op(op_type) is not None
        and not registry.kernels(op_type)
    )


def _uses_kernels(function: Function) -> bool:
    attrs = function.header.attr
    return not (_FOR_XLA in attrs and attrs[_FOR_XLA].b)


def _op_types(graph: Graph, nodes: list[Node]) -> set[str]:
    functions = graph.reachable_functions(nodes, _uses_kernels).values()
    return {node.op for node in nodes}.union(node.op for f in functions for node in f.body)


def missing_kernels(graph: Graph) -> dict[str, set[str]]:
    """Map each top-level node that cannot run to the op types, in it or its functions, at fault."""
    missing = set(filter(lacks_kernel, _op_types(graph, list(graph))))
    found = {}
    for node in graph if missing else ():
        own = missing & _op_types(graph, [node])
        if own and not node.attr(_FOR_XLA).b:
            found[node.name] = own
    return found


def spread(graph: Graph, faults: dict[str, set[str]], fed: Iterable[str]) -> dict[str, set[str]]:
    """Extend `missing_kernels` to the nodes that depend on those, unless through `fed` tensors."""
    cut = set(map(producer_name, fed))
    affected: dict[str, set[str]] = defaultdict(set)
    pending = [(graph.nodes[name], op) for name, op_types in faults.items() for op in op_types]
    while pending:
        node, op_type = pending.pop()
        if node.name not in cut and op_type not in affected[node.name]:
            affected[node.name].add(op_type)
            pending += [(user, op_type) for user in node.successors()]
    return dict(affected)
