"""`Frames`: a view of one axis as evenly spaced pieces, which may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, inputs_of
from tfcy._compiler.primitives.interfaces import Call, Emitter
from tfcy._compiler.primitives.views import View
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape


class Frames(View):
    """Its axis becomes two: the frames, and the elements of each. All must lie within the input."""

    axis: int
    hop: int  # from the start of a frame to that of the next

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {i: i + (i > self.axis) for i in range(len(shape) - 1) if i != self.axis}

    def evaluate(self, call: Call, node: Node) -> Array:
        count, length = call.shape(node)[self.axis : self.axis + 2]
        places = np.arange(count)[:, None] * self.hop + np.arange(length)
        return inputs_of(call, node)[0].take(places, self.axis)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        layout = emitter.layouts[node.inputs[0]]
        before, onward = layout.strides[: self.axis], layout.strides[self.axis :]
        strides = (*before, onward[0] * self.hop, *onward)
        return replace(layout, shape=node.output().shape, strides=strides)
