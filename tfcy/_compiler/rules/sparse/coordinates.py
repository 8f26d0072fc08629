"""Rules for reshaping, filling, sorting, slicing and joining sparse values.

Limits: Items with the same coordinates keep their order in a sort, which TensorFlow leaves open.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.measure import elements_of
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.sparse.operands import (
    check_sparse,
    checked_shape,
    count_in,
    offsets_in,
    sparse_shape,
    vector_of,
)
from tfcy._compiler.rules.table import (
    axis_in,
    expect,
    measured_sizes,
    rule,
    size,
    verify,
)
from tfcy._compiler.values import BOOL, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, floordiv, is_at_least, maximum, minimum, mod


def rows_of(b: Builder, shape: Value) -> Dim:
    """Return the first size in the shape of a sparse value."""
    verify(shape.shape != (0,), "dense_shape must have at least 1 dimension")
    return count_in(b, b.reshape(b.slice_axis(shape, 0, 0, 1), ()), "dense_shape[0]")


@rule("SparseReshape")
def _reshape(b: Builder, node: Node, indices: Value, shape: Value, wanted: Value) -> list[Value]:
    return reshaped(b, indices, shape, wanted)


def reshaped(b: Builder, indices: Value, shape: Value, wanted: Value) -> list[Value]:
    verify(len(indices.shape) == 2, "Input indices should be a matrix")
    verify(len(shape.shape) == len(wanted.shape) == 1, "both shapes should be vectors")
    b.unify(indices.shape[1], shape.shape[0])
    outputs = [(INT64, (indices.shape[0], *wanted.shape)), (INT64, wanted.shape)]
    new_indices, new_shape = b.invoke("sparse_reshape", [indices, shape, wanted], outputs)
    if wanted.known is None:
        return [new_indices, new_shape]
    pairs = zip(wanted.known, elements_of(b, new_shape), strict=True)
    dims = [dim if is_at_least(dim, 0) else b.measure(found, 0) for dim, found in pairs]
    return [new_indices, vector_of(b, dims)]


def _filled(b: Builder, indices: Value, values: Value, rows: Dim, default: Value) -> list[Value]:
    verify(not default.shape, "default_value must be a scalar")
    outputs: list[Output] = [
        (INT64, (Found(), indices.shape[1])),
        (values.dtype, (Found(),)),
        (BOOL, checked_shape(b, [rows])),
        (INT64, values.shape),
    ]
    return b.invoke("fill_empty_rows", [indices, values, default], outputs)


@rule("SparseFillEmptyRows")
def _fill_sparse(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, default: Value
) -> list[Value]:
    count, rank = check_sparse(b, indices, values, shape)
    return _filled(b, b.reshape(indices, (count, rank)), values, rows_of(b, shape), default)


@rule("RaggedFillEmptyRows")
def _fill_ragged(
    b: Builder, node: Node, ids: Value, values: Value, rows: Value, default: Value
) -> list[Value]:
    verify(len(ids.shape) == len(values.shape) == 1, "value_rowids and values must be vectors")
    column = b.reshape(ids, (b.unify(ids.shape[0], values.shape[0]), 1))
    new_ids, *others = _filled(b, column, values, count_in(b, rows, "nrows"), default)
    return [b.reshape(new_ids, new_ids.shape[:1]), *others]


def reordered(b: Builder, indices: Value, values: Value) -> list[Value]:
    outputs = [(INT64, indices.shape), (values.dtype, values.shape)]
    return b.invoke("sparse_reorder", [indices, values], outputs, can_fail=False)


@rule("SparseReorder")
def _reorder(b: Builder, node: Node, indices: Value, values: Value, shape: Value) -> list[Value]:
    check_sparse(b, indices, values, shape)
    return reordered(b, indices, values)


@rule("SparseConcat")
def _concat(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    count = len(inputs) // 3
    indices, values, shapes = (inputs[i : i + count] for i in range(0, len(inputs), count))
    ranks = {check_sparse(b, *parts)[1] for parts in zip(indices, values, shapes, strict=True)}
    verify(len(ranks) == 1, "Ranks of all input tensors must match")
    rank = ranks.pop()
    axis = axis_in(node.attr("concat_dim").i, rank)
    joined, moved = list(sparse_shape(b, shapes[0])), [indices[0]]
    for places, shape in zip(indices[1:], shapes[1:], strict=True):
        shift = vector_of(b, [joined[i] if i == axis else 0 for i in range(rank)])
        moved.append(b.map("add", places, shift))
        for i, dim in enumerate(sparse_shape(b, shape)):
            joined[i] = joined[i] + dim if i == axis else b.unify(joined[i], dim)
    return [*reordered(b, b.concat(moved, 0), b.concat(values, 0)), vector_of(b, joined)]


def _sliced(
    b: Builder, indices: Value, values: Value, starts: Sequence[Dim], lengths: Sequence[Dim]
) -> list[Value]:
    outputs: list[Output] = [(INT64, (Found(), len(starts))), (values.dtype, (Found(),))]
    parameters = [*starts, *lengths]
    return b.invoke("sparse_slice", [indices, values], outputs, parameters, can_fail=False)


@rule("SparseSlice")
def _slice(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, start: Value, length: Value
) -> list[Value]:
    _, rank = check_sparse(b, indices, values, shape)
    verify(start.shape == length.shape == (rank,), "start and size must be vectors of the rank")
    starts, lengths = measured_sizes(b, start), measured_sizes(b, length)
    for first, count in zip(starts, lengths, strict=True):
        b.assume(first, 0, "a start is negative")
        b.assume(count, 0, "a size is negative")
    boxes = zip(sparse_shape(b, shape), starts, lengths, strict=True)
    dims = [minimum(count, maximum(dim - first, 0)) for dim, first, count in boxes]
    return [*_sliced(b, indices, values, starts, lengths), vector_of(b, dims)]


@rule("SparseSplit")
def _split(
    b: Builder, node: Node, along: Value, indices: Value, values: Value, shape: Value
) -> list[Value]:
    _, rank = check_sparse(b, indices, values, shape)
    axis, count, dims = axis_in(size(along), rank), node.attr("num_split").i, sparse_shape(b, shape)
    expect(count > 0, "it makes no parts")
    b.require(dims[axis], count, "num_split ({1}) must not exceed the size of the axis ({0})")
    offsets_in(b, indices, shape, [1] * rank)  # for its check, since a slice drops what is outside
    each, longer = floordiv(dims[axis], count), mod(dims[axis], count)
    cuts = [i * each + minimum(i, longer) for i in range(count + 1)]
    parts = []
    for part in range(count):
        starts = [cuts[part] if i == axis else 0 for i in range(rank)]
        lengths = [*dims[:axis], cuts[part + 1] - cuts[part], *dims[axis + 1 :]]
        parts.append([*_sliced(b, indices, values, starts, lengths), vector_of(b, lengths)])
    return [part[i] for i in range(3) for part in parts]
