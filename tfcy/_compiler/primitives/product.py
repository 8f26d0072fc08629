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
        a, b = map(flushed, inputs_of(call, node))
        result = np.empty(call.shape(node), a.dtype)
        terms_per_row = result[..., 0, :].size * a.shape[-1]
        rows = max(_TERMS_PER_BLOCK // terms_per_row, _LEAST_ROWS)
        for start in range(0, a.shape[-2], rows):
            call.check_deadline()
            block = np.s_[..., start : start + rows, :]
            np.matmul(a[block], b, out=result[block])
        return flushed(result)
