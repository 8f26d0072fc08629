"""The dtypes that the kernels take, and helpers for the shapes and known elements of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy._ir.constant import Array
from tfcy._ir.symbols import Dim, Shape, cached, is_at_least, symbol, symbols_in

DType = np.dtype[Any]
FLOAT, INT32, INT64, BOOL = (np.dtype(name) for name in ("float32", "int32", "int64", "bool"))
STRING, COMPLEX = np.dtype(object), np.dtype("complex64")
TYPE_NAMES = {FLOAT: "f32", INT32: "i32", INT64: "i64", BOOL: "b8", STRING: "str", COMPLEX: "c64"}
ONLY_MOVED = (STRING, COMPLEX)
"""Kernels only move these. Routines, and the rules made for them, do the rest."""
MAX_KNOWN = 256  # the most elements that `Value.known` is given


def is_static(dims: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def measured_symbol(number: int, least: int | None) -> Dim:
    """Return the symbol for a size that a run measures. `least` is 0, or None for any integer."""
    return symbol(f"#{number}" if least == 0 else f"#{number}~", least)


def count_symbol(name: str) -> Dim:
    """Return a symbol for a size of an input that may well be 0, such as a count of items."""
    return symbol(f"?{name}", 0)


@cached
def measured_in(dim: Dim) -> frozenset[Dim]:
    return frozenset(x for x in symbols_in(dim) if str(x).startswith("#"))


@cached
def may_be_zero(dim: Dim) -> bool:
    """Tell whether a size is 0 in ordinary calls. The kernels leave out other empty calls."""
    return not is_at_least(dim, 1) and any(str(x)[0] in "#?" for x in symbols_in(dim))


def zeros(shape: Sequence[Any], dtype: DType) -> Array:
    """Return zeros, or empty strings."""
    return np.full(shape, b"", dtype) if dtype == STRING else np.zeros(shape, dtype)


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
