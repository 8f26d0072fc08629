"""The gradients that TensorFlow's C API lacks or gets wrong, and the registry that holds them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from tfcy import dtypes, ops
from tfcy import raw_ops as raw
from tfcy.building import empty_tensors
from tfcy.building.indexing import MASKS
from tfcy.building.values import is_kind, require_floats
from tfcy.errors import InvalidArgumentError, UnimplementedError
from tfcy.graph import Operation
from tfcy.ops import linalg

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
BY_OP_TYPE: dict[str, Callable[..., Any]] = {}


class RegisterGradient:
    """A decorator that gives a type of op its gradient, for `tfcy.gradients`.

    It decorates a function `rule(op, *grads)`. That gets the `Operation` and the gradient of each
    of its outputs, and returns a gradient, or None, for each input. The rule replaces any earlier
    one, for the life of the process.

    Parameters
    ----------
    op_type : str
        The registered name of the op, such as 'Digamma'.

    Raises
    ------
    InvalidArgumentError
        If `op_type` is not a string.

    Examples
    --------
    >>> register = tfcy.RegisterGradient("Digamma")
    >>> @register  # doctest: +SKIP
    ... def digamma_gradient(op, grad):
    ...     return grad * tfcy.raw_ops.Polygamma(1, op.inputs[0])
    >>> slope = tfcy.function(lambda x: tfcy.gradients(tfcy.raw_ops.Digamma(x), x)[0])
    >>> round(float(slope(np.float32(1))), 3)  # doctest: +SKIP
    1.645
    """

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise InvalidArgumentError(f"expected an op's type, got {type(op_type).__name__}")
        self._op_type = op_type

    def __call__(self, rule: _Rule) -> _Rule:
        """Register a rule.

        Parameters
        ----------
        rule : callable
            The function `rule(op, *grads)`.

        Returns
        -------
        callable
            The same function, so that decorators for several ops can be stacked.
        """
        BY_OP_TYPE[self._op_type] = rule
        return rule


def _attrs(op: Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in names}


def _unbroadcast(grad: Any, like: Any) -> Any:
    """Sum a gradient over the dimensions along which `like` was repeated."""
    axes = raw.BroadcastGradientArgs(ops.shape(like), ops.shape(grad)).r0
    return ops.reshape(ops.reduce_sum(grad, axes), ops.shape(like))


@RegisterGradient("StopGradient")
@RegisterGradient("ZerosLike")
@RegisterGradient("OnesLike")
@RegisterGradient("Floor")
@RegisterGradient("Ceil")
@RegisterGradient("Round")
@RegisterGradient("Rint")
@RegisterGradient("FloorDiv")
def _no_gradient(op: Operation, grad: Any) -> Any:
    return [None] * len(op.inputs)


@RegisterGradient("PreventGradient")
def _prevented(op: Operation, grad: Any) -> Any:
    message = op.get_attr("message").decode(errors="replace")
    raise InvalidArgumentError(f"a gradient through {op.name!r} is prevented: {message}")


@RegisterGradient("ReadVariableOp")
@RegisterGradient("EnsureShape")
@RegisterGradient("IdentityN")
@RegisterGradient("Identity")
@RegisterGradient("PlaceholderWithDefault")
def _unchanged(op: Operation, *grads: Any) -> Any:
    return grads


@RegisterGradient("Range")
def _range(op: Operation, grad: Any) -> Any:
    steps = ops.range(ops.size(grad), dtype=grad.dtype)
    return ops.reduce_sum(grad), None, ops.reduce_sum(grad * steps)


@RegisterGradient("PadV2")
def _pad(op: Operation, grad: Any) -> Any:
    inner, paddings, _ = op.inputs
    kept = ops.slice(grad, paddings[:, 0], ops.shape(inner, paddings.dtype))
    return kept, None, ops.reduce_sum(grad) - ops.reduce_sum(kept)


@RegisterGradient("DynamicStitch")
def _stitch(op: Operation, grad: Any) -> Any:
    """Give each row its gradient, or zeros if a later row with the same index overwrote it."""
    indices = op.inputs[: len(op.inputs) // 2]
    # Stitching the rows' serial numbers shows which row ends up at each index.
    serials = []
    count: Any = 0
    for index in indices:
        serials.append(ops.reshape(count + ops.range(ops.size(index)), ops.shape(index)))
        count += ops.size(index)
    kept_serials = raw.DynamicStitch(indices, serials)
    zero_row = ops.shape(grad)[0]
    padded = ops.concat([grad, ops.zeros_like(grad[:1])], 0)
    data_grads = []
    for index, serial in zip(indices, serials, strict=True):
        is_kept = ops.equal(ops.gather(kept_serials, index), serial)
        data_grads.append(ops.gather(padded, ops.where(is_kept, index, zero_row)))
    return [None] * len(indices) + data_grads


def _pool_attrs(op: Operation) -> dict[str, Any]:
    return _attrs(op, *(attr.name for attr in op.op_def.attr if attr.type != "type"))


@RegisterGradient("MaxPool")
@RegisterGradient("MaxPool3D")
def _max_pool(op: Operation, grad: Any) -> Any:
    """oneDNN's kernel aborts on an empty tensor.

    It is fast only if it gets the places of the maxima from the op that found them. So where a
    tensor may be empty, that op runs again on one that never is.
    """
    attrs, x = _pool_attrs(op), op.inputs[0]
    pool, backward = getattr(raw, op.type), getattr(raw, f"{op.type}Grad")
    if not empty_tensors.may_be_empty(op):
        return backward(x, op.outputs[0], grad, **attrs)
    if not empty_tensors.may_be_empty(op, from_axis=1):  # the usual case, which needs fewer ops
        rows = ops.shape(x)[0]
        widths = ops.maximum(1 - rows, 0) * ([[0, 1]] + [[0, 0]] * (len(attrs["ksize"]) - 1))
        grown = ops.pad(x, widths)
        return backward(grown, pool(grown, **attrs), ops.pad(grad, widths), **attrs)[:rows]
    grown = empty_tensors.grown_if_empty(x, grad, attrs["ksize"])
    y = pool(grown, **attrs)
    result = backward(grown, y, empty_tensors.fitted(grad, y), **attrs)
    return empty_tensors.zeros_if_empty(op, grad, [result])


@RegisterGradient("AvgPool")
def _average_pool(op: Operation, grad: Any) -> Any:
    x, attrs = op.inputs[0], _pool_attrs(op)
    if not empty_tensors.may_be_empty(op, from_axis=1):
        return raw.AvgPoolGrad(ops.shape(x), grad, **attrs)
    x, given = empty_tensors.without_rows_if_empty(x, grad)
    return empty_tensors.zeros_if_empty(op, grad, [raw.AvgPoolGrad(ops.shape(x), given, **attrs)])


@RegisterGradient("Erfc")
def _erfc(op: Operation, grad: Any) -> Any:
    return grad * (-2 / math.sqrt(math.pi)) * ops.exp(-ops.square(op.inputs[0]))


@RegisterGradient("Atan2")
def _atan2(op: Operation, grad: Any) -> Any:
    y, x = op.inputs
    scaled = grad / (x * x + y * y)
    return _unbroadcast(x * scaled, y), _unbroadcast(-y * scaled, x)


@RegisterGradient("FloorMod")
def _floormod(op: Operation, grad: Any) -> Any:
    x, y = op.inputs
    return _unbroadcast(grad, x), _unbroadcast(-grad * (x // y), y)


@RegisterGradient("MulNoNan")
def _mul_no_nan(op: Operation, grad: Any) -> Any:
    x, y = op.inputs
    require_floats(x, "the gradient of MulNoNan")
    return _unbroadcast(raw.MulNoNan(grad, y), x), _unbroadcast(raw.MulNoNan(x, grad), y)


@RegisterGradient("LogSoftmax")
def _log_softmax(op: Operation, grad: Any) -> Any:
    return grad - ops.exp(op.outputs[0]) * ops.reduce_sum(grad, -1, True)


@RegisterGradient("Softmax")
def _softmax(op: Operation, grad: Any) -> Any:
    return (grad - ops.reduce_sum(grad * op.outputs[0], -1, True)) * op.outputs[0]


@RegisterGradient("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(op: Operation, grad: Any, derivative_grad: Any) -> Any:
    """The op's second output is the first derivative, so its own gradient gives the second."""
    result = ops.expand_dims(grad, -1) * op.outputs[1]
    if derivative_grad.op.type != "ZerosLike":
        probabilities = raw.Softmax(op.inputs[0])
        result += (
            derivative_grad - ops.reduce_sum(derivative_grad * probabilities, -1, True)
        ) * probabilities
    return result, None


