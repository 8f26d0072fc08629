"""`Measure`: makes an integer that a call computes into a symbol, so that sizes can depend on it.

A primitive whose shape has such a symbol comes after its `Measure`, and in the same loop. So do the
conditions on it, which the runner checks as soon as all of their symbols have values.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.interfaces import Building, Emitter
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import Broadcast, Reshape
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import MeasureStep
from tfcy._compiler.values import INT32, INT64, MAX_KNOWN, object_array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least, product

_ARITHMETIC = ("add", "subtract", "multiply", "negative", "maximum", "minimum", "to_i32", "to_i64")
_MAX_DEPTH = 8  # of the arithmetic that is followed back


class Measure(Primitive):
    """Its input is a scalar of int64."""

    symbol: Dim

    may_be_weight = False

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        return True

    def lower(self, emitter: Emitter, node: Node) -> None:
        operands = [emitter.layouts[node.inputs[0]]]
        emitter.emit(MeasureStep("measure", operands, 0, 0, min_loops=0, symbol=self.symbol))


def with_known(b: Building, x: Value, depth: int = 0) -> Value:
    """Return a few integers as a value whose elements are `known`, by measuring what is not.

    It measures the inputs of simple arithmetic, so that sizes such as `n` and `n + 1` stay related.
    """
    if x.known is not None:
        return x
    if not _can_be_known(x):
        raise Unsupported("a size depends on the values of the inputs, and is not a few integers")
    node = x.producer
    if depth < _MAX_DEPTH and all(map(_can_be_known, node.inputs)):
        inputs = (with_known(b, each, depth + 1) for each in node.inputs)
        if isinstance(node.primitive, Concat):
            return b.concat(list(inputs), node.primitive.axis)
        if isinstance(node.primitive, Reshape):
            return b.reshape(next(inputs), x.shape)
        if isinstance(node.primitive, Broadcast):
            return b.broadcast(next(inputs), x.shape)
        if operation_of(node) in _ARITHMETIC:
            return b.map(operation_of(node), *inputs)
    is_counter = node.loop is node
    items = [b.measure(item, 0 if is_counter else None) for item in elements_of(b, x)]
    return b.from_known(object_array(items, x.shape), x.dtype)


def _can_be_known(x: Value) -> bool:
    count = product(x.shape)
    return x.dtype in (INT32, INT64) and isinstance(count, int) and is_at_least(MAX_KNOWN, count)


def elements_of(b: Building, x: Value) -> list[Value]:
    """Return each element of a tensor of a fixed shape, as a scalar."""
    count = int(np.prod(x.shape))  # type: ignore[arg-type]
    flat = b.reshape(x, (count,))
    return [b.reshape(b.slice_axis(flat, 0, i, 1), ()) for i in range(count)]
