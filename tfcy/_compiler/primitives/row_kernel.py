"""`RowKernel`: an operation on each row of a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, flushed, inputs_of, look_up
from tfcy._compiler.primitives.columns import FOLDS, fold
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.steps import Step
from tfcy._compiler.values import INT64, MAX_KNOWN, DType, may_be_zero
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, maximum, product


def _search(is_greatest: bool, x: Array) -> Any:
    """Find an extreme as TensorFlow does: the first of equal elements wins, and NaN never does."""
    if x.dtype.kind == "f":
        limit = np.finfo(x.dtype).max
        x = np.fmax(x, -limit) if is_greatest else np.fmin(x, limit)
    return (np.argmax if is_greatest else np.argmin)(x, 1).astype(np.int64)


def _cumsum(x: Array, is_exclusive: int) -> Array:
    sums = np.zeros((len(x), x.shape[1] + 1), x.dtype)
    np.cumsum(x, 1, x.dtype, sums[:, 1:])
    return sums[:, :-1] if is_exclusive else sums[:, 1:]


def _softmax(x: Array, is_logarithm: int) -> Any:
    shifted = x - x.max(1, keepdims=True)
    grown = np.exp(shifted)
    total = fold("add", grown)[:, None]
    return shifted - np.log(total) if is_logarithm else grown / total


def _top_k(x: Array, k: int) -> Array:
    """Rank NaN above every number, so that it shows. TensorFlow leaves such a row unsorted."""
    return np.lexsort((-x, ~np.isnan(x)))[:, :k].astype(np.int32)


def _bincount(x: Array, bins: int) -> Array:
    counts = np.zeros((len(x), bins), np.int32)
    rows, columns = np.nonzero(x < bins)
    np.add.at(counts, (rows, x[rows, columns]), 1)
    return counts


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: partial(fold, name) for name in FOLDS},
    "argmax": partial(_search, True),
    "argmin": partial(_search, False),
    "cumsum": _cumsum,
    "softmax": _softmax,
    "top_k": _top_k,
    "bincount": _bincount,
}


class RowKernel(Primitive):
    operation: str  # one of `_OPERATIONS`
    numbers: tuple[Dim, ...]  # what that takes after the matrix

    takes_empty = True  # if only the rows are missing

    def sizes(self) -> Sequence[Dim]:
        return self.numbers

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        return self.operation in ("top_k", "bincount")

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {0: 0}

    def reduction(self) -> str:
        return self.operation

    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs if self.operation == "bincount" else ()

    def check(self, call: Call, node: Node) -> None:
        if self.operation == "bincount" and (least := inputs_of(call, node)[0].min()) < 0:
            raise Invalid(f"Input arr must be non-negative, but it has {least}")

    def evaluate(self, call: Call, node: Node) -> Array:
        x, numbers = flushed(inputs_of(call, node)[0]), map(call.size, self.numbers)
        result = _OPERATIONS[self.operation](x, *numbers)
        return flushed(result).reshape(call.shape(node))

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        [x], name, kernels = node.inputs, self.operation, emitter.kernels
        if name not in kernels.kernels:
            name = look_up(kernels.kernels, f"{name}_rows", x)
        operands = [emitter.new(node.output()), emitter.dense_from(1, x)]
        is_sum = name == "add_rows_f32"
        cycles = x.shape[0] * 10 + floordiv(product(x.shape), kernels.lanes if is_sum else 1)
        return emitter.compute(Step(name, operands, 1, cycles, self.numbers, 1, x.shape[1:]))


def rows(b: Building, name: str, x: Value, dtype: DType, width: Dim, *numbers: Dim) -> Value:
    """Apply the row kernel `name` along the last axis. Each row gives `width` elements."""
    *outer, length = x.shape
    b.require(length, 1, "its axis is empty")
    if may_be_zero(width):
        b.assume(width, 1, "its result is empty")
    matrix = b.reshape(x, (product(outer), length))
    result = b.add(RowKernel(name, numbers), [matrix], dtype, (product(outer), width))
    return b.reshape(result, (*outer, width))


def count_to(b: Building, length: Dim) -> Value:
    """Return the int64 vector of 0 to `length - 1`."""
    if isinstance(length, int) and length <= MAX_KNOWN:
        return b.constant(np.arange(length, dtype=INT64))
    if may_be_zero(length):
        return b.slice_axis(count_to(b, maximum(length, 1)), 0, 0, length)
    return b.rows("cumsum", b.fill(1, INT64, (length,)), INT64, length, 1)
