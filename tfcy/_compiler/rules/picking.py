"""Rules for the ops that pick elements: slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfcy._compiler import complaints
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.gather import bad_index
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.arrays import (
    as_shape,
    is_backward,
    open_sizes,
    pieces_of,
    progression,
    steps_between,
)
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
from tfcy._ir.symbols import Dim, Shape, is_at_least, product


@rule("Slice")
def _slice(b: Builder, node: Node, x: Value, begin: Value, lengths: Value) -> Value:
    verify(begin.shape == lengths.shape == (len(x.shape),), "it needs bounds for each axis")
    starts = as_shape(b, measured_sizes(b, begin))
    shape = []
    for dim, start, length, is_open in zip(x.shape, starts, *open_sizes(b, lengths), strict=True):
        shape.append(length + is_open * (dim - start))
        b.require(dim, start + shape[-1], "the slice ends at {1}, which is not in [0, {0}]")
    return b.slice(x, starts, (1,) * len(starts), as_shape(b, shape))


class Cut(NamedTuple):
    """What a strided slice takes of one axis."""

    start: Dim
    step: Dim
    length: Dim
    chosen: Value | None = None
    """In place of `start`, a single index that depends on values, as for x[:, i] in a loop."""


@rule("StridedSlice")
def _strided_slice(b: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    cuts, shape = cuts_of(b, node, x.shape, bounds)
    for axis, (start, step, length, index) in enumerate(cuts):
        if index is not None:
            wrapped = b.map("add", index, b.scalar(x.shape[axis], index.dtype))
            chosen = b.map("select", b.map("less", index, 0), wrapped, index)
            with b.complaining(complaints.bad_slice_index, index, axis, x.shape[axis]):
                x = take(b, x, chosen, axis)
        elif isinstance(step, int):
            x = b.slice_axis(x, axis, start, length, step)
        else:
            x = b.gather(x, progression(b, start, step, length), axis)
    return b.reshape(x, shape)


def cuts_of(
    b: Builder, node: Node, dims: Shape, bounds: Sequence[Value], measures_indices: bool = False
) -> tuple[list[Cut], Shape]:
    """Return what a strided slice takes of the first axes of `dims`, and its shape."""
    verify(bounds[0].shape == bounds[1].shape == bounds[2].shape, "its bounds differ in length")
    begins, ends = _elements(b, bounds[0]), _elements(b, bounds[1])
    items = list(zip(begins, ends, measured_sizes(b, bounds[2]), strict=True))
    masks = {
        name: node.attr(f"{name}_mask").i
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    flags = [{name for name, mask in masks.items() if mask >> i & 1} for i in range(len(items))]
    spare = len(dims) - sum(not given & {"ellipsis", "new_axis"} for given in flags)
    verify(spare >= 0 and masks["ellipsis"].bit_count() <= 1, "it has too many indices")
    expect(
        len(items) < 32 and not any(mask >> len(items) for mask in masks.values()),
        "its masks are too long",
    )
    cuts: list[Cut] = []
    shape: list[Dim] = []
    for (begin, end, step), given in zip(items, flags, strict=True):
        axis = len(cuts)
        if "ellipsis" in given:
            shape += dims[axis : axis + spare]
            cuts += [Cut(0, 1, dim) for dim in dims[axis : axis + spare]]
        elif "new_axis" in given:
            shape.append(1)
        elif "shrink_axis" in given:
            b.require(step, 1, "an index has a step that is not positive")
            if isinstance(begin, Value) and not measures_indices:
                cuts.append(Cut(0, 1, 1, begin))
            else:
                cuts.append(Cut(_single_index(b, begin, axis, dims[axis]), 1, 1))
        else:
            first, last = (None if "begin" in given else begin), (None if "end" in given else end)
            cuts.append(_range_of(b, first, last, step, dims[axis]))
            shape.append(cuts[-1].length)
    return cuts, (*shape, *dims[len(cuts) :])


def _single_index(b: Builder, index: Dim | Value, axis: int, dim: Dim) -> Dim:
    if isinstance(index, int) and isinstance(dim, int) and not -dim <= index < dim:
        raise Invalid(complaints.bad_slice_index(index, axis, dim))
    start = _from_start(b, index, dim)
    b.require(start, 0, "an index is out of range")
    b.require(dim, start + 1, "an index is out of range")
    return start


def _range_of(
    b: Builder, begin: Dim | Value | None, end: Dim | Value | None, step: Dim, dim: Dim
) -> Cut:
    """Return what `begin:end:step` takes of an axis."""
    back = is_backward(b, step)
    low, high = -back, dim - back
    start = back * high if begin is None else _clamp(_from_start(b, begin, dim), low, high)
    stop = high - back * dim if end is None else _clamp(_from_start(b, end, dim), low, high)
    return Cut(start, step, steps_between(start, stop, step))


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
    if batch_axes and not along:
        expect(node.attr("batch_dims").i > 0, "its batch_dims are negative")
        table, indices = _with_batches_merged(b, table, indices, batch_axes)
        batch_axes = 0
    verify(0 <= batch_axes <= min(axis, len(indices.shape)), "its batch_dims do not fit")
    if indices.dtype.itemsize < 4:
        most = np.iinfo(indices.dtype).max
        b.require(most, table.shape[axis], "{1} entries are too many for indices up to {0}")
    with b.complaining(bad_index, indices, table.shape[axis]):
        return b.gather(table, indices, axis, batch_axes)


def _with_batches_merged(b: Builder, table: Value, indices: Value, axes: int) -> list[Value]:
    """Number the rows of all batches in one sequence, as `ResourceGather` does before its check."""
    expect(axes < len(table.shape) and axes <= len(indices.shape), "its batch_dims do not fit")
    batch, length = tuple(map(b.unify, table.shape[:axes], indices.shape)), table.shape[axes]
    starts = progression(b, 0, length, product(batch))
    starts = b.reshape(starts, batch + (1,) * (len(indices.shape) - axes))
    rows = b.reshape(table, (product(batch) * length, *table.shape[axes + 1 :]))
    return [rows, b.map("add", b.cast(indices, INT64), starts)]


def ignores_bad_indices(node: Node) -> bool:
    policy = node.attr("bad_indices_policy").s
    verify(policy in (b"", b"DEFAULT", b"ERROR", b"IGNORE"), "its bad_indices_policy is unknown")
    return bool(policy == b"IGNORE")


@rule("GatherNd ResourceGatherNd")
def _gather_nd(b: Builder, node: Node, table: Value, indices: Value) -> Value:
    if node.op == "ResourceGatherNd":
        table = read_variable(b, node, table)
    verify(table.shape and indices.shape, "its table and its indices must be at least vectors")
    depth, most = static_int(indices.shape[-1]), min(len(table.shape), 7)
    verify(depth <= most, "an index has {} coordinates, which is not in [0, {}]", depth, most)
    entries = symbols.minimum(product(indices.shape[:-1]), 1)
    b.require(product(table.shape), entries, "Requested more than 0 entries, but params is empty")
    if not depth:
        expect(not b.for_kernels, "its indices have no coordinates")
        return b.broadcast(table, (*indices.shape[:-1], *table.shape))
    flat, is_sound = b.scalar(0, INT64), None
    parts = pieces_of(b, b.cast(indices, INT64), len(indices.shape) - 1, [1] * depth)
    for index, dim in zip(parts, table.shape, strict=False):
        if ignores_bad_indices(node):
            fits = is_within(b, index, dim)
            is_sound = b.map("and", is_sound, fits) if is_sound else fits
        else:
            with b.complaining(complaints.bad_coordinates, indices, *table.shape):
                b.check_within(index, dim)
        flat = b.map("add", b.map("multiply", flat, b.scalar(dim, INT64)), index)
    rows = b.reshape(table, (product(table.shape[:depth]), *table.shape[depth:]))
    if is_sound is None:
        return b.gather(rows, b.reshape(flat, indices.shape[:-1]), 0)
    found = b.gather(rows, b.reshape(b.map("select", is_sound, flat, 0), indices.shape[:-1]), 0)
    is_sound = b.reshape(is_sound, indices.shape[:-1] + (1,) * (len(table.shape) - depth))
    return b.map("select", is_sound, found, 0)


def is_within(b: Builder, x: Value, limit: Dim) -> Value:
    """Tell for each integer whether it is at least 0, and less than `limit`."""
    return b.map("and", b.map("less_equal", 0, x), b.map("less", x, b.scalar(limit, x.dtype)))
