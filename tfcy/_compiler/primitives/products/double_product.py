"""`DoubleProduct`: a product of matrices of float64."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive, flushed, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.views import copy
from tfcy._compiler.steps import Step, ceil_div
from tfcy._compiler.values import DOUBLE
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, floordiv, product

_PANEL = 16  # columns: `DOUBLE_PANEL` of kernels/double_product.h
_BLOCK_ROWS = 48


class DoubleProduct(Primitive):
    """Its inputs are the rows [..., M, K], and the matrix in panels [..., panels, K, `_PANEL`]."""

    takes_empty = True  # if only the rows are missing

    def evaluate(self, call: Call, node: Node) -> Array:
        a, panels = map(flushed, inputs_of(call, node))
        result = np.empty(call.shape(node))
        for start in range(0, result.shape[-1], _PANEL):
            call.check_deadline()
            part = result[..., start : start + _PANEL]
            part[...] = a @ panels[..., start // _PANEL, :, : part.shape[-1]]
        return flushed(result)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        (rows, panels), result = node.inputs, emitter.new(node.output())
        *batch, m, n = result.shape
        a, k, outer = emitter.layouts[rows], rows.shape[-1], len(batch)
        matrix = emitter.dense_from(len(panels.shape) - 3, panels)
        matrix = matrix.broadcast((*batch, *panels.shape[-3:]))
        operands = [replace(x, strides=x.strides[:outer]) for x in (result, a, matrix)]
        strides = (stride * DOUBLE.itemsize for stride in (n, *a.strides[-2:]))
        cycles = floordiv(product((*batch, m, k, panels.shape[-3], _PANEL)), emitter.kernels.lanes)
        step = Step("double_product", operands, outer, cycles, [m, k, n, _BLOCK_ROWS, *strides])
        step.units_per_iteration = ceil_div(m, _BLOCK_ROWS) * panels.shape[-3]
        emitter.emit(step)
        return result


def double_product(b: Building, x: Value, y: Value, batch: Shape) -> Value:
    """Return the elements of a product. The panels of a weight are a weight too."""
    (*own_batch, k, n), rank = y.shape, len(y.shape)
    count = ceil_div(n, _PANEL)
    padded = b.pad(y, [(0, 0)] * (rank - 1) + [(0, count * _PANEL - n)], b.scalar(0, DOUBLE))
    split = b.reshape(padded, (*own_batch, k, count, _PANEL))
    panels = copy(b, b.transpose(split, [*range(rank - 2), rank - 1, rank - 2, rank]))
    if product(own_batch) == 1:
        x, panels = b.reshape(x, (product(x.shape[:-1]), k)), b.reshape(panels, (count, k, _PANEL))
    else:
        x = b.broadcast(x, (*batch, x.shape[-2], k))
    return b.add(DoubleProduct(), [x, panels], DOUBLE, (*x.shape[:-1], n))
