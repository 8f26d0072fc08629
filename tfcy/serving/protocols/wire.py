"""Serializes large protobuf messages in pieces, since protobuf holds the GIL to the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._values import tensor_protos

Array = np.ndarray[Any, Any]

VALUES_AT_ONCE = 1 << 16
_BYTES_AT_ONCE = 1 << 22
_DELIMITED = 2
# On the wire, these hold the very bytes of the array.
_RAW_FIELDS = ("tensor_content", "float_val", "double_val", "float8_val")


def field(message_type: Any, name: str, pieces: list[bytes]) -> list[bytes]:
    """Return the pieces of a field that holds bytes or a message, given those of its content."""
    tag = message_type.fields_by_name[name].number << 3 | _DELIMITED
    return [_varint(tag) + _varint(sum(map(len, pieces))), *pieces]


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def raw_pieces(array: Array) -> list[bytes]:
    """Return the bytes of an array of numbers, in row-major order."""
    if array.nbytes <= _BYTES_AT_ONCE:
        return [array.tobytes()]
    flat, step = array.reshape(-1), _BYTES_AT_ONCE // array.itemsize
    return [flat[start : start + step].tobytes() for start in range(0, len(flat), step)]


def tensor_pieces(array: Array, as_content: bool) -> list[bytes]:
    """Return a `TensorProto`. The parts of a repeated field are joined by whoever parses it."""
    flat, head = array.reshape(-1), protos.TensorProto(dtype=dtypes._to_code(array.dtype))
    specs.shape_to_proto(array.shape, head.tensor_shape)
    pieces = [head.SerializeToString()]
    name = tensor_protos._field(array.dtype)[0]
    if as_content and not array.dtype.hasobject:
        name = "tensor_content"
    if name in _RAW_FIELDS:
        return pieces + field(head.DESCRIPTOR, name, raw_pieces(flat))
    for start in range(0, len(flat), VALUES_AT_ONCE):
        part = protos.TensorProto()
        tensor_protos.encode(flat[start : start + VALUES_AT_ONCE], part, False)
        part.ClearField("dtype")
        part.ClearField("tensor_shape")
        pieces.append(part.SerializeToString())
    return pieces
