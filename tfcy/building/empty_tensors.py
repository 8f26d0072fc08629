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
from tfcy import raw_ops as raw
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


def is_norm_of_volumes(op: Operation) -> bool:
    return op.type == "FusedBatchNormV3" and len(op.get_attr("data_format")) == 5


def gradients_of_volume_norm(op: Operation, grad: Any) -> list[Any]:
    """Return the gradients of a batch norm's 5-D input, of its scale and of its offset.

    The kernels give an empty volume only four axes, and the optimizer would drop a reshape that
    mends this, since it trusts the declared shapes. So the kernel gets four axes from the start.
    """
    x, scale, _, *statistics = op.inputs
    is_training, dims = op.get_attr("is_training"), ops.shape(x, "int64")
    layout = "NHWC" if op.get_attr("data_format").endswith(b"C") else "NCHW"
    merged = ops.stack([dims[0], dims[1], dims[2] * dims[3], dims[4]])
    images = [ops.reshape(value, merged) for value in (grad, x)]
    must_transpose = layout == "NCHW" and not is_training  # That kernel knows only NHWC.
    if must_transpose:
        images, layout = [ops.transpose(value, [0, 2, 3, 1]) for value in images], "NHWC"
    x_grad, scale_grad, offset_grad, _, _ = raw.FusedBatchNormGradV3(
        *images,
        scale,
        *(op.outputs[3:5] if is_training else statistics),
        op.outputs[5],
        epsilon=op.get_attr("epsilon"),
        data_format=layout,
        is_training=is_training,
    )
    if must_transpose:
        x_grad = ops.transpose(x_grad, [0, 3, 1, 2])
    return [with_shape(ops.reshape(x_grad, dims), x.shape), scale_grad, offset_grad, None, None]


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
