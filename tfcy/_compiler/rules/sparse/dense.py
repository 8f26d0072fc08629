"""Rules for dense forms and counts of sparse and ragged values."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.sparse.coordinates import rows_of
from tfcy._compiler.rules.sparse.operands import (
    check_sparse,
    checked_shape,
    count_in,
    distinct_places,
    offsets_in,
    vector_of,
    widened,
)
from tfcy._compiler.rules.sparse.ragged import rows_in
from tfcy._compiler.rules.sparse.segments import reduce_segments
from tfcy._compiler.rules.table import expect, measured_sizes, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, maximum, product


@rule("SparseToDense")
def _to_dense(
    b: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    verify(len(indices.shape) <= 2, "sparse_indices should be a scalar, vector, or matrix")
    verify(len(values.shape) <= 1, "sparse_values should be a scalar or a vector")
    verify(not default.shape, "default_value should be a scalar")
    indices = b.reshape(b.cast(indices, INT64), (*indices.shape, 1, 1)[:2])
    _, rank = check_sparse(b, indices, values if values.shape else None, shape)
    expect(rank, "it has no axes")
    outputs = [(values.dtype, checked_shape(b, measured_sizes(b, shape)))]
    is_ordered = node.attr("validate_indices").b
    return b.invoke("sparse_to_dense", [indices, values, default], outputs, [is_ordered])[0]


def _counts(
    b: Builder,
    node: Node,
    bins: Value,
    weights: Value,
    shape: Sequence[Dim],
    *row_ids: Value,
    skips_negative: bool = False,
) -> Value:
    wide = widened(b, weights)
    outputs = [(wide.dtype, checked_shape(b, shape))]
    parameters = [node.attr("binary_output").b, skips_negative]
    [counts] = b.invoke("count_bins", [bins, wide, *row_ids], outputs, parameters)
    return b.cast(counts, weights.dtype)


@rule("Bincount")
def _bincount(b: Builder, node: Node, bins: Value, size: Value, weights: Value) -> Value:
    return _counts(b, node, bins, weights, [count_in(b, size, "size")])


@rule("RaggedBincount")
def _ragged_bincount(
    b: Builder, node: Node, splits: Value, bins: Value, size: Value, weights: Value
) -> Value:
    shape = [rows_in(b, splits), count_in(b, size, "size")]
    return _counts(b, node, bins, weights, shape, _ragged_row_ids(b, splits, bins))


def _ragged_row_ids(b: Builder, splits: Value, values: Value) -> Value:
    return b.invoke("ragged_row_ids", [splits], [(INT64, (product(values.shape),))])[0]


def _sparse_rows(
    b: Builder, indices: Value, values: Value, shape: Value
) -> tuple[list[Dim], Value]:
    """Return the size of the first axis unless there is no other, and each item's row."""
    _, rank = check_sparse(b, indices, values, shape)
    rows = rows_of(b, shape)
    outer = [rows] if rank > 1 else []
    return outer, offsets_in(b, indices, shape, [*outer, *[1] * (rank - len(outer))])


@rule("SparseBincount")
def _sparse_bincount(
    b: Builder, node: Node, indices: Value, bins: Value, shape: Value, size: Value, weights: Value
) -> Value:
    rows, row_ids = _sparse_rows(b, indices, bins, shape)
    dims = [*rows, count_in(b, size, "size")]
    return _counts(b, node, bins, weights, dims, row_ids, skips_negative=bool(rows))


def _sparse_counts(
    b: Builder, node: Node, bins: Value, weights: Value, rows: Sequence[Dim], row_ids: Value
) -> list[Value]:
    """Count bins into a sparse vector, or into a matrix if there are `rows`."""
    count, limit = product(bins.shape), node.attr("maxlength").i
    if 0 not in weights.shape:
        verify(len(weights.shape) == len(bins.shape), "Weights and values must have the same shape")
        for dims in zip(weights.shape, bins.shape, strict=True):
            b.unify(*dims)
    columns = [b.reshape(b.cast(x, INT64), (count, 1)) for x in [row_ids] * len(rows) + [bins]]
    with b.complaining(lambda: "Input values must all be non-negative"):
        b.check_within(columns[-1], 2**63 - 1)
    places, numbers = distinct_places(b, b.concat(columns, 1), limit)
    if node.attr("binary_output").b:
        counts = b.fill(1, weights.dtype, places.shape[:1])
    else:
        items = b.fill(1, weights.dtype, (count,)) if 0 in weights.shape else weights
        items = b.reshape(items, (count,))
        counts = reduce_segments(b, "Sum", items, numbers, places.shape[0], start=0)
    width: Dim = limit
    if limit < 0:
        greatest = b.reduce("maximum", b.concat([b.fill(0, INT64, (1, 1)), columns[-1]], 0), [0])
        width = maximum(b.measure(b.reshape(greatest, ()), 0) + 1, node.attr("minlength").i)
    return [places, counts, vector_of(b, [*rows, width])]


@rule("DenseCountSparseOutput")
def _count_dense(b: Builder, node: Node, bins: Value, weights: Value) -> list[Value]:
    verify(len(bins.shape) in (1, 2), "Input must be a 1 or 2-dimensional tensor")
    rows = bins.shape[:-1]
    for dim in rows:
        b.require(dim, 1, "Invalid input: Shapes dimension cannot be 0")
    column = b.reshape(b.count_to(product(rows)), (*rows, 1))
    return _sparse_counts(b, node, bins, weights, rows, b.broadcast(column, bins.shape))


@rule("RaggedCountSparseOutput")
def _count_ragged(
    b: Builder, node: Node, splits: Value, bins: Value, weights: Value
) -> list[Value]:
    rows = rows_in(b, splits)
    b.require(rows, 1, "Must provide at least 2 elements for the splits argument")
    return _sparse_counts(b, node, bins, weights, [rows], _ragged_row_ids(b, splits, bins))


@rule("SparseCountSparseOutput")
def _count_sparse(
    b: Builder, node: Node, indices: Value, bins: Value, shape: Value, weights: Value
) -> list[Value]:
    return _sparse_counts(b, node, bins, weights, *_sparse_rows(b, indices, bins, shape))
