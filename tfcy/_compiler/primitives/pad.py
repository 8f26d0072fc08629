"""`Pad`: a tensor with a filler around it."""

from __future__ import annotations

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node


class Pad(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        x, filler = inputs_of(call, node)
        padded = np.full(call.shape(node), filler, x.dtype)
        starts = [call.size(before) for before, _ in node.params]
        padded[tuple(slice(at, at + size) for at, size in zip(starts, x.shape, strict=True))] = x
        return padded
