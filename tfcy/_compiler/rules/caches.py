"""Rules for XLA's dynamic slices, with which generation loops keep their key-value caches."""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.overwrite import overwrite
from tfcy._compiler.rules.arrays import as_shape
from tfcy._compiler.rules.table import measured_sizes, rule, verify
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, maximum, minimum


def _starts_within(b: Builder, x: Value, indices: Value, shape: Shape) -> Shape:
    """Return where a block starts, once it has been moved so that it lies within `x`."""
    verify(indices.shape == (len(x.shape),) == (len(shape),), "it needs a start for each axis")
    starts = []
    for start, size, dim in zip(measured_sizes(b, indices), shape, x.shape, strict=True):
        b.require(dim, size, "a slice of {1} is larger than its tensor, with {0}")
        starts.append(0 if size == dim else minimum(maximum(start, 0), dim - size))
    return tuple(starts)


@rule("XlaDynamicSlice")
def _slice(b: Builder, node: Node, x: Value, indices: Value, sizes: Value) -> Value:
    shape = as_shape(b, measured_sizes(b, sizes))
    return b.slice(x, _starts_within(b, x, indices, shape), (1,) * len(shape), shape)


@rule("XlaDynamicUpdateSlice")
def _update(b: Builder, node: Node, x: Value, block: Value, indices: Value) -> Value:
    return overwrite(b, x, block, _starts_within(b, x, indices, block.shape))
