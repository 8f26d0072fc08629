"""`Concat`: tensors side by side along one axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.refusals import Invalid
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


class Concat(Primitive):
    axis: int

    takes_empty = True
    only_moves = True

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {axis: axis for axis in range(len(shape)) if axis != self.axis}

    def evaluate(self, call: Call, node: Node) -> Array:
        return np.concatenate(inputs_of(call, node), self.axis)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        whole = emitter.new(node.output())
        start: Dim = 0
        for part in node.inputs:
            emitter.put(part, whole.narrowed(self.axis, start, part.shape[self.axis]))
            start += part.shape[self.axis]
        return whole


def concat(b: Building, parts: Sequence[Value], axis: int) -> Value:
    shape = list(parts[0].shape)
    for part in parts[1:]:
        if len(part.shape) != len(shape):
            raise Invalid("its inputs differ in rank")
        for i, dim in enumerate(part.shape):
            shape[i] = shape[i] + dim if i == axis else b.unify(shape[i], dim)
    known = [part.known for part in parts if part.known is not None]
    if len(known) == len(parts):
        return b.from_known(np.concatenate(known, axis), parts[0].dtype)
    filled = [part for part in parts if part.shape[axis] != 0]
    if len(filled) == 1:
        return b.reshape(filled[0], shape)
    return b.add(Concat(axis), filled, parts[0].dtype, tuple(shape))
