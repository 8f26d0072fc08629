"""`Bucketize`: how many sorted boundaries each float has reached. NaN is beyond them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, aligned_axes, flushed, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.steps import Step
from tfcy._compiler.values import DOUBLE, FLOAT, INT32
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, product


class Bucketize(Primitive):
    """Its inputs are the floats and the boundaries."""

    takes_empty = True

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {} if position else aligned_axes(inputs[0], shape)

    def evaluate(self, call: Call, node: Node) -> Array:
        x, boundaries = map(flushed, inputs_of(call, node))
        return np.asarray(np.searchsorted(boundaries, x, "right"), np.int32)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        (x, boundaries), value = node.inputs, node.output()
        table = replace(emitter.layouts[boundaries], strides=(0,) * len(x.shape))
        operands = [emitter.new(value), emitter.layouts[x], table]
        cycles = product(x.shape) * 20
        return emitter.compute(Step("bucketize", operands, len(x.shape), cycles, boundaries.shape))


def bucketize(b: Building, x: Value, boundaries: Array) -> Value:
    """The caller must have checked that the boundaries are sorted."""
    floats = x if x.dtype == DOUBLE else b.cast(x, FLOAT)
    return b.add(Bucketize(), [floats, b.constant(boundaries)], INT32, x.shape)
