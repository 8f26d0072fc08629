"""`Columns`: a reduction of the middle one of three axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import (
    ANY_KERNELS,
    AxisMap,
    Primitive,
    flushed,
    inputs_of,
    is_computed,
    look_up,
)
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.steps import Step, moving_cycles
from tfcy._compiler.values import DType, computing_dtype, may_be_zero
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, product

FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}


def neutral_of(operation: str, dtype: DType) -> float:
    """Return what one of `FOLDS` gives for no elements."""
    if operation not in ("maximum", "minimum"):
        return int(operation in ("multiply", "and"))
    least, most = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    )
    return least if operation == "maximum" else most


def fold(operation: str, x: Array) -> Array:
    """Reduce the second axis."""
    # NumPy adds along an outer axis one by one, which in float32 would lose too much.
    dtype = np.float64 if operation == "add" and x.dtype.kind == "f" else x.dtype
    return flushed(FOLDS[operation].reduce(flushed(x), 1, dtype).astype(x.dtype, copy=False))


class Columns(Primitive):
    """Its input is [outer, length, inner], and its result [outer, inner]."""

    operation: str  # one of `FOLDS`

    takes_empty = True  # except along the axis that it reduces

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {0: 0, 2: 1}

    def reduction(self) -> str:
        return self.operation

    def evaluate(self, call: Call, node: Node) -> Array:
        return fold(self.operation, inputs_of(call, node)[0])

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        [x], value = node.inputs, node.output()
        source, operations = emitter.layouts[x], emitter.kernels.operations
        operands = [
            emitter.new(value),
            replace(source, shape=value.shape, strides=source.strides[::2]),
        ]
        operation = operations[look_up(operations, self.operation, x)]
        parameters = operation, x.shape[1], source.strides[1] * x.dtype.itemsize
        return emitter.compute(
            Step("reduce_columns", operands, 2, moving_cycles(source), parameters)
        )


def reduce(b: Building, operation: str, x: Value, axes: Sequence[int]) -> Value:
    """Reduce along some axes, which must not be empty, and keep each with a size of 1."""
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    folded = sorted(axis for axis in axes if x.shape[axis] != 1)
    if not folded:
        return x
    if any(may_be_zero(x.shape[axis]) for axis in folded):
        widths = [(0, int(axis in folded and may_be_zero(dim))) for axis, dim in enumerate(x.shape)]
        x = b.pad(x, widths, b.scalar(neutral_of(operation, x.dtype), x.dtype))
    if (wide := computing_dtype(x.dtype)) != x.dtype:
        return b.cast(b.reduce(operation, b.cast(x, wide), axes), x.dtype)
    if len(folded) > 1 and product(x.shape[folded[-1] + 1 :]) != 1:
        # Reduce the outermost axis first: a line of an image fills more lanes than a pixel.
        return b.reduce(operation, b.reduce(operation, x, folded[:1]), folded[1:])
    before = [axis for axis in range(folded[-1]) if axis not in folded]
    after = list(range(folded[-1] + 1, len(shape)))
    outer, length, inner = (product(x.shape[i] for i in part) for part in (before, folded, after))
    x = b.reshape(b.transpose(x, before + folded + after), (outer, length, inner))
    if x.known is not None and x.known.size:
        total = b.slice_axis(x, 1, 0, 1)
        for i in range(1, x.known.shape[1]):
            total = b.map(operation, total, b.slice_axis(x, 1, i, 1))
    elif inner == 1:
        total = b.rows(operation, b.reshape(x, (outer, length)), x.dtype, 1)
    else:
        b.require(length, 1, "its axis is empty")
        if is_computed(b, x):
            look_up(ANY_KERNELS.operations, operation, x)
        total = b.add(Columns(operation), [x], x.dtype, (outer, inner))
    return b.reshape(total, shape)