@RegisterGradient("Conv2D")
@RegisterGradient("DepthwiseConv2dNative")
def _convolution(op: Operation, grad: Any) -> Any:
    images = op.inputs[0]
    kernel: Any = op.inputs[1]
    attrs = _attrs(op, "strides", "padding", "explicit_paddings", "data_format")
    down, across = (op.get_attr("dilations")[attrs["data_format"].index(axis)] for axis in b"HW")
    is_dilated = (down, across) != (1, 1)
    if is_dilated:  # the CPU's kernels cannot dilate, so they get a filter with zeros in between
        gaps = [[0, 0], [0, down - 1], [0, 0], [0, across - 1], [0, 0], [0, 0]]
        dims = ops.shape(kernel) * [down, across, 1, 1]
        kernel = ops.reshape(ops.pad(kernel[:, None, :, None], gaps), dims)
        kernel = kernel[: dims[0] - down + 1, : dims[1] - across + 1]
    given = grad
    has_sizes = not empty_tensors.may_be_empty(op, from_axis=1) and all(op.inputs[1].shape or ())
    if not has_sizes:  # the kernels crash on empty images, unless the batch is empty too
        images, given = empty_tensors.without_rows_if_empty(images, grad)
    images_grad = getattr(raw, f"{op.type}BackpropInput")(ops.shape(images), kernel, given, **attrs)
    kernel_grad = getattr(raw, f"{op.type}BackpropFilter")(
        images, ops.shape(kernel), given, **attrs
    )
    kernel_grad = kernel_grad[::down, ::across] if is_dilated else kernel_grad
    if not has_sizes:
        return empty_tensors.zeros_if_empty(op, grad, [images_grad, kernel_grad])
    if op.type != "Conv2D" and empty_tensors.may_be_empty(op):  # an empty batch leaves it unset
        kernel_grad = ops.where(ops.size(grad, "int64") > 0, kernel_grad, 0)
    return images_grad, kernel_grad


