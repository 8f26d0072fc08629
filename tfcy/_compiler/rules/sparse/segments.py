"""Rules for segment reductions, which sum embeddings and reduce ragged rows.

Limits: A maximum or a minimum is NaN if its segment holds one. TensorFlow's may drop the NaN,
depending on where it is.
"""

from __future__ import annotations

import re

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.rules.sparse.operands import as_matrix, checked_shape, count_in, widened
from tfcy._compiler.rules.table import dtype_attr, expect, rule, verify
from tfcy._compiler.values import DType
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim

_FOLDS = ("Sum", "Prod", "Max", "Min", "Mean", "SqrtN")  # as routines/sparse/segments.c has them


def fold_of(node: Node) -> str:
    """Return the reduction that an op's type names."""
    return str(re.findall("|".join(_FOLDS), node.op)[0])


def reduce_segments(
    b: Builder,
    fold: str,
    data: Value,
    ids: Value,
    count: Dim | Found,
    *chosen: Value,
    is_sorted: bool = False,
    start: float | None = None,
) -> Value:
    """Fold the items of `data`, or those `chosen`, into the `count` segments that `ids` name.

    Without a number to `start` from, an empty segment is 1 for a product and else 0.
    """
    wide, inner = widened(b, data), data.shape[len(ids.shape) :]
    expect(fold != "Mean" or wide is data, "it averages small integers")
    if not isinstance(count, Found):
        checked_shape(b, [count, *inner])
    empty = b.scalar(int(fold == "Prod") if start is None else start, wide.dtype)
    inputs = [as_matrix(b, wide, len(ids.shape)), ids, empty, *chosen]
    parameters = [_FOLDS.index(fold), is_sorted, start is not None]
    [result] = b.invoke("reduce_segments", inputs, [(wide.dtype, (count, *inner))], parameters)
    return b.cast(result, data.dtype)


def _check_vectors(data: Value, *vectors: Value) -> None:
    verify(data.shape, "Shape must be at least rank 1")
    verify(all(len(x.shape) == 1 for x in vectors), "indices and segment_ids should be vectors")


@rule("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean")
def _sorted(b: Builder, node: Node, data: Value, ids: Value) -> Value:
    _check_vectors(data, ids)
    b.unify(data.shape[0], ids.shape[0])
    return reduce_segments(b, fold_of(node), data, ids, Found(), is_sorted=True)


@rule("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
@rule("SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2")
def _unsorted(b: Builder, node: Node, data: Value, ids: Value, segments: Value) -> Value:
    verify(len(ids.shape) <= len(data.shape), "data.shape must start with segment_ids.shape")
    for dims in zip(ids.shape, data.shape, strict=False):
        b.unify(*dims)
    count, fold = count_in(b, segments, "num_segments"), fold_of(node)
    expect(data.dtype.kind in "iuf", "it works on complex numbers")
    return reduce_segments(b, fold, data, ids, count, start=_neutral(fold, dtype_attr(node, "T")))


def _neutral(fold: str, dtype: DType) -> float:
    """Return what an unsorted fold starts from, which is never infinite."""
    if dtype.kind in "iu":
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:  # NumPy has no limits for bfloat16, whose greatest number also comes just before infinity
        greatest = (np.array([np.inf], dtype).view(f"u{dtype.itemsize}") - 1).view(dtype).item()
        least = -greatest
    return {"Sum": 0, "Prod": 1, "Max": least, "Min": greatest}[fold]


@rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments")
@rule("SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments")
def _sparse(
    b: Builder, node: Node, data: Value, indices: Value, ids: Value, *segments: Value
) -> Value:
    _check_vectors(data, indices, ids)
    b.unify(indices.shape[0], ids.shape[0])
    count = count_in(b, segments[0], "num_segments") if segments else Found()
    return reduce_segments(b, fold_of(node), data, ids, count, indices, is_sorted=True)
