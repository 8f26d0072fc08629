"""Keeps an empty batch from the gradients of max pools, on which oneDNN's kernel aborts."""

from __future__ import annotations

import numpy as np

from tfcy import dtypes
from tfcy._ir.graph import Graph, Scope
from tfcy._ir.node import Node, Value

_RANKS = {"MaxPoolGrad": 4, "MaxPool3DGrad": 5}
_MARK = "_never_empty"


def guard_pool_gradients(graph: Graph) -> None:
    bodies = (function.body for function in graph.reachable_functions(graph).values())
    for scope in (graph, *bodies):
        for node in scope:
            if node.op in _RANKS and not node.has_attr(_MARK):
                _guard(scope, node)


def _guard(scope: Scope, node: Node) -> None:
    """Give an empty batch one row of zeros, and take that off the result.

    Nothing is copied while the batch has rows. The kernel is fast only if it takes the result of a
    pool directly, so the pool runs again.
    """
    x, _, grad = node.inputs
    rank, dtype, int32 = _RANKS[node.op], node.attr("T").type, dtypes._to_code(np.dtype(np.int32))

    def add(op: str, *inputs: Value, **types: int) -> Value:
        return scope.add(f"{node.name}/{op}", op, inputs, (), **types).output()

    def constant(values: object) -> Value:
        value = scope.add_constant(f"{node.name}/Const", np.array(values, np.int32))
        value.producer.set_controls([shape.producer])  # This puts it into the frame of any loop.
        return value

    shape = add("Shape", x, T=dtype)
    rows = add("Slice", shape, constant([0]), constant([1]), T=int32, Index=int32)
    missing = add("Maximum", add("Sub", constant(1), rows, T=int32), constant(0), T=int32)
    widths = add("Mul", missing, constant([[0, 1]] + [[0, 0]] * (rank - 1)), T=int32)
    x, grad = (add("Pad", value, widths, T=dtype) for value in (x, grad))

    pool, gradient = (scope.insert(node.copy(f"{node.name}/{name}")) for name in ("pool", "grad"))
    pool.op = node.op.removesuffix("Grad")
    for copy in (pool, gradient):
        copy.drop_attrs(*(name for name in copy.attr_names() if name.startswith("_")))
    pool.drop_attrs("TInput")
    pool.set_attr("T", type=dtype)
    pool.set_inputs([x])
    gradient.set_inputs([x, pool.output(), grad])
    gradient.set_attr(_MARK, b=True)
    node.become("Slice", [gradient.output(), constant([0] * rank), shape], T=dtype, Index=int32)
