"""Rules for sums, products and reductions of sparse values.

Limits: A coordinate outside the dense shape is an error, even where TensorFlow overlooks it.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.sparse.coordinates import reordered
from tfcy._compiler.rules.sparse.operands import (
    check_sparse,
    checked_shape,
    distinct_places,
    kept,
    offsets_in,
    sparse_shape,
    vector_of,
    widened,
)
from tfcy._compiler.rules.sparse.segments import fold_of, reduce_segments
from tfcy._compiler.rules.table import axis_in, expect, rule, sizes, verify
from tfcy._compiler.values import BOOL, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

_OPERATIONS = {
    "SparseDenseCwiseAdd": "add",
    "SparseDenseCwiseMul": "multiply",
    "SparseDenseCwiseDiv": "divide",
    "SparseSparseMaximum": "maximum",
    "SparseSparseMinimum": "minimum",
}


@rule("SparseTensorDenseMatMul")
def _product(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, right: Value
) -> Value:
    _, rank = check_sparse(b, indices, values, shape)
    verify(rank == len(right.shape) == 2, "both of its operands must be matrices")
    is_flipped = node.attr("adjoint_a").b
    rows, inner = sparse_shape(b, shape)[:: -1 if is_flipped else 1]
    wide = widened(b, b.transpose(right, [1, 0]) if node.attr("adjoint_b").b else right)
    b.unify(inner, wide.shape[0])
    outputs = [(wide.dtype, checked_shape(b, [rows, wide.shape[1]]))]
    inputs = [indices, widened(b, values), wide]
    return b.cast(b.invoke("sparse_product", inputs, outputs, [is_flipped])[0], values.dtype)


@rule("SparseTensorDenseAdd")
def _add_to_dense(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, dense: Value
) -> Value:
    _, rank = check_sparse(b, indices, values, shape)
    verify(rank == len(dense.shape), "Two operands have different ranks")
    verify(1 <= rank <= 5, "Only tensors with ranks between 1 and 5 are currently supported")
    for dims in zip(sparse_shape(b, shape), dense.shape, strict=True):
        b.unify(*dims)
    offsets = offsets_in(b, b.cast(indices, INT64), b.cast(shape, INT64), dense.shape)
    wide = widened(b, dense)
    inputs = [wide, offsets, widened(b, values)]
    [sums] = b.invoke("add_at_offsets", inputs, [(wide.dtype, wide.shape)], can_fail=False)
    return b.cast(sums, dense.dtype)


@rule("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def _with_dense(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, dense: Value
) -> Value:
    _, rank = check_sparse(b, indices, values, shape)
    verify(rank >= len(dense.shape), "it broadcasts dense to sparse only")
    verify(1 <= rank <= 5, "Only tensors with ranks between 1 and 5 are currently supported")
    own = (1,) * (rank - len(dense.shape)) + dense.shape
    for dim, size in zip(own, sparse_shape(b, shape), strict=True):
        b.require(size, dim, "it broadcasts dense to sparse only, but {1} is more than {0}")
        b.require_broadcastable(dim, size)
    others = b.gather(b.reshape(dense, (product(own),)), offsets_in(b, indices, shape, own), 0)
    if node.op.endswith("Div"):
        with b.complaining(lambda: "it cannot divide by zero, but the dense tensor contains zero"):
            b.map("check", b.map("not_equal", others, 0))
    return b.map(_OPERATIONS[node.op], values, others)


def _union(b: Builder, *inputs: Value) -> list[Value]:
    """Return the places that two sparse values have, each one's values, and where both have one."""
    left, right = inputs[:3], inputs[3:]
    ranks = {check_sparse(b, *parts)[1] for parts in (left, right)}
    verify(len(ranks) == 1 and 0 not in ranks, "Operands do not have the same ranks")
    for dims in zip(sparse_shape(b, left[2]), sparse_shape(b, right[2]), strict=True):
        b.unify(*dims)
    values: Output = left[1].dtype, (Found(),)
    outputs: list[Output] = [(INT64, (Found(), *ranks)), values, values, (BOOL, (Found(),))]
    return b.invoke("sparse_union", [*left[:2], *right[:2]], outputs, can_fail=False)


@rule("SparseSparseMaximum SparseSparseMinimum")
def _extreme(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    places, left, right, _ = _union(b, *inputs)
    return [places, b.map(_OPERATIONS[node.op], left, right)]


@rule("SparseAdd")
def _add(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    *operands, least = inputs
    verify(not least.shape, "The magnitude threshold must be a scalar")
    expect(least.dtype == operands[1].dtype, "its threshold has another dtype")
    places, left, right, has_both = _union(b, *operands)
    sums = b.map("add", left, right)
    is_large = b.map("less_equal", least, b.map("abs", sums))
    is_kept = b.map("select", has_both, is_large, b.scalar(True, BOOL))
    return [*kept(b, is_kept, places, sums), operands[2]]


@rule("SparseSoftmax")
def _softmax(b: Builder, node: Node, indices: Value, values: Value, shape: Value) -> Value:
    count, rank = check_sparse(b, indices, values, shape)
    verify(rank >= 2, "Input should have rank >= 2")
    if count == 0:
        return values
    indices, values = reordered(b, indices, values)
    rows, ids = distinct_places(b, b.slice_axis(indices, 1, 0, rank - 1))

    def of_row(fold: str, x: Value) -> Value:
        return b.gather(reduce_segments(b, fold, x, ids, rows.shape[0]), ids, 0)

    grown = b.map("exp", b.map("subtract", values, of_row("Max", values)))
    return b.map("divide", grown, of_row("Sum", grown))


@rule("SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse")
def _reduce(
    b: Builder, node: Node, indices: Value, values: Value, shape: Value, along: Value
) -> Value | list[Value]:
    count, rank = check_sparse(b, indices, values, shape)
    axes, dims = {axis_in(axis, rank) for axis in sizes(along, 0, 1)}, sparse_shape(b, shape)
    reduced = [1 if axis in axes else dim for axis, dim in enumerate(dims)]
    shown = [axis for axis in range(rank) if node.attr("keep_dims").b or axis not in axes]
    new_dims = [reduced[axis] for axis in shown]
    if not node.op.endswith("Sparse"):
        total = product(checked_shape(b, new_dims))
        offsets = offsets_in(b, indices, shape, reduced)
        return b.reshape(reduce_segments(b, fold_of(node), values, offsets, total), new_dims)
    expect(shown, "its result has no axes")
    zeros = b.fill(0, INT64, (count, 1))
    columns = [zeros if axis in axes else b.slice_axis(indices, 1, axis, 1) for axis in shown]
    places, numbers = distinct_places(b, b.concat(columns, 1))
    folded = reduce_segments(b, fold_of(node), values, numbers, places.shape[0])
    return [places, folded, vector_of(b, new_dims)]
