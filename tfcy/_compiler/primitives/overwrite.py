"""`Overwrite`: a tensor with a block of it replaced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.steps import Step
from tfcy._compiler.values import zeros
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


class Overwrite(Primitive):
    """Its inputs are the tensor and the block. The result may have more rows, which are zeros."""

    starts: Shape

    takes_empty = True
    only_moves = True

    def sizes(self) -> Sequence[Dim]:
        return self.starts

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {axis: axis for axis, dim in enumerate(shape) if inputs[1].shape[axis] == dim}

    def evaluate(self, call: Call, node: Node) -> Array:
        x, block = inputs_of(call, node)
        result = zeros(call.shape(node), x.dtype)
        for part, starts in ((x, [0] * x.ndim), (block, list(map(call.size, self.starts)))):
            place: list[Any] = [slice(at, at + n) for at, n in zip(starts, part.shape, strict=True)]
            result[(*place, ...)] = part
        return result

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        x, block = (emitter.layouts[each] for each in node.inputs)
        whole, steps = emitter.new(node.output()), [1] * len(x.shape)
        emitter.copy_into(whole.sliced((0,) * len(steps), steps, x.shape), x)
        if whole.shape != x.shape:
            added = whole.narrowed(0, x.shape[0], whole.shape[0] - x.shape[0])
            emitter.emit(Step("clear", [added], 0, 0, [added.nbytes], 0))
        emitter.copy_into(whole.sliced(self.starts, steps, block.shape), block)
        return whole


def overwrite(b: Building, x: Value, block: Value, starts: Shape, rows: Dim | None = None) -> Value:
    """Replace a block of `x`, after lengthening it to `rows`. The block must lie within that.

    If `x` is a loop's carry and the result its next value, the rest of it is not copied.
    """
    shape = x.shape if rows is None else (rows, *x.shape[1:])
    if 0 in block.shape and shape == x.shape:
        return x
    return b.add(Overwrite(starts), [x, block], x.dtype, shape)
