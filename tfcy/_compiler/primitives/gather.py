"""`Gather`: the entries of a table at some indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcy import dtypes
from tfcy._compiler.complaints import first_where
from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import Step, moving_cycles
from tfcy._compiler.values import INT32, INT64, is_static
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, product


class Gather(Primitive):
    """Its inputs are a table [batch, outer, length, inner] and indices [batch, count]."""

    wraps: bool  # a negative index counts from the end

    takes_empty = True
    only_moves = True

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        return True

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {0: 0, 1: 2} if position else {0: 0, 1: 1, 3: 3}

    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs[1:]

    def check(self, call: Call, node: Node) -> None:
        table, indices = node.inputs
        length, chosen = call.size(table.shape[2]), call.arrays[indices]
        if int(chosen.min()) < (-length if self.wraps else 0) or int(chosen.max()) >= length:
            raise Unsupported("an index is out of range")

    def evaluate(self, call: Call, node: Node) -> Array:
        table, indices = inputs_of(call, node)
        found: Array = table[np.arange(len(table))[:, None], :, indices]
        return found.transpose(0, 2, 1, 3)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        (table, indices), value = node.inputs, node.output()
        rows = emitter.dense_from(3, table)
        chosen = emitter.layouts[indices]
        result = emitter.new(value)
        itemsize = value.dtype.itemsize
        operands = [
            result,
            replace(rows, strides=(*rows.strides[:2], 0)),
            replace(chosen, strides=(chosen.strides[0], 0, chosen.strides[1])),
        ]
        parameters = (
            table.shape[2],
            rows.strides[2] * itemsize,
            value.shape[3] * itemsize,
            int(self.wraps),
        )
        cycles = product(value.shape[:3]) * 10 + moving_cycles(result)
        return emitter.compute(Step("gather", operands, 3, cycles, parameters))


def gather(b: Building, table: Value, indices: Value, axis: int, batch_axes: int = 0) -> Value:
    pairs = zip(table.shape[:batch_axes], indices.shape, strict=False)
    batch = [b.unify(*pair) for pair in pairs]
    outer = table.shape[batch_axes:axis]
    length = table.shape[axis]
    inner = table.shape[axis + 1 :]
    counts = indices.shape[batch_axes:]
    shape = (*batch, *outer, *counts, *inner)
    if indices.dtype.kind in "iu" and indices.dtype.itemsize < 4:
        indices = b.cast(indices, INT32)
    if indices.dtype not in (INT32, INT64):
        raise Unsupported(f"its indices are {dtypes._name(indices.dtype)}")
    if table.known is not None and indices.known is not None and not batch_axes:
        chosen = indices.known.ravel().tolist()
        if is_static(chosen) and all(0 <= index < length for index in chosen):
            known = table.known.take(np.array(chosen, int), axis)
            return b.from_known(known.reshape(shape), table.dtype)
    if 0 in table.shape and b.for_kernels:
        raise Unsupported("its table is empty")
    batch_size, outer_size, count, inner_size = map(product, (batch, outer, counts, inner))
    unwrapped = _before_wrapping(indices, length)
    inputs = (
        b.reshape(table, (batch_size, outer_size, length, inner_size)),
        b.reshape(unwrapped or indices, (batch_size, count)),
    )
    flat_shape = (batch_size, outer_size, count, inner_size)
    found = b.add(Gather(wraps=bool(unwrapped)), inputs, table.dtype, flat_shape)
    return b.reshape(found, shape)


def _before_wrapping(indices: Value, length: Dim) -> Value | None:
    """Return `i` if `indices` is `i + length if i < 0 else i`, as in each of Keras's embeddings."""
    if operation_of(indices.producer) != "select":
        return None
    test, wrapped, given = indices.producer.inputs
    for node, name, number in ((test.producer, "less", 0), (wrapped.producer, "add", length)):
        if operation_of(node) != name or node.inputs[0] is not given:
            return None
        if (known := base_of(node.inputs[1]).known) is None or set(known.flat) != {number}:
            return None
    return given


def bad_index(indices: Array, length: int) -> str:
    """Word the complaint for a `Gather`, from the indices in the shape that its op was given."""
    is_bad = (indices < 0) | (indices >= length)
    return f"{first_where('indices', indices, is_bad)} is not in [0, {length})"
