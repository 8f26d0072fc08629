"""The single ops that `tf.keras` recorded up to TensorFlow 2.3, each as a `NodeDef`.

The file's node never enters the graph. It is written anew from a table of ops that have no effects.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf import json_format, message

from tfcy import dtypes, protos
from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type, tensors_in
from tfcy._formats.keras.layers.feedforward import activations
from tfcy._formats.keras.layers.operations import (
    arithmetic,
    images,
    moving,
    operands,
    tf_functions,
    windowed,
)
from tfcy._formats.keras.layers.operations.operands import require, tensor
from tfcy._ir.registry import registered_op
from tfcy.errors import DataLossError

# These follow from the inputs, concern only speed or errors, or go with a padding that is refused.
_IMPLIED = (
    *("N", "Index", "index_type", "use_cudnn_on_gpu", "incompatible_shape_error"),
    *("grad_a", "grad_b", "grad_x", "grad_y", "explicit_paddings"),
)


def _cast(x: Tensor, SrcT: Any, DstT: Any, Truncate: bool = False) -> Tensor:
    require(not Truncate, "a cast that truncates")
    return operands.cast(x, DstT)


def _reduce(op: str, x: Tensor, axes: Tensor, keep_dims: bool = False) -> Tensor:
    return arithmetic.reduce(op, x, axes, keep_dims)


def _position(op: str, x: Tensor, axis: Tensor, output_type: Any = "int64") -> Tensor:
    return arithmetic.position(op, x, axis, output_type)


def _batch_matmul(a: Tensor, b: Tensor, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return tf_functions.matmul(a, b, adj_x, adj_y)


_OPS: dict[str, Callable[..., Any]] = {
    **{op: partial(lambda op, x: ops.apply(op, x), op) for op in tf_functions.UNARY_OPS.values()},
    **{op: partial(tf_functions.binary, op) for op in (*tf_functions.BINARY_OPS.values(), "Atan2")},
    **{op: partial(_reduce, op) for op in tf_functions.REDUCTIONS},
    **{op: partial(tf_functions.resize_v1, op) for op in images.RESIZE_OPS.values()},
    **{op: partial(_position, op) for op in ("ArgMax", "ArgMin")},
    **{op: partial(arithmetic.softmax, op) for op in ("Softmax", "LogSoftmax")},
    **{op: partial(arithmetic.accumulate, op) for op in ("Cumsum", "Cumprod")},
    **{op: partial(tf_functions.regroup, op) for op in ("DepthToSpace", "SpaceToDepth")},
    **{op: partial(windowed.pool, op) for op in ("MaxPool", "AvgPool")},
    **dict.fromkeys(("Identity", "StopGradient"), tensor),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2"), _batch_matmul),
    "Add": partial(tf_functions.binary, "AddV2"),
    "AddN": lambda *inputs: tf_functions.add_all(inputs),
    "BiasAdd": tf_functions.bias_add,
    "LeakyRelu": lambda x, alpha=0.2: activations.leaky_relu(x, alpha),
    "Select": tf_functions.where_by_rows,
    "SelectV2": tf_functions.where,
    "Where": tf_functions.where,
    "Cast": _cast,
    "MatMul": tf_functions.matmul,
    "Einsum": lambda *inputs, equation: arithmetic.einsum(equation, inputs),
    "Conv2D": windowed.convolve,
    "LRN": windowed.normalize_locally,
    "TopKV2": lambda x, k, sorted=True: arithmetic.top_k(x, k, sorted),
    "Shape": moving.shape_of,
    "Reshape": moving.reshape,
    "ExpandDims": moving.expand_dims,
    "Squeeze": lambda x, squeeze_dims=(): moving.squeeze(x, squeeze_dims or None),
    "Transpose": moving.transpose,
    "ConcatV2": lambda *inputs: moving.concat(inputs[:-1], inputs[-1]),
    "Pack": lambda *inputs, axis=0: operands.pack(inputs, axis),
    "Unpack": moving.unstack,
    "Split": lambda axis, x, num_split: moving.split(x, num_split, axis),
    "SplitV": lambda x, lengths, axis, num_split: moving.split_by_sizes(x, lengths, axis),
    "Slice": moving.block,
    "StridedSlice": moving.strided_slice,
    "GatherV2": tf_functions.gather,
    "GatherNd": moving.gather_nd,
    "Tile": moving.tile,
    "Pad": moving.pad,
    "PadV2": lambda x, widths, value: moving.pad(x, widths, value=value),
    "MirrorPad": moving.pad,
    "ReverseV2": moving.flip,
    "Roll": moving.roll,
    "BroadcastTo": moving.broadcast_to,
    "Fill": lambda dims, value: moving.broadcast_to(value, dims),
    "ZerosLike": lambda x: moving.full_like(x, 0),
    "OnesLike": lambda x: moving.full_like(x, 1),
    "Range": lambda start, limit, delta: moving.arange(start, limit, delta, start.dtype),
    "OneHot": lambda x, depth, on, off, axis=-1: moving.one_hot(x, depth, axis, on.dtype, on, off),
    "ExtractImagePatches": lambda x, ksizes, strides, rates, padding: images.patches(
        x, ksizes, strides, rates, padding
    ),
}


def _node(layer: Layer) -> Any:
    given = layer["node_def"]
    try:
        if isinstance(given, dict):
            return json_format.ParseDict(given, protos.NodeDef())
        return protos.NodeDef.FromString(given.encode())
    except (json_format.ParseError, message.DecodeError) as error:
        raise DataLossError(f"{layer} has a damaged node_def: {error!s:.200}") from None


def _attr(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return list(value.list.i)
    if kind == "type":
        return dtypes._from_code(value.type)
    return value.s.decode() if kind == "s" else getattr(value, kind)


def _input_dtypes(op: str, attrs: dict[str, Any], count: int) -> list[Any]:
    """Return the dtype of each input, which a constant has lost in JSON."""
    arguments, found = registered_op(op).input_arg, []
    for argument in arguments:
        name = argument.type_attr
        dtype = attrs.get(name) if name else dtypes._from_code(argument.type)
        found += [dtype] * (count - len(arguments) + 1 if argument.number_attr else 1)
    return found


@layer_type("TensorFlowOpLayer", casts_inputs=False)
def _op(layer: Layer, inputs: Any) -> Any:
    node = _node(layer)
    if node.op not in _OPS:
        layer.refuse(f"tfcy does not know its op {node.op!r:.100}")
    attrs = {key: _attr(value) for key, value in node.attr.items() if not key.startswith("_")}
    values: list[Any] = list(tensors_in(inputs))
    constants = {int(at): value for at, value in (layer.get("constants") or {}).items()}
    for at in sorted(constants):
        values.insert(at, constants[at])
    types = _input_dtypes(node.op, attrs, len(values))
    options = {
        key: value
        for key, value in attrs.items()
        if key not in _IMPLIED and (not key.startswith("T") or key == "Truncate")
    }

    def write(*given: Any) -> Any:
        tensors = (tensor(value, dtype) for value, dtype in zip(given, types, strict=True))
        return operands.run(layer, _OPS[node.op], *tensors, **options)

    result = operands.run(layer, write, *values)
    return result[0] if isinstance(result, list) and len(result) == 1 else result
