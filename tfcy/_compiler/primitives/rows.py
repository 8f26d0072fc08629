"""`Rows`: an operation on each row of a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._compiler.primitives.columns import FOLDS, fold
from tfcy._compiler.refusals import Invalid
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value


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


class Rows(Primitive):
    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs if node.params[0] == "bincount" else ()

    def check(self, call: Call, node: Node) -> None:
        if node.params[0] == "bincount" and (least := inputs_of(call, node)[0].min()) < 0:
            raise Invalid(f"Input arr must be non-negative, but it has {least}")

    def evaluate(self, call: Call, node: Node) -> Array:
        name, numbers = node.params
        result = _OPERATIONS[name](flushed(inputs_of(call, node)[0]), *map(call.size, numbers))
        return flushed(result).reshape(call.shape(node))
