"""`Normalize`: each row of a matrix over the root of its variance, or of its mean square."""

from __future__ import annotations

from dataclasses import replace

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Emitter
from tfcy._compiler.steps import TiledStep, ceil_div
from tfcy._ir.node import Node


class Normalize(Primitive):
    """Its inputs are the matrix and a scalar that is added under the root.

    Only a rewrite adds it, so it is never evaluated.
    """

    centers: bool  # it subtracts each row's mean first

    has_epilogue = True

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        x, epsilon = node.inputs
        rows, length = x.shape
        scalar = replace(emitter.layouts[epsilon], shape=x.shape, strides=(0, 0))
        operands = [emitter.new(node.output()), emitter.dense_from(1, x), scalar]
        cycles = rows * (ceil_div(length, emitter.kernels.lanes) * 10 + 40)
        step = TiledStep("normalize", operands, 1, cycles, [int(self.centers)], 1, (length,))
        return emitter.compute(step)
