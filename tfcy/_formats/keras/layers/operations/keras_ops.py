"""The operations of Keras 3, which are layers of the type "ops." and their class's name.

A function takes the arguments of the operation's call and those of its config together, since
versions divide them differently.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import activations
from tfcy._formats.keras.layers.operations import (
    arithmetic,
    images,
    keras_image_ops,
    moving,
    operands,
)
from tfcy._formats.keras.layers.operations.operands import (
    BOOL,
    FLOAT32,
    cast,
    floats,
    promoted,
    require,
    tensor,
    wholes,
)
from tfcy._formats.keras.ops import INT32, apply, divide, multiply, subtract

Function = Callable[..., Any]
_EPSILON = 1e-7


def _of_floats(function: Function) -> Function:
    return lambda x, *arguments, **keywords: function(floats(x), *arguments, **keywords)


def _binary(op: str, to_float: bool = False) -> Function:
    return lambda x1, x2: arithmetic.binary(op, *promoted(x1, x2, to_float=to_float))


def _logical(op: str) -> Function:
    return lambda *values: apply(op, *(cast(x, BOOL) for x in values))


def _summable(x: Tensor, dtype: Any = None) -> Tensor:
    narrow = {"b": INT32, "i": INT32, "u": np.uint32} if x.dtype.itemsize < 4 else {}
    return cast(x, dtype or narrow.get(x.dtype.kind, x.dtype))


def _total(op: str, x: Tensor, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Any:
    return arithmetic.reduce(op, _summable(x, dtype), axis, keepdims)


def _extreme(
    op: str, x: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None
) -> Tensor:
    result = arithmetic.reduce(op, x, axis, keepdims)
    return result if initial is None else apply(f"{op}imum", result, initial)


def _position(op: str, x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    result = arithmetic.position(op, x, axis, INT32)
    return moving.expand_dims(result, operands.axes_of(x, axis)) if keepdims else result


def _running(op: str, x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    x = cast(x, dtype or x.dtype)
    return arithmetic.accumulate(op, cast(x, INT32) if x.dtype == BOOL else x, axis)


def _average(x: Tensor, weights: None = None, axis: Any = None) -> Tensor:
    require(weights is None, "an average with weights")
    return arithmetic.reduce("Mean", floats(x), axis)


def _product(function: Function, *values: Any) -> Tensor:
    """Multiply in floats, as Keras does."""
    factors = promoted(*values)
    dtype = INT32 if factors[0].dtype == np.int8 else factors[0].dtype
    return cast(function(*(x if is_float(dtype) else cast(x, FLOAT32) for x in factors)), dtype)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.rank or not b.rank:
        return multiply(a, b)
    return arithmetic.tensordot(a, b, [-1, -min(b.rank, 2)])


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    if not decimals:
        return apply("Round", x) if is_float(x.dtype) else x
    require(is_float(x.dtype) and abs(decimals) < 38, "rounding so")
    return divide(apply("Round", multiply(x, 10.0**decimals)), 10.0**decimals)


def _nan_to_num(x: Tensor, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Tensor:
    limits = np.finfo(x.dtype)
    y = ops.where(apply("IsNan", x), nan, x)
    y = ops.where(apply("Equal", x, math.inf), limits.max if posinf is None else posinf, y)
    return ops.where(apply("Equal", x, -math.inf), limits.min if neginf is None else neginf, y)


def _pad(x: Tensor, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Any:
    pairs = [wholes(pad_width)] if np.ndim(pad_width) < 2 else pad_width
    pairs = [(wholes(pair) * 2)[:2] for pair in pairs]
    return moving.pad(x, pairs * x.rank if len(pairs) == 1 else pairs, mode, constant_values)


def _diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    require(0 <= n <= 64, f"differences of order {n}")
    before = [slice(None)] * ops.axis_of(a, axis)
    for _ in range(n):
        later, earlier = (ops.sliced(a, *before, part) for part in (slice(1, None), slice(-1)))
        a = apply("NotEqual" if a.dtype == BOOL else "Sub", later, earlier)
    return a


def _one_hot(
    x: Tensor, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    require(not sparse, "a sparse result")
    return moving.one_hot(x, num_classes, axis, dtype or FLOAT32)


def _multi_hot(inputs: Tensor, **options: Any) -> Tensor:
    return arithmetic.reduce("Max", _one_hot(inputs, **options), int(inputs.rank > 1))


def _convert(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    require(not sparse and not ragged, "a sparse or ragged result")
    return cast(x, dtype) if dtype else tensor(x)


def _normalize(x: Tensor, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    least = _EPSILON if epsilon is None else epsilon
    if order == 2:
        return arithmetic.l2_normalize(x, axis, least * least)
    return divide(x, apply("Maximum", arithmetic.norm(x, order, axis, True), least))


def _rms_norm(x: Tensor, scale: Any = None, axis: Any = -1, epsilon: float | None = None) -> Tensor:
    square = arithmetic.reduce("Mean", apply("Square", x), axis, keepdims=True)
    y = multiply(x, apply("Rsqrt", ops.add(square, _EPSILON if epsilon is None else epsilon)))
    return y if scale is None else multiply(y, cast(scale, x.dtype))


def _same_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_UNARY_OF_FLOATS = {
    **_same_names("Ceil Cos Cosh Erf Erfc Erfinv Exp Expm1 Floor Lgamma Log Log1p Reciprocal"),
    **_same_names("Rsqrt Sin Sinh Sqrt Tan Tanh"),
    **{f"Arc{name}": f"A{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{"Fabs": "Abs", "Isfinite": "IsFinite", "Isinf": "IsInf", "Isnan": "IsNan"},
}
_UNARY = {
    **_same_names("Abs Sign Square StopGradient"),
    **{"Absolute": "Abs", "Negative": "Neg", "Copy": "Identity"},
    **dict.fromkeys(("BitwiseInvert", "BitwiseNot"), "Invert"),
}
_BINARY = {
    **_same_names("Equal NotEqual Greater GreaterEqual Less LessEqual Maximum Minimum"),
    **_same_names("BitwiseAnd BitwiseOr BitwiseXor"),
    **{"Add": "AddV2", "Subtract": "Sub", "Multiply": "Mul", "Power": "Pow", "Mod": "FloorMod"},
}
_BINARY_OF_FLOATS = {
    **{"Divide": "RealDiv", "TrueDivide": "RealDiv", "DivideNoNan": "DivNoNan"},
    "Arctan2": "Atan2",
}
_ACTIVATIONS = {
    name.title().replace("_", ""): activations.FUNCTIONS[name]
    for name in (
        *("celu", "elu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_tanh", "mish"),
        *("leaky_relu", "log_sigmoid", "relu", "relu6", "selu", "sigmoid", "silu", "softplus"),
        *("soft_shrink", "softsign", "sparse_plus", "sparse_sigmoid", "sparsemax", "squareplus"),
        "tanh_shrink",
    )
}
_OF_FLOATS: dict[str, Function] = {
    **{name: partial(apply, op) for name, op in _UNARY_OF_FLOATS.items()},
    **_ACTIVATIONS,
    "ReLU": activations.relu,
    "Gelu": partial(activations.gelu, approximate=True),
    "Threshold": lambda x, threshold, default_value: ops.where(
        apply("Greater", x, threshold), x, default_value
    ),
    "Softmax": partial(arithmetic.softmax, "Softmax"),
    "LogSoftmax": partial(arithmetic.softmax, "LogSoftmax"),
    "Exp2": lambda x: apply("Pow", 2, x),
    "Log2": lambda x: divide(apply("Log", x), math.log(2)),
    "Log10": lambda x: divide(apply("Log", x), math.log(10)),
    "Deg2rad": lambda x: multiply(x, math.pi / 180),
    "Rad2deg": lambda x: multiply(x, 180 / math.pi),
    "Mean": partial(arithmetic.reduce, "Mean"),
    "Var": arithmetic.variance,
    "Std": arithmetic.deviation,
    "Logsumexp": arithmetic.log_sum_exp,
    "Moments": lambda x, axes, keepdims=False, synchronized=False: arithmetic.moments(
        x, axes, keepdims
    ),
    "Norm": lambda x, ord=None, axis=None, keepdims=False: arithmetic.norm(
        x, ord, axis if ord is None else operands.axes_of(x, axis), keepdims
    ),
    "Normalize": _normalize,
    "RMSNorm": _rms_norm,
}
_OPERATIONS: dict[str, Function] = {
    **{name: _of_floats(function) for name, function in _OF_FLOATS.items()},
    **{name: partial(apply, op) for name, op in _UNARY.items()},
    **{name: _binary(op) for name, op in _BINARY.items()},
    **{name: _binary(op, to_float=True) for name, op in _BINARY_OF_FLOATS.items()},
    **{name: _logical(name) for name in ("LogicalAnd", "LogicalOr", "LogicalNot")},
    **{name: partial(_total, name) for name in ("Sum", "Prod")},
    **{name: partial(_extreme, name) for name in ("Max", "Min")},
    **{name: partial(_running, name) for name in ("Cumsum", "Cumprod")},
    "LogicalXor": _logical("NotEqual"),
    "Amax": partial(_extreme, "Max"),
    "Amin": partial(_extreme, "Min"),
    "Argmax": partial(_position, "ArgMax"),
    "Argmin": partial(_position, "ArgMin"),
    "Any": lambda x, **options: arithmetic.reduce("Any", cast(x, BOOL), **options),
    "All": lambda x, **options: arithmetic.reduce("All", cast(x, BOOL), **options),
    "CountNonzero": lambda x, axis=None: _total("Sum", cast(x, BOOL), axis),
    "Average": _average,
    "Clip": lambda x, x_min, x_max: activations.clip(x, x_min, x_max),
    "Where": lambda condition, x1, x2: ops.where(cast(condition, BOOL), *promoted(x1, x2)),
    "Round": _round,
    "Trunc": lambda x: ops.where(apply("Less", x, 0), apply("Ceil", x), apply("Floor", x)),
    "NanToNum": _nan_to_num,
    "Diff": _diff,
    "Sort": lambda x, axis=-1: arithmetic.sort(x, axis)[0],
    "Argsort": lambda x, axis=-1: arithmetic.sort(x, axis)[1],
    "TopK": lambda x, k, sorted=True, is_stable=True: arithmetic.top_k(x, k, sorted),
    "Matmul": lambda x1, x2: _product(arithmetic.matmul, x1, x2),
    "Dot": lambda x1, x2: _product(_dot, x1, x2),
    "Tensordot": lambda x1, x2, axes=2: _product(partial(arithmetic.tensordot, axes=axes), x1, x2),
    "Einsum": lambda *values, subscripts: _product(
        lambda *factors: arithmetic.einsum(subscripts, factors), *values
    ),
    "Outer": lambda x1, x2: reduce(multiply, map(ops.reshape, promoted(x1, x2), ([-1, 1], [-1]))),
    "Cast": _convert,
    "Array": _convert,
    "ConvertToTensor": _convert,
    "SaturateCast": arithmetic.saturate_cast,
    "GetItem": moving.index,
    "Slice": lambda inputs, start_indices, shape: moving.block(inputs, start_indices, shape),
    "Take": moving.take,
    "TakeAlongAxis": moving.take_along_axis,
    "Reshape": lambda x, newshape: moving.reshape(x, newshape),
    "Ravel": lambda x: ops.reshape(x, [-1]),
    "BroadcastTo": moving.broadcast_to,
    "ExpandDims": moving.expand_dims,
    "Squeeze": moving.squeeze,
    "Transpose": moving.transpose,
    "Swapaxes": moving.swap_axes,
    "Moveaxis": moving.move_axes,
    "Concatenate": lambda xs, axis=0: moving.concat(promoted(*xs), axis),
    "Append": lambda x1, x2, axis=None: moving.concat(
        [moving.along(x, axis)[0] for x in promoted(x1, x2)], axis or 0
    ),
    "Hstack": lambda xs: moving.concat(promoted(*xs), int(tensor(xs[0]).rank > 1)),
    "Stack": lambda x, axis=0: operands.pack(promoted(*x), axis),
    "Unstack": moving.unstack,
    "Split": moving.split_at,
    "Tile": moving.tile,
    "Repeat": moving.repeat,
    "Pad": _pad,
    "Flip": moving.flip,
    "Fliplr": lambda x: moving.flip(x, 1),
    "Flipud": lambda x: moving.flip(x, 0),
    "Roll": moving.roll,
    "Tril": lambda x, k=0: moving.triangle(x, k, "LessEqual"),
    "Triu": lambda x, k=0: moving.triangle(x, k, "GreaterEqual"),
    "FullLike": moving.full_like,
    "ZerosLike": lambda x, dtype=None: moving.full_like(x, 0, dtype),
    "OnesLike": lambda x, dtype=None: moving.full_like(x, 1, dtype),
    "OneHot": _one_hot,
    "MultiHot": _multi_hot,
    **keras_image_ops.OPERATIONS,
}


def _options(layer: Layer) -> dict[str, Any]:
    return {key: layer[key] for key in layer.config if key != "name"}


@layer_type(" ".join(f"ops.{name}" for name in _OPERATIONS), casts_inputs=False)
def _operation(layer: Layer, /, *arguments: Any, **keywords: Any) -> Any:
    function = _OPERATIONS[layer.kind.removeprefix("ops.")]
    return operands.run(layer, function, *arguments, **_options(layer), **keywords)


@layer_type("ops.Resize", casts_inputs=False)
def _resize(layer: Layer, x: Tensor) -> Tensor:
    if layer.version < (3, 6) and not is_float(x.dtype):
        layer.refuse("it resizes integers, which Keras did not round before 3.6")
    resized = operands.run(layer, images.keras_resize, x, **_options(layer))
    return images.rounded_to(resized, x.dtype)


@layer_type("ops.FloorDivide", casts_inputs=False)
def _floor_divide(layer: Layer, x1: Any, x2: Any) -> Tensor:
    a, b = operands.run(layer, promoted, x1, x2)
    if not is_float(a.dtype) or layer.version < (3, 16):
        return apply("FloorDiv", a, b)
    # As in Python, the quotient agrees with the remainder: 1 // 0.1 is 9.
    exact = apply("Round", divide(subtract(a, apply("FloorMod", a, b)), b))
    return ops.where(apply("Equal", b, 0), divide(a, b), exact)
