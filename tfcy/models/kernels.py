"""Finds the ops that TensorFlow knows but cannot run, because it has no kernel for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tfcy._ir import graph_def as _graph_def
from tfcy._ir.names import producer_name
from tfcy._libtf import registry

# XLA registers its kernels only when it first compiles. Keras exports a cuDNN branch beside the
# plain one, which is never taken without a GPU.
_NEVER_MISSING = ("Xla", "Cudnn")


def _is_compiled(holder: Any) -> bool:
    return "_XlaMustCompile" in holder.attr and bool(holder.attr["_XlaMustCompile"].b)


def lacks_kernel(op_type: str) -> bool:
    return (
        not op_type.startswith(_NEVER_MISSING)
        and _graph_def.registered_op(op_type) is not None
        and not registry.kernels(op_type)
    )


def missing_kernels(graph_def: Any) -> dict[str, set[str]]:
    """Map each top-level node that cannot run to the op types, in it or its functions, at fault."""
    functions = {
        name: function
        for name, function in _graph_def.functions_by_name(graph_def).items()
        if not _is_compiled(function)
    }
    bodies = _graph_def.reachable_functions(graph_def.node, functions).values()
    op_types = {
        node.op for nodes in (graph_def.node, *(f.node_def for f in bodies)) for node in nodes
    }
    missing = set(filter(lacks_kernel, op_types))
    found = {}
    for node in graph_def.node if missing else ():
        called = _graph_def.reachable_functions([node], functions).values()
        own = missing.intersection([node.op, *(n.op for f in called for n in f.node_def)])
        if own and not _is_compiled(node):
            found[node.name] = own
    return found


def spread(graph_def: Any, faults: dict[str, set[str]], fed: Iterable[str]) -> dict[str, set[str]]:
    """Extend `missing_kernels` to the nodes that depend on those, unless through `fed` tensors."""
    cut = set(map(producer_name, fed))
    users = defaultdict(list)
    for node in graph_def.node:
        for reference in node.input:
            users[producer_name(reference)].append(node.name)
    affected: dict[str, set[str]] = defaultdict(set)
    pending = [(name, op_type) for name, op_types in faults.items() for op_type in op_types]
    while pending:
        name, op_type = pending.pop()
        if name not in cut and op_type not in affected[name]:
            affected[name].add(op_type)
            pending += [(user, op_type) for user in users[name]]
    return dict(affected)
