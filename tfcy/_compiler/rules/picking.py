"""Rules for the ops that pick elements: slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler import complaints
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.gather import bad_index
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.arrays import as_shape, pieces_of, steps_between
from tfcy._compiler.rules.state import read_variable
from tfcy._compiler.rules.table import (
    axis_in,
    expect,
    measured_sizes,
    rule,
    size,
    sizes,
    static_int,
    verify,
)
from tfcy._compiler.values import INT64, measured_in
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least, product


@rule("Slice")
def _slice(b: Builder, node: Node, x: Value, begin: Value, lengths: Value) -> Value:
    verify(begin.shape == lengths.shape == (len(x.shape),), "it needs bounds for each axis")
    starts = as_shape(b, measured_sizes(b, begin))
    shape = []
    for dim, start, length in zip(x.shape, starts, measured_sizes(b, lengths), strict=True):
        shape.append(dim - start if length == -1 else length)
        b.require(dim, start + shape[-1], "the slice ends at {1}, which is not in [0, {0}]")
    return b.slice(x, starts, (1,) * len(starts), as_shape(b, shape))


@rule("StridedSlice")
def _strided_slice(b: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    verify(bounds[0].shape == bounds[1].shape == bounds[2].shape, "its bounds differ in length")
    items = list(
        zip(_elements(b, bounds[0]), _elements(b, bounds[1]), sizes(bounds[2]), strict=True)
    )
    masks = {
        name: node.attr(f"{name}_mask").i
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    flags = [{name for name, mask in masks.items() if mask >> i & 1} for i in range(len(items))]
    spare = len(x.shape) - sum(not given & {"ellipsis", "new_axis"} for given in flags)
    verify(spare >= 0 and masks["ellipsis"].bit_count() <= 1, "it has too many indices")
    expect(
        len(items) < 32 and not any(mask >> len(items) for mask in masks.values()),
        "its masks are too long",
    )
    axis = 0
    shape: list[Dim] = []
    for (begin, end, stride), given in zip(items, flags, strict=True):
        step = static_int(stride)
        if "ellipsis" in given:
            shape += x.shape[axis : axis + spare]
            axis += spare
        elif "new_axis" in given:
            shape.append(1)
        elif "shrink_axis" in given and isinstance(begin, Value):  # as for x[:, i] in a loop
            verify(step > 0, "an index has a step that is not positive")
            wrapped = b.map("add", begin, b.scalar(x.shape[axis], begin.dtype))
            index = b.map("select", b.map("less", begin, 0), wrapped, begin)
            with b.complaining(complaints.bad_slice_index, begin, axis, x.shape[axis]):
                x = take(b, x, index, axis)
            axis += 1
        elif "shrink_axis" in given:
            start = _from_start(b, begin, x.shape[axis])
            verify(step > 0, "an index has a step that is not positive")
            length = x.shape[axis]
            if isinstance(begin, int) and isinstance(length, int) and not -length <= begin < length:
                raise Invalid(complaints.bad_slice_index(begin, axis, length))
            b.require(start, 0, "an index is out of range")
            b.require(length, start + 1, "an index is out of range")
            x = b.slice_axis(x, axis, start, 1)
            axis += 1
        else:
            verify(step, "a step is 0")
            dim = x.shape[axis]
            start, stop = (0, dim) if step > 0 else (dim - 1, -1)
            low, high = (start, stop) if step > 0 else (stop, start)
            if "begin" not in given:
                start = _clamp(_from_start(b, begin, dim), low, high)
            if "end" not in given:
                stop = _clamp(_from_start(b, end, dim), low, high)
            shape.append(steps_between(start, stop, step))
            x = b.slice_axis(x, axis, start, shape[-1], step)
            axis += 1
    return b.reshape(x, (*shape, *x.shape[axis:]))


def take(b: Builder, x: Value, index: Value, axis: int) -> Value:
    """Gather along an axis, and check the index even if there is nothing to take."""
    if 0 in x.shape:
        b.check_within(index, x.shape[axis])
    return b.gather(x, index, axis)


def _clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return symbols.minimum(symbols.maximum(dim, low), high)


def _elements(b: Builder, vector: Value) -> Sequence[Dim | Value]:
    """Return each element of a slice's bounds: a size if it is known, or else a tensor."""
    if vector.known is None and vector.shape == (1,):
        return [vector]
    if vector.known is None and isinstance(vector.producer.primitive, Concat):
        return [item for part in vector.producer.inputs for item in _elements(b, part)]
    if vector.known is None and len(vector.shape) == 1:
        return pieces_of(b, vector, 0, [1] * static_int(vector.shape[0]))
    return sizes(vector)


def _from_start(b: Builder, index: Dim | Value, dim: Dim) -> Dim:
    """Count a negative index from the end."""
    if isinstance(index, Value):
        [index] = measured_sizes(b, index)
    if is_at_least(-1, index):
        return dim + index
    if measured_in(index):
        return index + dim * _clamp(-index, 0, 1)
    b.require(index, 0, "an index is negative")
    return index


@rule("Gather GatherV2 ResourceGather")
def _gather(b: Builder, node: Node, table: Value, indices: Value, *along: Value) -> Value:
    if node.op == "ResourceGather":
        table = read_variable(b, node, table)
    batch_axes = node.attr("batch_dims").i
    if batch_axes < 0:
        batch_axes += len(indices.shape)
    axis = axis_in(size(along[0]) if along else 0, len(table.shape))
    expect(along or not batch_axes, "its batch_dims do not fit")
    verify(0 <= batch_axes <= min(axis, len(indices.shape)), "its batch_dims do not fit")
    with b.complaining(bad_index, indices, table.shape[axis]):
        return b.gather(table, indices, axis, batch_axes)


@rule("GatherNd ResourceGatherNd")
def _gather_nd(b: Builder, node: Node, table: Value, indices: Value) -> Value:
    if node.op == "ResourceGatherNd":
        table = read_variable(b, node, table)
    verify(table.shape and indices.shape, "its table and its indices must be at least vectors")
    depth, most = static_int(indices.shape[-1]), min(len(table.shape), 7)
    verify(depth <= most, "an index has {} coordinates, which is not in [0, {}]", depth, most)
    if 0 in table.shape:
        verify(0 in indices.shape[:-1], "Requested more than 0 entries, but params is empty")
    if not depth:
        expect(not b.for_kernels, "its indices have no coordinates")
        return b.broadcast(table, (*indices.shape[:-1], *table.shape))
    flat = b.scalar(0, INT64)
    parts = pieces_of(b, b.cast(indices, INT64), len(indices.shape) - 1, [1] * depth)
    for index, dim in zip(parts, table.shape, strict=False):
        with b.complaining(complaints.bad_coordinates, indices, *table.shape):
            b.check_within(index, dim)
        flat = b.map("add", b.map("multiply", flat, b.scalar(dim, INT64)), index)
    rows = b.reshape(table, (product(table.shape[:depth]), *table.shape[depth:]))
    return b.gather(rows, b.reshape(flat, indices.shape[:-1]), 0)
