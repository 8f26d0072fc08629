"""Finds the ops that TensorFlow knows but cannot run, because it has no kernel for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tfcy._ir.graph import Function, Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import Node
from tfcy._ir.registry import registered_op
from tfcy._tensorflow import registry
from tfcy.models.definition import ModelDefinition, tensor_names

MissingKernels = dict[str, set[str]]
"""For each node or output that cannot be computed, the op types that lack a kernel."""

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


def find_missing_kernels(graph: Graph) -> MissingKernels:
    """Find the top-level nodes that cannot run, by their own op or one in their functions."""
    missing = set(filter(lacks_kernel, _op_types(graph, list(graph))))
    if not missing:
        return {}
    found = {}
    for node in graph:
        own = missing & _op_types(graph, [node])
        if own and not node.attr(_FOR_XLA).b:
            found[node.name] = own
    return found


def unavailable_outputs(definition: ModelDefinition, missing: MissingKernels) -> MissingKernels:
    """Find the tensors of the signatures' outputs that depend on the nodes which cannot run."""
    found: MissingKernels = {}
    for signature_def in definition.signatures.values() if missing else ():
        fed, fetched = (
            [name for info in infos.values() for name in tensor_names(info)]
            for infos in (signature_def.inputs, signature_def.outputs)
        )
        affected = _with_dependents(definition.graph, missing, fed)
        found |= {name: ops for name in fetched if (ops := affected.get(producer_name(name)))}
    return found


def _with_dependents(graph: Graph, missing: MissingKernels, fed: Iterable[str]) -> MissingKernels:
    """Add the nodes that depend on those in `missing`, unless through `fed` tensors."""
    cut = set(map(producer_name, fed))
    affected: dict[str, set[str]] = defaultdict(set)
    pending = [(graph.nodes[name], op) for name, op_types in missing.items() for op in op_types]
    while pending:
        node, op_type = pending.pop()
        if node.name not in cut and op_type not in affected[node.name]:
            affected[node.name].add(op_type)
            pending += [(user, op_type) for user in node.successors()]
    return dict(affected)
