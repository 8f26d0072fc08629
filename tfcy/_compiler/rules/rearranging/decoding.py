"""Rules for decoding labels and making histograms.

Limits: `CTCBeamSearchDecoder` is left to TensorFlow.
"""

from __future__ import annotations

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.rules.rearranging.scattering import scatter
from tfcy._compiler.rules.table import dtype_attr, measured_size, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value

_DOUBLE = np.dtype(np.float64)


@rule("CTCGreedyDecoder")
def _decode(b: Builder, node: Node, scores: Value, lengths: Value) -> list[Value]:
    verify(len(scores.shape) == 3 and len(lengths.shape) == 1, "its inputs have the wrong ranks")
    for dim in scores.shape:
        b.require(dim, 1, "inputs must not be empty")
    _, rows, classes = scores.shape
    blank = node.attr("blank_index").i if node.has_attr("blank_index") else -1
    b.require(classes, max(-blank, blank + 1), "blank_index is not among the {} classes")
    outputs = [(INT64, (Found(), 2)), (INT64, (Found(),)), (INT64, (2,)), (scores.dtype, (rows, 1))]
    parameters = [classes + blank if blank < 0 else blank, node.attr("merge_repeated").b]
    return b.invoke("decode_greedily", [scores, lengths], outputs, parameters)


@rule("HistogramFixedWidth")
def _histogram(b: Builder, node: Node, x: Value, ends: Value, bins: Value) -> Value:
    verify(ends.shape == (2,) and not bins.shape, "it needs two ends and a number of bins")
    count, dtype = measured_size(b, bins), dtype_attr(node, "dtype")
    b.require(count, 1, "nbins should be a positive number, but got {}")
    low, high = (b.reshape(b.slice_axis(ends, 0, i, 1), ()) for i in (0, 1))
    with b.complaining("value_range should be rising, but is {}".format, ends):
        b.map("check", b.map("less", low, high))
    with b.complaining(lambda: "Histogram values must not contain NaN"):
        is_single = b.map("equal", b.scalar(count, INT64), 1)
        b.map("check", b.map("or", b.map("equal", x, x), is_single))
    within = b.map("select", b.map("less", low, x), b.map("minimum", x, high), low)
    within, low, high = (b.cast(y, _DOUBLE) for y in (within, low, high))
    width = b.map("subtract", *(b.map("divide", y, b.scalar(count, _DOUBLE)) for y in (high, low)))
    places = b.map("divide", b.map("subtract", within, low), width)
    places = b.cast(b.map("minimum", places, b.scalar(count - 1, _DOUBLE)), INT64)
    indices = b.reshape(places, (*x.shape, 1))
    return scatter(b, "Add", b.fill(0, dtype, (count,)), indices, b.fill(1, dtype, x.shape))
