"""Rules for the ops on sparse values, whose first index is the number of a row."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfcy._compiler.rows.indexing import (
    columns_of,
    expect_items,
    expect_own_rows,
    from_columns,
    new_column,
)
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.rules import by_argument, output_dtype, rule
from tfcy._compiler.rows.sizes import varies
from tfcy._compiler.rules.table import axis_in, expect, size, sizes
from tfcy._compiler.values import BOOL, INT64, is_static
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, divide_exactly, is_at_least, product


class Sparse(NamedTuple):
    """A sparse value whose items are each in their own row's part."""

    columns: list[Value]
    shape: Shape

    @property
    def items(self) -> Dim:
        return self.columns[0].shape[0]


def read_sparse(b: PositionTracer, indices: Value, values: Value | None, shape: Value) -> Sparse:
    """Check that the parts of a sparse value follow the rows."""
    dims = tuple(sizes(shape))
    columns = [indices] if len(indices.shape) == 1 else columns_of(b, indices)
    expect(len(columns) == len(dims) and len(columns[0].shape) == 1, "its indices do not fit")
    expect_own_rows(b, columns, dims)
    if values is not None:
        expect_items(b, values, columns[0].shape)
    return Sparse(columns, dims)


def new_sparse(
    b: PositionTracer, lengths: Value, dtype: Any, inner: Shape, **known: bool
) -> list[Value]:
    """Return the indices, the values and the shape of a value with so many items in each row."""
    count = b.total(lengths)
    columns = [b.row_ids(lengths, **known), *(new_column(b, count, dim) for dim in inner)]
    return [from_columns(b, columns), b.given(dtype, (count,)), b.vector(lengths.shape + inner)]


def new_lists(b: PositionTracer, lists: Dim, dtype: Any) -> list[Value]:
    """Return a sparse matrix that has a list in each row, and is as wide as the longest."""
    lengths = b.new_lengths(lists)
    return new_sparse(b, lengths, dtype, (b.width_of(lengths),))


@rule("StringSplit StringSplitV2")
def _split_strings(b: PositionTracer, node: Node, x: Value, separator: Value) -> list[Value]:
    b.expect_rows(x)
    b.expect_shared(separator)
    return new_lists(b, x.shape[0], x.dtype)


