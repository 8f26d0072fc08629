"""Rules that make dense tensors and counts of sparse and ragged values."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.sparse.operands import (
    check_sparse,
    checked_shape,
    count_in,
    dense_shape,
    widened,
)
from tfcy._compiler.rules.sparse.ragged import rows_in
from tfcy._compiler.rules.table import expect, measured_size, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product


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
    outputs = [(values.dtype, dense_shape(b, shape))]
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
    [row_ids] = b.invoke("ragged_row_ids", [splits], [(INT64, (product(bins.shape),))])
    return _counts(b, node, bins, weights, shape, row_ids)


@rule("SparseBincount")
def _sparse_bincount(
    b: Builder, node: Node, indices: Value, bins: Value, shape: Value, size: Value, weights: Value
) -> Value:
    count, rank = check_sparse(b, indices, bins, shape)
    verify(rank, "dense_shape must have at least 1 dimension")
    width = count_in(b, size, "size")
    [row_ids] = b.invoke("sparse_row_ids", [indices, shape], [(INT64, (count,))])
    if rank == 1:
        return _counts(b, node, bins, weights, [width])
    rows = measured_size(b, b.reshape(b.slice_axis(shape, 0, 0, 1), ()))
    return _counts(b, node, bins, weights, [rows, width], row_ids, skips_negative=True)
