"""Decodes the `TensorProto` messages of a request.

A few bytes can declare any shape, so the size is computed and checked before anything is decoded.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sized
from typing import Any

from tfcy import dtypes
from tfcy._values import tensor_protos
from tfcy._values.tensor_protos import Array
from tfcy.errors import InvalidArgumentError, OpError, _in_context

MAX_RANK = 32
MAX_TENSORS = 1 << 14
STRING_BYTES = 32  # TensorFlow's string object, and the pointer in our array.


def check_count(items: Sized, what: str) -> None:
    """Refuse more names than any signature has, since the event loop looks at each."""
    if len(items) > MAX_TENSORS:
        raise InvalidArgumentError(f"the request names more than {MAX_TENSORS} {what}")


def decoded_size(protos: Mapping[str, Any]) -> int:
    check_count(protos, "inputs")
    total = 0
    for key, proto in protos.items():
        try:
            # A size of 0 counts as 1, because an empty input can still have large results.
            count = math.prod([size or 1 for size in _shape(proto)])
            dtype = tensor_protos.dtype_of(proto)
        except OpError as error:
            raise _in_context(error, f"input {key!r}") from None
        if dtype != dtypes.string:
            total += count * dtype.itemsize
        elif strings := proto.string_val:
            total += count * STRING_BYTES + sum(len(item) for item in strings)
            total += max(count - len(strings), 0) * len(strings[-1])  # The last one is repeated.
        else:
            total += count * STRING_BYTES + len(proto.tensor_content)
    return total


def decode_all(protos: Mapping[str, Any]) -> dict[str, Array]:
    """Decode tensors whose `decoded_size` is acceptable."""
    arrays = {}
    for key, proto in protos.items():
        try:
            arrays[key] = tensor_protos.decode(proto, strict=True)
        except OpError as error:
            raise _in_context(error, f"input {key!r}") from None
    return arrays


def _shape(proto: Any) -> list[int]:
    if (rank := len(proto.tensor_shape.dim)) > MAX_RANK:
        raise InvalidArgumentError(f"the rank is {rank}; the limit is {MAX_RANK}")
    return tensor_protos.shape_of(proto)
