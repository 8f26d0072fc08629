"""The calls of TensorFlow's functions that `tf.keras` has recorded since TensorFlow 2.4.

A file only names a function, and nothing but this table gives that name a meaning. The first
argument comes by position, and the others by TensorFlow's names for them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, emit
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import activations
from tfcy._formats.keras.layers.operations import arithmetic, images, moving, operands, windowed
from tfcy._formats.keras.layers.operations.operands import (
    BOOL,
    FLOAT32,
    INT64,
    alike,
    cast,
    require,
    tensor,
    whole,
)
from tfcy._formats.keras.ops import INT32, apply

Function = Callable[..., Any]
_V1 = "compat.v1."
_V1_ARGUMENTS = {
    **dict.fromkeys(("dim", "dimension", "reduction_indices", "squeeze_dims"), "axis"),
    "keep_dims": "keepdims",
    "filter": "filters",
}
_HINTS = (
    *("name", "validate_indices", "optimize", "use_cudnn_on_gpu"),
    *("a_is_sparse", "b_is_sparse", "grad_a", "grad_b"),
)


def binary(op: str, x: Any, y: Any) -> Tensor:
    return arithmetic.binary(op, *alike(x, y))


def _true_divide(x: Any, y: Any) -> Tensor:
    a, b = alike(x, y)
    if not is_float(a.dtype):
        a, b = (cast(z, FLOAT32 if z.dtype.itemsize < 4 else "float64") for z in (a, b))
    return ops.divide(a, b)


def add_all(inputs: Any) -> Tensor:
    return functools.reduce(ops.add, alike(*inputs))


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    a, b = alike(a, b)
    require(a.dtype.kind != "c", "products of complex numbers")
    a = moving.swap_axes(a, -1, -2) if transpose_a or adjoint_a else a
    return ops.matmul(a, b, transpose_b or adjoint_b)


def _matvec(a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False) -> Tensor:
    a, b = alike(a, b)
    return ops.squeeze(matmul(a, ops.expand_dims(b, -1), transpose_a or adjoint_a), -1)


def _tensordot(a: Any, b: Any, axes: Any) -> Tensor:
    a, b = alike(a, b)
    return arithmetic.tensordot(a, b, axes)


def bias_add(value: Tensor, bias: Any, data_format: str | None = None) -> Tensor:
    trailing = value.rank - 2 if (data_format or "").startswith("NC") else 0
    return ops.add(value, moving.expand_dims(tensor(bias, value.dtype), list(range(-trailing, 0))))


def where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None and y is None:
        return emit("Where", condition, shape=[None, condition.rank])
    return ops.where(tensor(condition), *alike(x, y))


def where_by_rows(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    """In TensorFlow 1, a vector of conditions picks whole rows."""
    condition = tensor(condition)
    if x is not None and condition.rank == 1:
        condition = moving.expand_dims(condition, list(range(1, tensor(x).rank)))
    return where(condition, x, y)


def gather(params: Any, indices: Any, axis: Any = None, batch_dims: int = 0) -> Tensor:
    axis = batch_dims if axis is None else whole(axis)
    return moving.gather(tensor(params), tensor(indices), axis, batch_dims)


def _gather_nd(params: Any, indices: Any, batch_dims: int = 0, bad_indices_policy: str = "") -> Any:
    require(not batch_dims and not bad_indices_policy, "gather_nd with these options")
    return moving.gather_nd(tensor(params), tensor(indices))


def _split(value: Tensor, num_or_size_splits: Any, axis: Any = 0, num: Any = None) -> Any:
    is_count = tensor(num_or_size_splits).rank == 0
    return (moving.split if is_count else moving.split_by_sizes)(value, num_or_size_splits, axis)


def _transpose(a: Tensor, perm: Any = None, conjugate: bool = False) -> Tensor:
    require(a.dtype.kind != "c" or not conjugate, "conjugates")
    return moving.transpose(a, perm)


def _one_hot(
    indices: Tensor,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int = -1,
    dtype: Any = None,
) -> Tensor:
    given = [value for value in (on_value, off_value) if value is not None]
    dtype = dtype or (alike(*given)[0].dtype if given else FLOAT32)
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    return moving.one_hot(indices, depth, axis, dtype, on, off)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    start, limit = (0, start) if limit is None else (start, limit)
    dtype = dtype or operands.promoted(start, limit, delta)[0].dtype
    return moving.arange(start, limit, delta, dtype)


def _sequence_mask(lengths: Tensor, maxlen: Any = None, dtype: Any = BOOL) -> Tensor:
    if maxlen is None:
        maxlen = apply("Maximum", arithmetic.reduce("Max", lengths), 0)
    steps = moving.arange(0, maxlen, 1, INT32)
    return cast(apply("Less", steps, ops.expand_dims(cast(lengths, INT32), -1)), dtype)


def _ensure_shape(x: Tensor, shape: Any) -> Tensor:
    known = [n if m is None else whole(m) for n, m in zip(x.shape, shape, strict=True)]
    return ops.reshape(x, [ops.size(x, i) if n is None else n for i, n in enumerate(known)])


def _sort(output: int, values: Tensor, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    require(direction in ("ASCENDING", "DESCENDING"), f"the direction {direction!r}")
    return arithmetic.sort(values, axis, direction == "DESCENDING")[output]


def _top_k(x: Tensor, k: Any = 1, sorted: bool = True, index_type: Any = INT32) -> list[Tensor]:
    values, places = arithmetic.top_k(x, k, sorted)
    return [values, cast(places, index_type)]


def _batch_normalization(
    x: Tensor, mean: Any, variance: Any, variance_epsilon: float, offset: Any = 0, scale: Any = 1
) -> Tensor:
    x, mean, variance, offset, scale = alike(x, mean, variance, offset, scale)
    factor = ops.multiply(apply("Rsqrt", ops.add(variance, variance_epsilon)), scale)
    return ops.add(ops.multiply(x, factor), ops.subtract(offset, ops.multiply(mean, factor)))


def _silu(features: Tensor, beta: Any = 1) -> Tensor:
    scaled = features if beta == 1 else ops.multiply(features, beta)
    return ops.multiply(features, apply("Sigmoid", scaled))


def regroup(op: str, x: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    require(data_format in ("NHWC", "NCHW"), f"the format {data_format!r}")
    return moving.regroup_pixels(op, x, block_size, data_format == "NCHW")


def _resize(
    x: Tensor,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    require(not preserve_aspect_ratio, "preserve_aspect_ratio")
    return images.in_batch(lambda batch: images.resize(batch, size, method, antialias), x)


def resize_v1(op: str, x: Tensor, size: Any, align_corners: bool = False, **attrs: bool) -> Tensor:
    require(set(attrs) <= {"half_pixel_centers"} and (op != "ResizeArea" or not attrs), f"{attrs}")
    return images.resize_by(op, x, size, align_corners=align_corners, **attrs)


def _convert_image(image: Tensor, dtype: Any, saturate: bool = False) -> Tensor:
    target = dtypes.as_dtype(dtype)
    require(is_float(target) or target == image.dtype, "converting images to integers")
    if target == image.dtype or is_float(image.dtype):
        return cast(image, target)
    return ops.multiply(cast(image, target), 1 / np.iinfo(image.dtype).max)


def _standardize_image(image: Tensor) -> Tensor:
    x, axes = cast(image, FLOAT32), [-3, -2, -1]
    least = apply("Rsqrt", cast(moving.product(ops.sizes(x)[-3:]), FLOAT32))
    mean, variance = arithmetic.moments(x, axes, keepdims=True)
    return ops.divide(ops.subtract(x, mean), apply("Maximum", apply("Sqrt", variance), least))


def _crop(
    image: Tensor, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    corner, extent = [0, offset_height, offset_width, 0], [-1, target_height, target_width, -1]
    return images.in_batch(lambda batch: moving.block(batch, corner, extent), image)


def _camel(name: str) -> str:
    return name.rpartition(".")[2].title().replace("_", "")


UNARY_OPS = {
    **{
        name: _camel(name)
        for name in (
            *("math.abs", "math.acos", "math.acosh", "math.asin", "math.asinh", "math.atan"),
            *("math.atanh", "math.ceil", "math.cos", "math.cosh", "math.digamma", "math.erf"),
            *("math.erfc", "math.erfinv", "math.exp", "math.expm1", "math.floor", "math.is_finite"),
            *("math.is_inf", "math.is_nan", "math.lgamma", "math.log", "math.logical_not"),
            *("math.reciprocal", "math.rint", "math.round", "math.rsqrt", "math.sigmoid"),
            *("math.sign", "math.sin", "math.sinh", "math.softplus", "math.sqrt", "math.square"),
            *("math.tan", "math.tanh", "nn.elu", "nn.relu", "nn.relu6", "nn.selu", "nn.softsign"),
            "bitwise.invert",
        )
    },
    "math.log1p": "Log1p",
    "math.negative": "Neg",
    "image.rgb_to_hsv": "RGBToHSV",
    "image.hsv_to_rgb": "HSVToRGB",
}
BINARY_OPS = {
    **{
        name: _camel(name)
        for name in (
            *("math.equal", "math.not_equal", "math.greater", "math.greater_equal", "math.less"),
            *("math.less_equal", "math.logical_and", "math.logical_or", "math.maximum"),
            *("math.minimum", "math.pow", "math.squared_difference", "math.xlogy", "math.xdivy"),
            *("bitwise.bitwise_and", "bitwise.bitwise_or", "bitwise.bitwise_xor"),
        )
    },
    **{"__operators__.add": "AddV2", "math.add": "AddV2", "math.subtract": "Sub"},
    **{"math.multiply": "Mul", "math.multiply_no_nan": "MulNoNan", "realdiv": "RealDiv"},
    **{"math.divide_no_nan": "DivNoNan", "math.floordiv": "FloorDiv", "floor_div": "FloorDiv"},
    **{"math.floormod": "FloorMod", "math.logical_xor": "NotEqual"},
}
REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")
_FUNCTIONS: dict[str, Function] = {
    **{name: partial(lambda op, x: apply(op, x), op) for name, op in UNARY_OPS.items()},
    **{name: partial(binary, op) for name, op in BINARY_OPS.items()},
    **{f"math.reduce_{op.lower()}": partial(arithmetic.reduce, op) for op in REDUCTIONS},
    **dict.fromkeys(("identity", "stop_gradient"), tensor),
    **dict.fromkeys(("math.divide", "math.truediv"), _true_divide),
    **dict.fromkeys(("nn.silu", "nn.swish"), _silu),
    "__operators__.eq": lambda x, other: binary("Equal", x, other),
    "__operators__.ne": lambda x, other: binary("NotEqual", x, other),
    "math.atan2": lambda y, x: binary("Atan2", y, x),
    "math.scalar_mul": lambda scalar, x: binary("Mul", scalar, x),
    "math.add_n": add_all,
    "math.log_sigmoid": activations.FUNCTIONS["log_sigmoid"],
    "clip_by_value": lambda x, clip_value_min, clip_value_max: activations.clip(
        x, clip_value_min, clip_value_max
    ),
    "where": where,
    f"{_V1}where": where_by_rows,
    "cast": cast,
    "dtypes.saturate_cast": arithmetic.saturate_cast,
    "convert_to_tensor": lambda x, dtype=None, dtype_hint=None: tensor(x, dtype),
    "nn.leaky_relu": lambda x, alpha=0.2: activations.leaky_relu(x, alpha),
    "nn.gelu": activations.gelu,
    "nn.softmax": partial(arithmetic.softmax, "Softmax"),
    "nn.log_softmax": partial(arithmetic.softmax, "LogSoftmax"),
    "nn.bias_add": bias_add,
    "nn.moments": lambda x, axes, keepdims=False: arithmetic.moments(x, axes, keepdims),
    "nn.batch_normalization": _batch_normalization,
    "nn.embedding_lookup": lambda params, ids: gather(params, ids),
    "nn.depth_to_space": partial(regroup, "DepthToSpace"),
    "nn.space_to_depth": partial(regroup, "SpaceToDepth"),
    "nn.conv2d": windowed.convolve,
    **dict.fromkeys(("nn.max_pool", "nn.max_pool2d"), partial(windowed.pool, "MaxPool")),
    **dict.fromkeys(("nn.avg_pool", "nn.avg_pool2d"), partial(windowed.pool, "AvgPool")),
    "nn.local_response_normalization": windowed.normalize_locally,
    "math.l2_normalize": lambda x, axis=None, epsilon=1e-12: arithmetic.l2_normalize(
        x, axis, epsilon
    ),
    "math.reduce_std": arithmetic.deviation,
    "math.reduce_variance": arithmetic.variance,
    "math.reduce_logsumexp": arithmetic.log_sum_exp,
    "math.count_nonzero": lambda x, axis=None, keepdims=False, dtype=INT64: cast(
        arithmetic.reduce("Sum", cast(cast(x, BOOL), INT64), axis, keepdims), dtype
    ),
    "math.argmax": lambda x, axis=0, output_type=INT64: arithmetic.position(
        "ArgMax", x, axis, output_type
    ),
    "math.argmin": lambda x, axis=0, output_type=INT64: arithmetic.position(
        "ArgMin", x, axis, output_type
    ),
    "math.cumsum": partial(arithmetic.accumulate, "Cumsum"),
    "math.cumprod": partial(arithmetic.accumulate, "Cumprod"),
    "math.top_k": _top_k,
    "sort": partial(_sort, 0),
    "argsort": lambda x, stable=False, **options: _sort(1, x, **options),
    "norm": lambda x, ord=None, axis=None, keepdims=False: arithmetic.norm(x, ord, axis, keepdims),
    "linalg.matmul": matmul,
    "linalg.matvec": _matvec,
    "linalg.matrix_transpose": lambda a, conjugate=False: _transpose(
        a, [*range(a.rank - 2), -1, -2], conjugate
    ),
    "linalg.band_part": lambda x, num_lower, num_upper: emit(
        "MatrixBandPart", x, *alike(num_lower, num_upper), shape=x.shape
    ),
    "tensordot": _tensordot,
    "shape": moving.shape_of,
    "size": lambda x, out_type=INT32: cast(moving.product(ops.sizes(x)), out_type),
    "rank": lambda x: tensor(x.rank),
    "ensure_shape": _ensure_shape,
    "reshape": lambda x, shape: moving.reshape(tensor(x), shape),
    "expand_dims": moving.expand_dims,
    "squeeze": lambda x, axis=None: moving.squeeze(x, None if axis in ([], ()) else axis),
    "transpose": _transpose,
    "concat": lambda values, axis: moving.concat(
        alike(*([values] if isinstance(values, Tensor) else values)), axis
    ),
    "stack": lambda values, axis=0: operands.pack(
        alike(*([values] if isinstance(values, Tensor) else values)), axis
    ),
    "unstack": moving.unstack,
    "split": _split,
    "tile": lambda x, multiples: moving.tile(x, multiples),
    "repeat": moving.repeat,
    "pad": lambda x, paddings, mode="CONSTANT", constant_values=0: moving.pad(
        x, paddings, mode, constant_values
    ),
    "gather": gather,
    "gather_nd": _gather_nd,
    "boolean_mask": lambda x, mask: moving.boolean_mask(x, tensor(mask)),
    "slice": lambda x, begin, size: moving.block(x, begin, size),
    "strided_slice": moving.strided_slice,
    "__operators__.getitem": lambda x, slice_spec=None: moving.index(x, _key(slice_spec)),
    "reverse": moving.flip,
    "roll": moving.roll,
    "one_hot": _one_hot,
    "sequence_mask": _sequence_mask,
    "range": _range,
    "broadcast_to": moving.broadcast_to,
    "fill": lambda dims, value: moving.broadcast_to(value, dims),
    "zeros": lambda shape, dtype=FLOAT32: moving.broadcast_to(tensor(0, dtype), shape),
    "ones": lambda shape, dtype=FLOAT32: moving.broadcast_to(tensor(1, dtype), shape),
    "zeros_like": lambda x, dtype=None: moving.full_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: moving.full_like(x, 1, dtype),
    "image.resize": _resize,
    f"{_V1}image.resize_bilinear": partial(resize_v1, "ResizeBilinear"),
    f"{_V1}image.resize_bicubic": partial(resize_v1, "ResizeBicubic"),
    f"{_V1}image.resize_nearest_neighbor": partial(resize_v1, "ResizeNearestNeighbor"),
    "image.rgb_to_grayscale": images.grayscale,
    "image.grayscale_to_rgb": lambda x: moving.tile(x, [3]),
    "image.flip_left_right": lambda x: moving.flip(x, -2),
    "image.flip_up_down": lambda x: moving.flip(x, -3),
    "image.convert_image_dtype": _convert_image,
    "image.per_image_standardization": _standardize_image,
    "image.crop_to_bounding_box": _crop,
    "image.extract_patches": lambda x, sizes, strides, rates, padding: images.patches(
        x, sizes, strides, rates, padding
    ),
}
# TensorFlow 1's function of this name aligns pixels differently.
_ONLY_IN_V2 = ("image.resize",)


def _key(spec: Any) -> Any:
    """Return an index in which each slice is written as a dict."""
    if isinstance(spec, list | tuple):
        return [_key(item) for item in spec]
    return slice(spec["start"], spec["stop"], spec["step"]) if isinstance(spec, dict) else spec


@layer_type("TFOpLambda SlicingOpLambda", casts_inputs=False)
def _call(layer: Layer, /, *arguments: Any, **keywords: Any) -> Any:
    name = layer["function"]
    if name not in _FUNCTIONS and name.removeprefix(_V1) not in _ONLY_IN_V2:
        name = name.removeprefix(_V1)
    if name not in _FUNCTIONS:
        layer.refuse(f"tfcy does not know its function {layer['function']!r:.100}")
    keywords = {_V1_ARGUMENTS.get(k, k): value for k, value in keywords.items() if k not in _HINTS}
    return operands.run(layer, _FUNCTIONS[name], *arguments, **keywords)
