"""Keeps empty tensors from the gradient kernels of windows, which mishandle them.

Depending on the op and on oneDNN, such a kernel ends the process, returns the wrong shape, or
leaves its result unset. Emptiness may show only in a call, and a branch would need a slower
executor. So the functions here slice and pad, which copies nothing while no tensor is empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tfcy import ops
from tfcy.building.values import with_shape
from tfcy.graph import Operation

NATIVE_OPS = ("AvgPool3D", "Conv2DBackpropInput", "MaxPoolV2")
"""The ops of windows whose gradients come from TensorFlow's C API."""


def may_be_empty(op: Operation, from_axis: int = 0) -> bool:
    """Tell whether an input or the result may have a size of 0, on this axis or a later one."""
    return any(x.shape is None or not all(x.shape[from_axis:]) for x in (*op.inputs, *op.outputs))


def _have_elements(*tensors: Any) -> Any:
    """Return an int64 that is 0 if any of the tensors is empty, and else 1."""
    return ops.minimum(reduce(ops.minimum, [ops.size(x, "int64") for x in tensors]), 1)


def _filled_up(x: Any, count: Any, like: Any) -> Any:
    """Return the first `count` elements of `x`, and then zeros, in the shape of `like`."""
    kept = ops.reshape(x, [-1])[:count]
    missing = ops.size(like, "int64") - count
    return ops.reshape(ops.pad(kept, missing * [[0, 1]]), ops.shape(like, "int64"))


def zeros_if_empty(op: Operation, grad: Any, results: Sequence[Any]) -> list[Any]:
    """Return the gradients of an op's inputs, as zeros if an input or the incoming one is empty."""
    if not may_be_empty(op):
        return list(results)
    are_set = _have_elements(*op.inputs, grad)
    return [
        None
        if result is None
        else with_shape(_filled_up(result, ops.size(x, "int64") * are_set, x), x.shape)
        for x, result in zip(op.inputs, results, strict=True)
    ]


def without_rows_if_empty(x: Any, grad: Any) -> tuple[Any, Any]:
    """Return an op's input and its result's gradient, both with no rows if either is empty."""
    rows = ops.shape(x, "int64")[0] * _have_elements(x, grad)
    return x[:rows], grad[:rows]


def grown_if_empty(x: Any, grad: Any, window: Sequence[int]) -> Any:
    """Return `x`, with room for one more window on each axis if it or `grad` is empty."""
    return ops.pad(x, (1 - _have_elements(x, grad)) * [[0, size] for size in window])


def fitted(grad: Any, y: Any) -> Any:
    """Return `grad` as the gradient of `y`, which is larger only if its input has grown."""
    return _filled_up(grad, ops.size(grad, "int64"), y)
