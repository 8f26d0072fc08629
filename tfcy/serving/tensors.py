"""Between `TensorProto`s and arrays. A few bytes can declare any shape, so size comes first."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfcy import dtypes, specs
from tfcy._ir import attrs
from tfcy._values.convert import _storage, check_cast
from tfcy.errors import InvalidArgumentError, OpError, _in_context

Array = np.ndarray[Any, Any]

MAX_RANK = 32
STRING_BYTES = 32  # TensorFlow's element, and the pointer to ours
_FIELDS = {  # each with the dtype of the values in it
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "bool": ("bool_val", "?"),
    "float16": ("half_val", "u2"),
    "bfloat16": ("half_val", "u2"),
    "string": ("string_val", "O"),
}


def decoded_size(protos: Mapping[str, Any]) -> int:
    total = 0
    for key, proto in protos.items():
        try:
            # An empty tensor counts as if it were not, since its results need not be empty.
            count = math.prod([size or 1 for size in _shape(proto)])
            dtype = _dtype(proto)
        except OpError as error:
            raise _in_context(error, f"input {key!r}") from None
        if dtype != dtypes.string:
            total += count * dtype.itemsize
        elif strings := proto.string_val:
            total += count * STRING_BYTES + sum(map(len, strings))
            total += max(count - len(strings), 0) * len(strings[-1])
        else:
            total += count * STRING_BYTES
    return total


def decode_all(protos: Mapping[str, Any]) -> dict[str, Array]:
    """Decode tensors whose `decoded_size` is acceptable."""
    arrays = {}
    for key, proto in protos.items():
        try:
            arrays[key] = _decode(proto)
        except OpError as error:
            raise _in_context(error, f"input {key!r}") from None
    return arrays


def _shape(proto: Any) -> list[int]:
    dims = proto.tensor_shape.dim
    if len(dims) > MAX_RANK:
        raise InvalidArgumentError(f"the rank is {len(dims)}; the limit is {MAX_RANK}")
    shape = [dim.size for dim in dims]
    if proto.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise InvalidArgumentError("the tensor's shape is not fully known")
    return shape


def _dtype(proto: Any) -> np.dtype[Any]:
    if dtypes._NAMES.get(proto.dtype) in (None, "resource", "variant"):
        raise InvalidArgumentError(f"a tensor of dtype number {proto.dtype} cannot be fed")
    return dtypes._from_code(proto.dtype)


def _decode(proto: Any) -> Array:
    shape, dtype = _shape(proto), _dtype(proto)
    count = math.prod(shape)
    if content := proto.tensor_content:
        if dtype == dtypes.string:
            raise InvalidArgumentError("strings must be in string_val, not in tensor_content")
        if len(content) != count * dtype.itemsize:
            raise InvalidArgumentError(
                f"tensor_content has {len(content)} bytes, but {dtypes._name(dtype)} of shape "
                f"{tuple(shape)} takes {count * dtype.itemsize}"
            )
        return np.frombuffer(content, dtype).reshape(shape)
    values = _listed_values(proto, dtype)
    if len(values) > count:
        raise InvalidArgumentError(f"{len(values)} values do not fit the shape {tuple(shape)}")
    if len(values) == count:
        return values.reshape(shape)
    # The format lets the last value stand for the rest, and no value for zeros.
    array = np.full(count, b"", dtype) if dtype == dtypes.string else np.zeros(count, dtype)
    if len(values):
        array[: len(values)], array[len(values) :] = values, values[-1:]
    return array.reshape(shape)


def _field(dtype: np.dtype[Any]) -> tuple[str, Any]:
    name = dtypes._name(dtype)
    if name.startswith(("float8", "float4")):
        return "float8_val", "u1"
    return _FIELDS.get(name) or ("int_val", _storage(dtype))


def _listed_values(proto: Any, dtype: np.dtype[Any]) -> Array:
    name, stored = _field(dtype)
    for field, _ in proto.ListFields():
        if field.name.endswith("_val") and field.name != name:  # which would be read as zeros
            raise InvalidArgumentError(
                f"{dtypes._name(dtype)} values must be in {name}, not in {field.name}"
            )
    items = getattr(proto, name)
    if name in ("int_val", "half_val"):
        values = check_cast(np.fromiter(items, np.int32, len(items)), np.dtype(stored))
        return values.astype(stored).view(dtype)
    if dtype.kind == "c" and len(items) % 2:
        raise InvalidArgumentError(f"{name} must hold pairs of numbers")
    values = np.fromiter(items, stored, len(items))
    return values if dtype == dtypes.string else values.view(dtype)


def encode(array: Array, proto: Any, as_content: bool) -> None:
    if as_content or array.dtype == dtypes.string:
        attrs.fill_tensor_proto(proto, array)
        return
    proto.dtype = dtypes._to_code(array.dtype)
    specs.shape_to_proto(array.shape, proto.tensor_shape)
    name, stored = _field(array.dtype)
    if name == "float8_val":
        proto.float8_val = array.tobytes()
    else:
        getattr(proto, name).extend(array.reshape(-1).view(stored).tolist())
