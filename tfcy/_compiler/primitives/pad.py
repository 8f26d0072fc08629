"""`Pad`: a tensor with a filler around it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.values import is_static, object_array
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


class Pad(Primitive):
    """Its inputs are the tensor and a scalar."""

    widths: tuple[tuple[Dim, Dim], ...]  # before and after each axis

    takes_empty = True
    only_moves = True

    def sizes(self) -> Sequence[Dim]:
        return [width for pair in self.widths for width in pair]

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {axis: axis for axis, pair in enumerate(self.widths) if pair == (0, 0)}

    def evaluate(self, call: Call, node: Node) -> Array:
        x, filler = inputs_of(call, node)
        padded = np.broadcast_to(filler, call.shape(node)).copy()
        starts = [call.size(before) for before, _ in self.widths]
        padded[tuple(slice(at, at + size) for at, size in zip(starts, x.shape, strict=True))] = x
        return padded

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        x, filler = node.inputs
        whole = inner = emitter.new(node.output())
        for axis, (before, after) in enumerate(self.widths):
            for start, width in ((0, before), (before + x.shape[axis], after)):
                if width != 0:
                    edge = inner.narrowed(axis, start, width)
                    emitter.copy_into(edge, emitter.layouts[filler].broadcast(edge.shape))
            inner = inner.narrowed(axis, before, x.shape[axis])
        emitter.put(x, inner)
        return whole


def pad(b: Building, x: Value, widths: Sequence[tuple[Dim, Dim]], filler: Value) -> Value:
    if all(pair == (0, 0) for pair in widths):
        return x
    shape = tuple(dim + sum(pair) for dim, pair in zip(x.shape, widths, strict=True))
    if 0 in x.shape:
        return b.broadcast(filler, shape)
    if x.known is not None and filler.known is not None and is_static(shape):
        known = np.pad(x.known, widths, constant_values=filler.known.item())  # type: ignore[arg-type]
        items = [x.item() if isinstance(x, np.generic) else x for x in known.flat]
        return b.from_known(object_array(items, shape), x.dtype)
    if isinstance(earlier := x.producer.primitive, Pad) and x.producer.inputs[1] is filler:
        pairs = zip(widths, earlier.widths, strict=True)
        widths = [(new[0] + old[0], new[1] + old[1]) for new, old in pairs]
        x = x.producer.inputs[0]
    return b.add(Pad(tuple(widths)), [x, filler], x.dtype, shape)
