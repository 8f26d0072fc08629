"""Rules for masks, distinct values and partitions, whose sizes depend on values."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.rules.table import axis_in, dtype_attr, expect, rule, sizes, verify
from tfcy._compiler.values import BOOL, COMPLEX, INT32, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product


@rule("Where")
def _where(b: Builder, node: Node, x: Value) -> Value:
    verify(x.shape, "WhereOp : Unhandled input dimensions: 0")
    return b.invoke("where", [b.cast(x, BOOL)], [(INT64, (Found(), len(x.shape)))], can_fail=False)[
        0
    ]


@rule("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2")
def _unique(b: Builder, node: Node, x: Value, *along: Value) -> list[Value]:
    axes = sizes(along[0]) if along else []
    verify(len(axes) <= 1, "it takes one axis or none")
    verify(axes or len(x.shape) == 1, "unique expects a 1D vector")
    expect(x.dtype != COMPLEX, "it works on complex numbers")
    axis = axis_in(axes[0], len(x.shape)) if axes else 0
    count, dtype = x.shape[axis], dtype_attr(node, "out_idx")
    others = [i for i in range(len(x.shape)) if i != axis]
    rows = b.reshape(b.transpose(x, [axis, *others]), (count, product(x.shape[i] for i in others)))
    outputs = [(INT64, (Found(),)), (dtype, (count,)), (dtype, (Found(),))]
    firsts, numbers, counts = b.invoke("unique", [rows], outputs, can_fail=False)
    return [x if count == 0 else b.gather(x, firsts, axis), numbers, counts]


@rule("ListDiff")
def _difference(b: Builder, node: Node, x: Value, y: Value) -> list[Value]:
    verify(len(x.shape) == len(y.shape) == 1, "x and y should be 1D vectors")
    expect(x.dtype != COMPLEX, "it works on complex numbers")
    both = b.concat([y, x], 0)
    outputs = [(INT64, (Found(),)), (INT64, both.shape), (INT64, (Found(),))]
    firsts, numbers, _ = b.invoke("unique", [b.reshape(both, (*both.shape, 1))], outputs)
    if x.shape == (0,):
        return [x, b.fill(0, dtype_attr(node, "out_idx"), (0,))]
    first_seen = b.gather(firsts, b.slice_axis(numbers, 0, y.shape[0], x.shape[0]), 0)
    places = _where(b, node, b.map("less_equal", b.scalar(y.shape[0], INT64), first_seen))
    places = b.reshape(places, places.shape[:1])
    return [b.gather(x, places, 0), b.cast(places, dtype_attr(node, "out_idx"))]


@rule("DynamicPartition")
def _partition(b: Builder, node: Node, x: Value, partitions: Value) -> list[Value]:
    rank, count = len(partitions.shape), node.attr("num_partitions").i
    verify(rank <= len(x.shape), "data.shape must start with partitions.shape")
    rows = product(map(b.unify, partitions.shape, x.shape))
    outputs = [(x.dtype, (Found(i), *x.shape[rank:])) for i in range(count)]
    inputs = [b.reshape(x, (rows, product(x.shape[rank:]))), b.reshape(partitions, (rows,))]
    return b.invoke("partition", inputs, outputs)


@rule("DynamicStitch ParallelDynamicStitch")
def _stitch(b: Builder, node: Node, *inputs: Value) -> Value:
    return stitch(b, inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :])


def stitch(b: Builder, indices: Sequence[Value], parts: Sequence[Value]) -> Value:
    """Put each item of `parts` where its index says. A later one wins."""
    inner = parts[0].shape[len(indices[0].shape) :]
    for chosen, part in zip(indices, parts, strict=True):
        wanted = (*chosen.shape, *inner)
        verify(len(part.shape) == len(wanted), "data.shape must start with indices.shape")
        for dims in zip(part.shape, wanted, strict=True):
            b.unify(*dims)
    expect(all(x.dtype == INT32 for x in indices), "its indices are not int32")
    outputs = [(parts[0].dtype, (Found(), *inner))]
    return b.invoke("stitch", [*indices, *parts], outputs, [product(inner)])[0]
