"""Rules for counting indices."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.arithmetic import same_shape
from tfcy._compiler.rules.sparse.operands import checked_shape, count_in
from tfcy._compiler.rules.table import dtype_attr, expect, rule, size, special_rule, verify
from tfcy._compiler.values import INT32, may_be_zero
from tfcy._ir.node import Node, Value


@rule("DenseBincount")
def _count(b: Builder, node: Node, x: Value, bins: Value, weights: Value) -> Value:
    """Count the indices in each row, as Keras does to encode categories."""
    expect(weights.shape == (0,), "it has weights")
    verify(len(x.shape) <= 2, "its rank is above 2")
    if b.for_kernels:
        expect(x.shape, "its input is a scalar")
        b.assume(size(bins), 1, "it has no bins")
        b.assume(2**24, x.shape[-1], "it counts further than floats can")
    b.require(size(bins), 0, "size ({}) must be non-negative")
    x = b.reshape(x, x.shape or (1,))
    if 0 in x.shape:
        counts = b.fill(0, INT32, (*x.shape[:-1], size(bins)))
    else:
        most = 1 if size(bins) == 0 else size(bins)  # the indices are checked even without bins
        counts = b.rows("bincount", x, INT32, most, most)
        counts = b.slice_axis(counts, len(x.shape) - 1, 0, size(bins))
    if node.attr("binary_output").b:
        counts = b.map("minimum", counts, 1)
    return b.cast(counts, dtype_attr(node, "T"))


def _is_irregular(node: Node, inputs: Sequence[Value]) -> bool:
    x, bins, weights = inputs
    return weights.shape != (0,) or bins.known is None or any(map(may_be_zero, x.shape[-1:]))


@special_rule("DenseBincount", when=_is_irregular)
def _weigh(b: Builder, node: Node, x: Value, bins: Value, weights: Value) -> Value:
    verify(len(x.shape) <= 2, "its rank is above 2")
    expect(x.shape, "its input is a scalar")
    if 0 not in weights.shape:
        same_shape(b, x, weights)
    shape = checked_shape(b, (*x.shape[:-1], count_in(b, bins, "size")))
    inputs = [x, weights]
    if len(x.shape) == 2:
        inputs.append(b.broadcast(b.reshape(b.count_to(x.shape[0]), (x.shape[0], 1)), x.shape))
    parameters = [node.attr("binary_output").b, False]
    return b.invoke("count_bins", inputs, [(weights.dtype, shape)], parameters)[0]
