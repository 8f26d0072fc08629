"""`Product`: a product of matrices, with broadcasting over the axes before them."""

from __future__ import annotations

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node

_TERMS_PER_BLOCK = 1 << 28  # the work between two looks at the deadline
_LEAST_ROWS = 64


class Product(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        a, b = inputs_of(call, node)
        b = _for_blas(b)
        result = np.empty(call.shape(node), a.dtype)
        if a.ndim == result.ndim:
            _multiply(call, a, b, result)
        else:  # patches, of which `Reshape` has not made a matrix
            for patches, rows in zip(a, result.reshape(len(a), -1, b.shape[1]), strict=True):
                _multiply(call, patches.reshape(len(rows), -1), b, rows)
        return flushed(result)


def _multiply(call: Call, a: Array, b: Array, result: Array) -> None:
    terms_per_row = result[..., 0, :].size * a.shape[-1]
    rows = max(_TERMS_PER_BLOCK // terms_per_row, _LEAST_ROWS)
    for start in range(0, a.shape[-2], rows):
        call.check_deadline()
        block = np.s_[..., start : start + rows, :]
        np.matmul(_for_blas(a[block]), b, out=result[block])


def _for_blas(x: Array) -> Array:
    """Return matrices without denormals, in a layout for which NumPy has a fast product."""
    x = flushed(x)
    first = x[(0,) * (x.ndim - 2)].flags
    return x if x.flags.aligned and (first.c_contiguous or first.f_contiguous) else x.copy()
