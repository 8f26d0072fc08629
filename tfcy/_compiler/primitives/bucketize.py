"""`Bucketize`: how many sorted boundaries each float has reached. NaN is beyond them all."""

from __future__ import annotations

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node


class Bucketize(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        x, boundaries = map(flushed, inputs_of(call, node))
        return np.asarray(np.searchsorted(boundaries, x, "right"), np.int32)
