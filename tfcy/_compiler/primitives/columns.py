"""`Columns`: a reduction of the middle one of three axes."""

from __future__ import annotations

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node

FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}


def fold(operation: str, x: Array) -> Array:
    """Reduce the second axis."""
    # NumPy adds along an outer axis one by one, which in float32 would lose too much.
    dtype = np.float64 if operation == "add" and x.dtype.kind == "f" else x.dtype
    return flushed(FOLDS[operation].reduce(flushed(x), 1, dtype).astype(x.dtype, copy=False))


class Columns(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return fold(node.params, inputs_of(call, node)[0])
