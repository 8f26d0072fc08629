"""The dtypes that the kernels take, and helpers for the shapes and known elements of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._ir.constant import Array
from tfcy._ir.symbols import Dim, Shape, cached, is_at_least, symbol, symbols_in

DType = np.dtype[Any]
FLOAT, INT32, INT64, BOOL = (np.dtype(name) for name in ("float32", "int32", "int64", "bool"))
STRING, COMPLEX = np.dtype(object), np.dtype("complex64")
DOUBLE, FLOAT16 = np.dtype("float64"), np.dtype("float16")
INT8, INT16 = np.dtype("int8"), np.dtype("int16")
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
ONLY_MOVED = (STRING, COMPLEX)
"""Kernels only move these. Routines, and the rules made for them, do the rest."""
MAX_KNOWN = 256  # the most elements that `Value.known` is given
_WIDER = {**dict.fromkeys([INT8, INT16, UINT8, UINT16], INT32), UINT32: INT64}


class _TypeNames(dict[DType, str]):
    """It also has bfloat16, whose dtype would take an import that most models can do without."""

    def __contains__(self, dtype: Any) -> bool:
        return super().__contains__(dtype) or is_half(dtype)

    def __missing__(self, dtype: DType) -> str:
        if not is_half(dtype):
            raise KeyError(dtype)
        return "bf16"


TYPE_NAMES = _TypeNames({BOOL: "b8", STRING: "str", COMPLEX: "c64"})
"""What the kernels call each dtype that they take."""
TYPE_NAMES.update(
    (dtype, f"{dtype.kind}{8 * dtype.itemsize}")
    for dtype in (FLOAT16, FLOAT, DOUBLE, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
)
_DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


def dtype_named(name: str) -> DType:
    """Return the dtype for one of `TYPE_NAMES`."""
    return dtypes.as_dtype("bfloat16") if name == "bf16" else _DTYPES[name]


def is_half(dtype: DType) -> bool:
    """Tell whether a dtype is float16 or bfloat16."""
    return dtype.itemsize == 2 and dtype.kind in "fV" and dtype.names is None


def carried_dtype(dtype: DType) -> DType:
    """Return the dtype in which a tensor goes from op to op. For halves, that is float32."""
    return FLOAT if is_half(dtype) else dtype


def computing_dtype(dtype: DType) -> DType:
    """Return the dtype in which the kernels compute. They only store and convert a narrower one."""
    return _WIDER[dtype] if dtype in _WIDER else carried_dtype(dtype)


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
