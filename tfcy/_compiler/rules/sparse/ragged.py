"""Rules for ragged values."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.measure import elements_of
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.sparse.operands import as_matrix, checked_shape, count_in, vector_of
from tfcy._compiler.rules.table import dtype_attr, expect, measured_sizes, rule, verify
from tfcy._compiler.values import INT64, is_half
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least, product


def rows_in(b: Builder, splits: Value) -> Dim:
    """Return the number of rows that row splits describe."""
    verify(len(splits.shape) == 1, "row splits must be a vector, not of shape {}", splits.shape)
    b.require(splits.shape[0], 1, "the row splits are empty")
    return splits.shape[0] - 1


@rule("RaggedTensorToTensor")
def _to_dense(
    b: Builder, node: Node, shape: Value, values: Value, default: Value, *partitions: Value
) -> Value:
    kinds = list(node.attr("row_partition_types").list.s)
    verify(len(kinds) == len(partitions), "each partition must have a type")
    if kinds[0] == b"FIRST_DIM_SIZE":
        rows, kinds, partitions = count_in(b, partitions[0], "nrows"), kinds[1:], partitions[1:]
    else:
        verify(kinds[0] == b"ROW_SPLITS", "Cannot handle {} in first dimension", kinds[0].decode())
        rows = rows_in(b, partitions[0])
    expect(kinds and set(kinds) <= {b"ROW_SPLITS", b"VALUE_ROWIDS"}, "its partitions are unusual")
    verify(all(len(x.shape) == 1 for x in partitions), "a row partition must be a vector")
    verify(values.shape, "values must have rank at least 1")
    inner, depth = values.shape[1:], len(partitions)
    verify(len(default.shape) <= len(inner), "default_value has too many axes")
    for dims in zip(reversed(default.shape), reversed(inner), strict=False):
        b.require_broadcastable(*dims)

    wanted = _wanted_sizes(b, shape, depth + len(values.shape))
    for size, dim in zip(wanted[depth + 1 :], inner, strict=True):
        if not is_at_least(-1, size):
            expect(is_at_least(size, 0), "an inner size depends on the values of the inputs")
            b.unify(size, dim)
    if is_at_least(-1, wanted[0]):
        wanted[0] = rows
    levels = [(x, kind == b"ROW_SPLITS") for x, kind in zip(partitions, kinds, strict=True)]
    return padded(b, values, default, rows, levels, wanted[: depth + 1])


def padded(
    b: Builder,
    values: Value,
    default: Value,
    rows: Dim,
    levels: Sequence[tuple[Value, bool]],
    wanted: Sequence[Dim],
) -> Value:
    """Pad and cut ragged rows to the `wanted` sizes, or to the longest row where those are -1.

    Each level has a partition, and whether that is row splits and not row ids.
    """
    found, inner = map(Found, range(len(wanted))), values.shape[1:]
    outer = [size if is_at_least(size, 0) else next(found) for size in wanted]
    checked_shape(b, [*(size for size in outer if not isinstance(size, Found)), *inner])
    inputs = [as_matrix(b, values), b.broadcast(default, inner), *(x for x, _ in levels)]
    parameters = [rows, *(is_splits for _, is_splits in levels), *wanted]
    return b.invoke("ragged_to_dense", inputs, [(values.dtype, (*outer, *inner))], parameters)[0]


def _wanted_sizes(b: Builder, shape: Value, rank: int) -> list[Dim]:
    """Return the sizes of a partial shape. Those that it leaves open are -1."""
    verify(len(shape.shape) <= 1, "shape must be a vector, but has the shape {}", shape.shape)
    sizes = measured_sizes(b, shape, 0, 1)
    if not shape.shape:
        b.unify(sizes[0], -1)
        return [-1] * rank
    verify(len(sizes) == rank, "shape has {} sizes, but the rank is {}", len(sizes), rank)
    for size in sizes:
        b.require(size, -1, "Dimension {} must be >= {}")
    return sizes


@rule("RaggedTensorToSparse")
def _to_sparse(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    return to_sparse(b, inputs[:-1], inputs[-1])


def to_sparse(b: Builder, splits: Sequence[Value], values: Value) -> list[Value]:
    rows, *_ = (rows_in(b, x) for x in splits)
    verify(values.shape, "values must have rank at least 1")
    count = product(values.shape)
    outputs = [(INT64, (count, len(splits) + len(values.shape))), (INT64, (len(splits),))]
    indices, longest = b.invoke("ragged_coordinates", splits, outputs, values.shape)
    ragged = [b.measure(x, 0) for x in elements_of(b, longest)]
    return [indices, b.reshape(values, (count,)), vector_of(b, [rows, *ragged, *values.shape[1:]])]


@rule("RaggedRange")
def _range(b: Builder, node: Node, *bounds: Value) -> list[Value]:
    verify(all(len(x.shape) <= 1 for x in bounds), "its inputs must be scalars or vectors")
    expect(not is_half(dtype_attr(node, "T")), "it works on half precision")
    rows, *others = [x.shape[0] for x in bounds if x.shape] or [1]
    for other in others:
        rows = b.unify(rows, other)
    inputs = [x if x.shape else b.broadcast(x, (rows,)) for x in bounds]
    outputs: list[Output] = [
        (dtype_attr(node, "Tsplits"), (rows + 1,)),
        (bounds[0].dtype, (Found(),)),
    ]
    return b.invoke("ragged_range", inputs, outputs)


@rule("RaggedGather")
def _gather(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    *splits, values, indices = inputs
    for x in splits:
        rows_in(b, x)
    verify(values.shape, "params.rank must be nonzero")
    depth, dtype, count = len(splits), splits[0].dtype, product(indices.shape)
    expect(
        node.attr("OUTPUT_RAGGED_RANK").i == depth + len(indices.shape) - 1,
        "its ragged ranks do not fit",
    )
    outputs: list[Output] = [
        (dtype, (count + 1,)),
        *((dtype, (Found(level),)) for level in range(depth - 1)),
        (values.dtype, (Found(depth - 1), *values.shape[1:])),
    ]
    results = b.invoke("ragged_gather", [indices, as_matrix(b, values), *splits], outputs)
    if not indices.shape:
        return results[1:]
    uniform = [
        b.map("multiply", b.count_to(product(indices.shape[:axis]) + 1), b.scalar(size, INT64))
        for axis, size in enumerate(indices.shape[1:], 1)
    ]
    return [*(b.cast(x, dtype) for x in uniform), *results]