@RegisterGradient("LRN")
def _local_response(op: Operation, grad: Any) -> Any:
    attrs = _attrs(op, "depth_radius", "bias", "alpha", "beta")
    return raw.LRNGrad(grad, op.inputs[0], op.outputs[0], **attrs)


@RegisterGradient("Transpose")
def _transpose(op: Operation, grad: Any) -> Any:
    order = op.inputs[1]
    return ops.transpose(grad, raw.InvertPermutation(order % ops.size(order, order.dtype))), None


def _scatter_back(grad: Any, params: Any, indices: Any, axis: Any, batch_dims: Any) -> Any:
    """Add each element of a gather's gradient to the place that it came from."""
    dims = ops.shape(params, "int64")
    if batch_dims < 0:
        batch_dims = ops.rank(indices) + batch_dims
    axis = ops.cast(axis, "int64") % ops.size(dims, "int64")
    batch = ops.reduce_prod(dims[:batch_dims])
    outer = ops.reduce_prod(dims[batch_dims:axis])
    inner = ops.reduce_prod(dims[axis + 1 :])
    picks = ops.reduce_prod(ops.shape(indices, "int64")[batch_dims:])
    starts = ops.reshape(ops.range(batch * outer) * dims[axis], [batch, outer, 1])
    rows = starts + ops.reshape(ops.cast(indices, "int64"), [batch, 1, picks])
    parts = ops.reshape(grad, [batch, outer, picks, inner])
    return ops.reshape(raw.UnsortedSegmentSum(parts, rows, batch * outer * dims[axis]), dims)


@RegisterGradient("GatherV2")
def _gather(op: Operation, grad: Any) -> Any:
    params, indices, axis = op.inputs
    return _scatter_back(grad, params, indices, axis, op.get_attr("batch_dims")), None, None


@RegisterGradient("TopKV2")
def _top_k(op: Operation, grad: Any, _: Any) -> Any:
    return _scatter_back(grad, op.inputs[0], op.outputs[1], -1, -1), None


def _require_real(op: Operation) -> None:
    if not is_kind(op.inputs[0], "f"):
        raise UnimplementedError(
            f"{op.type!r} has no gradient for {dtypes._name(op.inputs[0].dtype)}"
        )


def _transposed_if_adjoint(op: Operation, matrix: Any) -> Any:
    return linalg.matrix_transpose(matrix) if op.get_attr("adjoint") else matrix


@RegisterGradient("MatrixInverse")
def _inverse(op: Operation, grad: Any) -> Any:
    _require_real(op)
    inverse = op.outputs[0]
    return _transposed_if_adjoint(
        op, -ops.matmul(inverse, ops.matmul(grad, inverse, False, True), True)
    )


@RegisterGradient("MatrixSolve")
def _solve(op: Operation, grad: Any) -> Any:
    _require_real(op)
    rhs_grad = linalg.solve(op.inputs[0], grad, not op.get_attr("adjoint"))
    return _transposed_if_adjoint(op, -ops.matmul(rhs_grad, op.outputs[0], False, True)), rhs_grad


@RegisterGradient("MatrixDeterminant")
def _determinant(op: Operation, grad: Any) -> Any:
    _require_real(op)
    return (grad * op.outputs[0])[..., None, None] * linalg.inv(op.inputs[0], True)


@RegisterGradient("MatrixDiagPart")
def _diagonal(op: Operation, grad: Any) -> Any:
    return raw.MatrixSetDiag(ops.zeros_like(op.inputs[0]), grad)


@RegisterGradient("StridedSlice")
def _slice(op: Operation, grad: Any) -> Any:
    whole, *bounds = op.inputs
    shape = ops.shape(whole, bounds[0].dtype)
    return raw.StridedSliceGrad(shape, *bounds, grad, **_attrs(op, *MASKS)), None, None, None


@RegisterGradient("StridedSliceGrad")
def _slice_gradient(op: Operation, grad: Any) -> Any:
    return None, None, None, None, raw.StridedSlice(grad, *op.inputs[1:4], **_attrs(op, *MASKS))


@RegisterGradient("ReluGrad")
def _relu_gradient(op: Operation, grad: Any) -> Any:
    return raw.ReluGrad(grad, op.inputs[1]), None


@RegisterGradient("TanhGrad")
def _tanh_gradient(op: Operation, grad: Any) -> Any:
    y, incoming = op.inputs
    return -2 * grad * incoming * y, raw.TanhGrad(y, grad)


@RegisterGradient("SigmoidGrad")
def _sigmoid_gradient(op: Operation, grad: Any) -> Any:
    y, incoming = op.inputs
    return grad * incoming * (1 - 2 * y), raw.SigmoidGrad(y, grad)
