"""The dtypes that the kernels take, and helpers for the shapes and known elements of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy._ir.constant import Array
from tfcy._ir.symbols import Dim, Shape

DType = np.dtype[Any]
FLOAT, INT32, INT64, BOOL = (np.dtype(name) for name in ("float32", "int32", "int64", "bool"))
TYPE_NAMES = {FLOAT: "f32", INT32: "i32", INT64: "i64", BOOL: "b8"}
MAX_KNOWN = 256  # the most elements that `Value.known` is given


def is_static(dims: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def static_shape(shape: Shape) -> tuple[int | None, ...]:
    """Return a shape with None for each symbolic size."""
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def inverse_permutation(order: Sequence[int]) -> list[int]:
    """Return the order of axes that undoes a transposition by `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def object_array(items: Sequence[Dim], shape: Shape) -> Array:
    """Return sizes as an array of objects, which is the form of `Value.known`."""
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)
