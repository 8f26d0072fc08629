"""`RowKernel`: an operation on each row of a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import (
    ANY_KERNELS,
    AxisMap,
    Primitive,
    flushed,
    inputs_of,
    is_computed,
    look_up,
)
from tfcy._compiler.primitives.columns import FOLDS, fold
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.steps import Step
from tfcy._compiler.values import (
    FLOAT,
    INT32,
    INT64,
    MAX_KNOWN,
    DType,
    computing_dtype,
    may_be_zero,
)
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, maximum, product


def _search(is_greatest: bool, x: Array) -> Any:
    """Find an extreme as TensorFlow does: the first of equal elements wins, and NaN never does."""
    if x.dtype.kind == "f":
        limit = np.finfo(x.dtype).max
        x = np.fmax(x, -limit) if is_greatest else np.fmin(x, limit)
    return (np.argmax if is_greatest else np.argmin)(x, 1).astype(np.int64)


def _accumulate(operation: np.ufunc, x: Array, is_exclusive: int) -> Array:
    totals = np.full((len(x), x.shape[1] + 1), operation.identity, x.dtype)
    operation.accumulate(x, 1, x.dtype, totals[:, 1:])
    return totals[:, :-1] if is_exclusive else totals[:, 1:]


def _softmax(x: Array, is_logarithm: int) -> Any:
    shifted = x - x.max(1, keepdims=True)
    grown = np.exp(shifted)
    total = fold("add", grown)[:, None]
    return shifted - np.log(total) if is_logarithm else grown / total


def _top_k(x: Array, k: int) -> Array:
    """Rank NaN above every number, so that it shows. TensorFlow leaves such a row unsorted."""
    descending = -x if x.dtype.kind == "f" else ~x
    return np.lexsort((descending, ~np.isnan(x)))[:, :k].astype(np.int32)


def _bincount(x: Array, bins: int) -> Array:
    counts = np.zeros((len(x), bins), np.int32)
    rows, columns = np.nonzero(x < bins)
    np.add.at(counts, (rows, x[rows, columns]), 1)
    return counts


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: partial(fold, name) for name in FOLDS},
    "argmax": partial(_search, True),
    "argmin": partial(_search, False),
    "cumsum": partial(_accumulate, np.add),
    "cumprod": partial(_accumulate, np.multiply),
    "cumlogsumexp": partial(_accumulate, np.logaddexp),
    "softmax": _softmax,
    "top_k": _top_k,
    "bincount": _bincount,
}
# On these dtypes, the kernel has just the name of the operation.
_PLAINLY_NAMED = {"softmax": (FLOAT,), "top_k": (FLOAT,), "bincount": (INT32, INT64)}


def _kernel_for(name: str, x: Value) -> str:
    if x.dtype in _PLAINLY_NAMED.get(name, ()):
        return name
    return look_up(ANY_KERNELS.kernels, f"{name}_rows", x)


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
        [x], kernels = node.inputs, emitter.kernels
        name = _kernel_for(self.operation, x)
        operands = [emitter.new(node.output()), emitter.dense_from(1, x)]
        is_sum = name == "add_rows_f32"
        cycles = x.shape[0] * 10 + floordiv(product(x.shape), kernels.lanes if is_sum else 1)
        return emitter.compute(Step(name, operands, 1, cycles, self.numbers, 1, x.shape[1:]))


def rows(b: Building, name: str, x: Value, dtype: DType, width: Dim, *numbers: Dim) -> Value:
    """Apply the row kernel `name` along the last axis. Each row gives `width` elements."""
    if (wide := computing_dtype(x.dtype)) != x.dtype:
        result = b.rows(name, b.cast(x, wide), computing_dtype(dtype), width, *numbers)
        return b.cast(result, dtype)
    if is_computed(b, x):
        _kernel_for(name, x)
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
