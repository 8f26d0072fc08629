"""Works out the range of a primitive's elements from those of its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.views import Broadcast, Rearrangement, Slice
from tfcy._compiler.values import DType
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim

Bounds = tuple[float, float] | None
"""The least and the greatest element. None: they are not known, and an element may be NaN."""

FALSE, TRUE = (0, 0), (1, 1)
COUNT = (0, 2**31 - 1)
"""The bounds of a number of items in one row."""
CASTS = ("cast", "to_i32", "to_i64", "to_f32", "to_b8")
_MAX_READ_BYTES = 1 << 12


def of_primitive(
    primitive: Primitive, inputs: Sequence[Value], given: Sequence[Bounds], dtype: DType
) -> Bounds:
    """Return the bounds of a primitive's value, where its inputs have the bounds `given`."""
    if dtype.kind not in "biuf":
        return None
    found = _find(primitive, inputs, given, dtype)
    if dtype.kind == "f":
        return found
    low, high = _limits(dtype)
    return found if found and low <= found[0] and found[1] <= high else (low, high)


@cache
def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _find(
    primitive: Primitive, inputs: Sequence[Value], given: Sequence[Bounds], dtype: DType
) -> Bounds:
    match primitive:
        case Map():
            return _of_map(primitive.operation, given, dtype, inputs[-1].dtype.kind != "f")
        case Rearrangement() | Broadcast() | Slice():
            return given[0]
        case ConstantValue(constant) if 0 < constant.nbytes <= _MAX_READ_BYTES:
            low, high = (array := constant.read()).min().item(), array.max().item()
            return (low, high) if math.isfinite(low) and math.isfinite(high) else None
        case Concat() | Pad():
            return _hull(given)
        case RowKernel(operation):
            return _of_rows(operation, inputs[0].shape[1], given[0], dtype)
    return None


def _of_rows(name: str, length: Dim, given: Bounds, dtype: DType) -> Bounds:
    if isinstance(length, int) and name in ("argmax", "argmin", "top_k"):
        return 0, length - 1
    if isinstance(length, int) and name in ("maximum", "minimum"):
        return given
    if name == "add" and given == (0, 1) and dtype.kind != "f":
        return 0, length if isinstance(length, int) else COUNT[1]
    return None


def _hull(given: Sequence[Bounds]) -> Bounds:
    ends = [end for each in given for end in each or ()]
    return (min(ends), max(ends)) if all(given) else None


def _of_map(name: str, given: Sequence[Bounds], dtype: DType, is_exact: bool) -> Bounds:
    """`is_exact` tells that the operands are no floats, whose arithmetic rounds."""
    if name == "select":
        if given[0] in (TRUE, FALSE):
            return given[1] if given[0] == TRUE else given[2]
        return _hull(given[1:])
    if name in CASTS:
        keeps_values = is_exact and dtype.kind in "iu"
        return given[0] if keeps_values or given[0] in (TRUE, FALSE) else None
    if len(given) != 2 or not (a := given[0]) or not (b := given[1]):
        return None
    if name in ("equal", "not_equal"):
        are_same, are_apart = a[0] == a[1] == b[0] == b[1], a[1] < b[0] or b[1] < a[0]
        return (are_same, not are_apart) if name == "equal" else (are_apart, not are_same)
    if name == "less":
        return a[1] < b[0], a[0] < b[1]
    if name == "less_equal":
        return a[1] <= b[0], a[0] <= b[1]
    if name == "minimum" or (name == "and" and dtype.kind == "b"):
        return min(a[0], b[0]), min(a[1], b[1])
    if name == "maximum" or (name == "or" and dtype.kind == "b"):
        return max(a[0], b[0]), max(a[1], b[1])
    return _of_arithmetic(name, a, b) if is_exact else None


def _of_arithmetic(name: str, a: tuple[float, float], b: tuple[float, float]) -> Bounds:
    if name == "add":
        return a[0] + b[0], a[1] + b[1]
    if name == "subtract":
        return a[0] - b[1], a[1] - b[0]
    if name == "multiply":
        corners = [x * y for x in a for y in b]
        return min(corners), max(corners)
    return (0, b[1] - 1) if name == "mod" and b[0] > 0 else None
