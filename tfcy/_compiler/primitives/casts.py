"""Conversions that take several `Map`s: those of halves, and those that keep the bits.

A float16 or bfloat16 tensor goes from op to op as float32, so that all rules and rewrites serve it.
It is rounded only where the graph casts to it, where its last bit matters, and as a result.
"""

from __future__ import annotations

import numpy as np

from tfcy import dtypes
from tfcy._compiler.primitives.interfaces import Building
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.values import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    STRING,
    TYPE_NAMES,
    UINT8,
    UINT16,
    DType,
    is_half,
)
from tfcy._ir.node import Value

_BITS = {1: UINT8, 2: UINT16, 4: INT32, 8: INT64}  # by the size of an element


def carried(b: Building, x: Value) -> Value:
    """Return a value in its `carried_dtype`."""
    return b.cast(x, FLOAT) if is_half(x.dtype) else x


def rounded(b: Building, x: Value, dtype: DType) -> Value:
    """Round what is carried for a tensor of `dtype`, as TensorFlow does to store it."""
    return b.cast(b.cast(x, dtype), FLOAT) if is_half(dtype) else x


def bitcast(b: Building, x: Value, dtype: DType) -> Value:
    """Read the bits of `x` as another dtype. For elements of another size, the last axis differs.

    A wider element takes that whole axis, and narrower ones get a new one.
    """
    for each in (x.dtype, dtype):
        if each not in TYPE_NAMES or each in (BOOL, STRING):
            raise Unsupported(f"it works on {dtypes._name(each)}")
    if x.dtype == dtype:
        return x
    old, new = x.dtype.itemsize, dtype.itemsize
    bits = _renamed(b, x, _BITS[old])
    wide = INT64 if 8 in (old, new) else INT32
    if old != new:
        shifts = b.constant(np.arange(0, 8 * max(old, new), 8 * min(old, new), dtype=wide))
    if old > new:
        bits = b.map("shift_right", b.reshape(b.cast(bits, wide), (*x.shape, 1)), shifts)
    elif old < new:
        parts = b.cast(bits, wide)
        parts = b.map("and", parts, 2**32 - 1) if old == 4 else parts
        total = b.reduce("add", b.map("shift_left", parts, shifts), [len(x.shape) - 1])
        bits = b.reshape(total, x.shape[:-1])
    return _renamed(b, b.cast(bits, _BITS[new]), dtype)


def _renamed(b: Building, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else b.map(f"as_{TYPE_NAMES[dtype]}", x)
