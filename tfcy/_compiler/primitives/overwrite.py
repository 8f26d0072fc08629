"""`Overwrite`: a tensor with a block of it replaced."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


class Overwrite(Primitive):
    """Its inputs are the tensor and the block."""

    starts: Shape

    takes_empty = True
    only_moves = True

    def sizes(self) -> Sequence[Dim]:
        return self.starts

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {axis: axis for axis, dim in enumerate(shape) if inputs[1].shape[axis] == dim}

    def evaluate(self, call: Call, node: Node) -> Array:
        x, block = inputs_of(call, node)
        result, starts = x.copy(), map(call.size, self.starts)
        result[(*(slice(at, at + n) for at, n in zip(starts, block.shape, strict=True)), ...)] = (
            block
        )
        return result

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        x, block = (emitter.layouts[each] for each in node.inputs)
        whole = emitter.copied(x)
        emitter.copy_into(whole.sliced(self.starts, [1] * len(x.shape), block.shape), block)
        return whole


def overwrite(b: Building, x: Value, block: Value, starts: Shape) -> Value:
    """The caller must have checked that the block lies within `x`."""
    return x if 0 in block.shape else b.add(Overwrite(starts), [x, block], x.dtype, x.shape)