@rule("SparseToDense")
def _to_dense(
    b: PositionTracer, node: Node, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    b.expect_shared(default)
    result = b.given(values.dtype, read_sparse(b, indices, values, shape).shape)
    if b.widths[result] is not None:
        b.paddings[result] = b.bounds[default]
    return result


@rule("SparseReshape")
def _reshape(
    b: PositionTracer, node: Node, indices: Value, shape: Value, wanted: Value
) -> list[Value]:
    x, dims = read_sparse(b, indices, None, shape), sizes(wanted)
    if -1 in dims:
        missing = divide_exactly(product(x.shape), -product(dims))
        expect(missing, "its sizes do not fit")
        b.require(-product(dims), 1, "a size is 0 and another -1")
        dims[dims.index(-1)] = missing or 0
    expect(dims and product(dims) == product(x.shape), "its sizes do not fit")
    kept = [(dim, column) for dim, column in zip(x.shape, x.columns, strict=True) if dim != 1]
    if dims[0] == x.shape[0] and [dim for dim in dims if dim != 1] == [dim for dim, _ in kept]:
        own = (column for _, column in kept)
        columns = [b.fill(0, INT64, (x.items,)) if dim == 1 else next(own) for dim in dims]
    else:
        expect(not varies(*x.shape[1:], *dims[1:]), "it moves items by the longest row")
        first = x.columns[0] if dims[0] == x.shape[0] else b.positions((x.items,), dims[0])
        columns = [first, *(new_column(b, x.items, dim) for dim in dims[1:])]
    return [from_columns(b, columns), b.vector(dims)]


@rule("SparseFillEmptyRows")
def _fill_empty_rows(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value, default: Value
) -> list[Value]:
    x = read_sparse(b, indices, values, shape)
    b.expect_shared(default)
    lengths = b.new_lengths(x.shape[0], ("filled", b.lengths_of(x.columns[0])))
    # A new item is in the first column, which a batch of only empty rows does not have.
    inner = tuple(b.new_size() if varies(dim) else dim for dim in x.shape[1:])
    filled = new_sparse(b, lengths, values.dtype, inner, covers=True)
    return [*filled[:2], b.given(BOOL, x.shape[:1]), b.positions((x.items,), b.total(lengths))]


@rule("SparseReorder")
def _reorder(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value
) -> list[Value]:
    x = read_sparse(b, indices, values, shape)
    return new_sparse(b, b.lengths_of(x.columns[0]), values.dtype, x.shape[1:])[:2]


@rule("SparseSlice")
def _slice(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value, *window: Value
) -> list[Value]:
    x = read_sparse(b, indices, values, shape)
    starts, lengths = map(sizes, window)
    expect(len(lengths) == len(x.shape) and set(starts) == {0}, "it does not start at 0")
    expect(lengths[0] == x.shape[0], "it takes only some rows")
    if tuple(lengths) == x.shape:
        return [indices, values, shape]
    inner = []
    for dim, length in zip(x.shape[1:], lengths[1:], strict=True):
        expect(dim == length or not varies(length), "it cuts by the longest row")
        if dim == length or is_at_least(dim, length):
            inner.append(length)
        else:
            inner.append(b.new_width() if varies(dim) else b.new_size())
    return new_sparse(b, b.new_lengths(x.shape[0]), values.dtype, tuple(inner))


@rule("SparseConcat")
def _concat(b: PositionTracer, node: Node, *inputs: Value) -> list[Value]:
    parts = _sparse_arguments(b, node, inputs, "indices", "values", "shapes")
    shape = list(parts[0].shape)
    axis = axis_in(node.attr("concat_dim").i, len(shape))
    for part in parts:
        expect(axis and len(part.shape) == len(shape), "it stacks batches")
        expect(not varies(*part.shape[1:]), "it moves items by the longest row")
        b.unify(shape[0], part.shape[0])
    shape[axis] = sum(part.shape[axis] for part in parts)
    return new_sparse(b, b.new_lengths(shape[0]), output_dtype(node, 1), tuple(shape[1:]))


def _sparse_arguments(
    b: PositionTracer, node: Node, inputs: tuple[Value, ...], *names: str
) -> list[Sparse]:
    parts = map(by_argument(node, inputs), names)
    return [read_sparse(b, *three) for three in zip(*parts, strict=True)]


@rule("SparseCross SparseCrossV2 SparseCrossHashed")
def _cross(b: PositionTracer, node: Node, *inputs: Value) -> list[Value]:
    given = by_argument(node, inputs)
    sparse = _sparse_arguments(b, node, inputs, "indices", "values", "shapes")
    dense = given("dense_inputs")
    b.expect_shared(*inputs[3 * len(sparse) + len(dense) :])
    for x in dense:
        b.expect_rows(x)
    shapes = [x.shape for x in sparse] + [x.shape for x in dense]
    expect(shapes and all(len(shape) == 2 for shape in shapes), "its inputs are no matrices")
    rows = shapes[0][0]
    for shape in shapes:
        b.unify(rows, shape[0])
    width = product(shape[1] for shape in shapes)
    if sparse or not is_static([width]) or not is_at_least(rows, 1):
        return new_lists(b, rows, output_dtype(node, 1))
    lengths = b.fill(width, INT64, (rows,))
    return new_sparse(b, lengths, output_dtype(node, 1), (width,), covers=width != 0)


@rule("SparseTensorDenseMatMul")
def _product(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value, weights: Value
) -> Value:
    x = read_sparse(b, indices, values, shape)
    b.expect_shared(weights)
    expect(len(x.shape) == len(weights.shape) == 2, "its inputs are no matrices")
    expect(not node.attr("adjoint_a").b, "it sums over the rows")
    inner, units = weights.shape[::-1] if node.attr("adjoint_b").b else weights.shape
    b.unify(x.shape[1], inner)
    return b.given(values.dtype, (x.shape[0], units))


@rule("SparseReduceSum SparseReduceMax")
def _reduce(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value, along: Value
) -> Value:
    x = read_sparse(b, indices, values, shape)
    axes = {axis_in(axis, len(x.shape)) for axis in sizes(along, 0, 1)}
    expect(axes and 0 not in axes, "it reduces over the rows")
    dims = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    keeps = node.attr("keep_dims").b
    return b.given(values.dtype, tuple(d for i, d in enumerate(dims) if keeps or i not in axes))


@rule("SparseBincount")
def _count(
    b: PositionTracer, node: Node, indices: Value, values: Value, shape: Value, *others: Value
) -> Value:
    x, (bins, weights) = read_sparse(b, indices, values, shape), others
    expect(len(x.shape) == 2, "it counts over all rows")
    b.expect_shared(bins)
    if weights.shape != (0,):
        b.expect_rows(weights, x.items)
    return b.given(weights.dtype, (x.shape[0], size(bins)))


@rule("DenseCountSparseOutput")
def _count_into_sparse(b: PositionTracer, node: Node, x: Value, weights: Value) -> list[Value]:
    b.expect_rows(x)
    bins = node.attr("maxlength").i
    expect(len(x.shape) == 2 and bins > 0, "it counts over all rows, or up to the greatest value")
    if weights.shape != (0,):
        b.expect_rows(weights, *x.shape)
    return new_sparse(b, b.new_lengths(x.shape[0]), weights.dtype, (bins,))
