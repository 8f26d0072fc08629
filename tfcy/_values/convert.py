"""Turns what callers hold into arrays, and casts arrays without changing their values."""

from __future__ import annotations

import math
import numbers
from functools import cache
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._tables.columns import containers
from tfcy._values import dlpack
from tfcy.errors import InvalidArgumentError, OpError

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

_PYTHON_VALUES = (list, tuple, range, int, float, complex, np.generic)
# For each kind of number, the kinds that may be cast to it.
_SOURCE_KINDS = {"b": "b", "i": "i", "f": "if", "c": "ifc"}


def is_python_value(value: object) -> bool:
    """Tell whether `value` has no array memory that a tensor could share."""
    return isinstance(value, _PYTHON_VALUES)


def as_array(value: Any, dtype: DType | None) -> Array:
    """Return `value` as a plain ndarray, sharing memory where it has any. `dtype` is a hint."""
    if isinstance(value, np.ndarray):
        return containers.join_rows(np.asarray(containers.without_nulls(value)))
    if is_python_value(value):
        return _from_python(value, dtype)
    if isinstance(value, bytes) and dtype == np.uint8:
        return np.frombuffer(value, np.uint8)
    if containers.is_column(value):
        return np.asarray(containers.column_values(value))
    if hasattr(value, "__dlpack__"):
        return _from_dlpack_producer(value)
    array = _read(value if value is None else containers.without_nulls(value))
    if array.dtype == object and array.ndim == 0 and array[()] is value:
        raise InvalidArgumentError(f"expected an array, got {type(value).__name__}")
    return array


def _from_dlpack_producer(value: Any) -> Array:
    """Read the tensor of another framework, through `__array__` if possible and else DLPack."""
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if hasattr(value, "resolve_neg"):  # torch negates and conjugates lazily
        value = value.resolve_conj().resolve_neg()
    if hasattr(value, "__array__"):
        try:
            return np.asarray(value)
        except TypeError:  # how torch refuses bfloat16 and GPU tensors
            pass
    try:
        return dlpack.to_array(value)
    except OpError:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot read the {type(value).__name__}: {error}") from error


def _read(value: Any) -> Array:
    try:
        return dtypes._read_array(value)
    except ValueError as error:
        if "inhomogeneous" not in str(error) and "maximum number of dim" not in str(error):
            raise
        raise InvalidArgumentError(f"the rows do not form a regular array: {error}") from None


def _from_python(value: Any, dtype: DType | None) -> Array:
    """Read a Python scalar or nested lists, keeping large integers exact."""
    value = containers.without_nulls(value)
    first = value[0] if isinstance(value, list | tuple) and value else None
    if isinstance(first, np.ndarray) and first.dtype == object:
        value = [as_array(row, None) for row in value]
    array = _read(value)
    if dtype is None:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if array.dtype == np.float64 and _kind(storage_dtype(dtype)) == "i":
        # NumPy reads a list such as [1, 2**63] as floats.
        exact = np.asarray(value, dtype=object)
        if all(isinstance(item, numbers.Integral) for item in exact.flat):
            return exact
    return array


def storage_dtype(dtype: DType) -> DType:
    """Return the integer type inside a quantized type, and any other type as it is."""
    names = dtype.names
    return dtype[0] if names and len(names) == 1 and names[0] in dtypes._CODES else dtype


@cache
def _kind(dtype: DType) -> str:
    """Return 'b', 'i', 'f' or 'c' for a number type, and '' for any other."""
    if dtype.type.__module__ == "ml_dtypes":
        if "int" in dtype.name:
            return "i"
        return "f" if "float" in dtype.name else ""
    return {"b": "b", "i": "i", "u": "i", "f": "f", "c": "c"}.get(dtype.kind, "")


def plain_numbers(array: Array) -> Array:
    """Return the same values in a dtype that NumPy knows by itself, for files and JSON."""
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.float32 if _kind(array.dtype) == "f" else np.int8)
    return array.view(storage_dtype(array.dtype)) if array.dtype.names else array


def view_as(array: Array, dtype: DType) -> Array:
    """Relabel plain integers as the quantized `dtype` that stores them. Leave others alone."""
    return array.view(dtype) if dtype.names and array.dtype == dtype[0] else array


def check_cast(array: Array, dtype: DType) -> Array:
    """Raise unless `array` fits into `dtype`. Return the array to pass to `copy_into`."""
    target = storage_dtype(dtype)
    if array.dtype == object:
        return _check_objects(array, dtype)
    source = storage_dtype(array.dtype)
    if not _kind(source) or _kind(source) not in _SOURCE_KINDS[_kind(target)]:
        raise _wrong_dtype(dtype, "strings" if source.kind in "SUT" else dtypes._name(array.dtype))
    array = array.view(source)
    if array.size and not _always_fits(source, target):
        if _kind(target) == "i":
            _check_integers(int(array.min()), int(array.max()), dtype)
        elif _kind(source) == "c":
            _check_reals(array.real, target)
            _check_reals(array.imag, target)
        else:
            _check_reals(array, target)
    return array


def copy_into(target: Array, source: Array) -> None:
    """Copy a checked array. NumPy releases the GIL for a large one."""
    target = target.view(storage_dtype(target.dtype))
    if not np.can_cast(source.dtype, target.dtype, "unsafe"):
        source = source.astype(np.float32)  # ml_dtypes lacks some casts between its own types
    with np.errstate(all="ignore"):  # underflow is rounding, and overflow has been ruled out
        np.copyto(target, source, casting="unsafe")


def _wrong_dtype(expected: DType, got: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"expected dtype {dtypes._name(expected)}, got {got}, which tfcy does not cast implicitly"
    )


def _overflow(value: object, dtype: DType) -> InvalidArgumentError:
    if isinstance(value, int) and value.bit_length() > 256:
        value = f"an integer of {value.bit_length()} bits"
    return InvalidArgumentError(f"{value} overflows the expected dtype {dtypes._name(dtype)}")


@cache
def _always_fits(source: DType, target: DType) -> bool:
    """Tell whether no value of `source` can overflow `target`."""
    if source.newbyteorder("=") == target:
        return True
    if _kind(target) == "i":
        low, high = _integer_range(source)
        lowest, highest = _integer_range(target)
        return lowest <= low and high <= highest
    if _kind(source) == "i":
        return max(map(abs, _integer_range(source))) < _overflow_threshold(target)
    return target.kind in "fc" and target.itemsize > 2 and np.can_cast(source, target, "safe")


def _limits(name: str, dtype: DType) -> Any:
    """Return the dtype's 'iinfo' or 'finfo', from NumPy or from ml_dtypes."""
    if dtype.type.__module__ == "ml_dtypes":
        import ml_dtypes

        return getattr(ml_dtypes, name)(dtype.type)
    return getattr(np, name)(dtype.type)


@cache
def _integer_range(dtype: DType) -> tuple[int, int]:
    limits = _limits("iinfo", dtype)
    return int(limits.min), int(limits.max)


@cache
def _overflow_threshold(dtype: DType) -> float:
    """Return the least magnitude that no longer rounds to the largest value of `dtype`."""
    limits = _limits("finfo", dtype)
    largest = float(limits.max)
    return largest + math.ldexp(1.0, math.frexp(largest)[1] - limits.nmant - 2)


def _check_integers(low: int, high: int, dtype: DType) -> None:
    lowest, highest = _integer_range(storage_dtype(dtype))
    if low < lowest or high > highest:
        raise _overflow(low if low < lowest else high, dtype)


def _check_reals(array: Array, dtype: DType) -> None:
    """Raise if a value overflows the float `dtype`, or is an infinity or a NaN that it lacks."""
    with np.errstate(all="ignore"):
        extremes = array.min(), array.max()
        if not all(map(np.isfinite, extremes)):
            finite = np.isfinite(array)
            for special in np.unique(array[~finite].astype(np.float64)):
                # Some narrow floats have no infinity or no NaN.
                if not np.array_equal(special.astype(dtype).astype(complex), special, True):
                    raise _overflow(special, dtype)
            extremes = array.min(where=finite, initial=0), array.max(where=finite, initial=0)
    for extreme in extremes:
        if abs(float(extreme)) >= _overflow_threshold(dtype):
            raise _overflow(extreme, dtype)


def _check_objects(array: Array, dtype: DType) -> Array:
    """Do `check_cast` for Python numbers, such as integers that are too large for NumPy."""
    from decimal import Decimal

    target = storage_dtype(dtype)
    kind = _kind(target)
    allowed = {
        "b": (bool, np.bool_),
        "i": numbers.Integral,
        "f": (numbers.Real, Decimal),
        "c": (numbers.Complex, Decimal),
    }[kind]
    for item in array.flat:
        if isinstance(item, str | bytes):
            raise _wrong_dtype(dtype, "strings")
        if not isinstance(item, allowed):  # type: ignore[arg-type]
            raise _wrong_dtype(dtype, f"an element of type {type(item).__name__}")
    if kind == "i" and array.size:
        integers = [int(item) for item in array.flat]
        _check_integers(min(integers), max(integers), dtype)
        return np.array(integers, np.int64 if min(integers) < 0 else np.uint64).reshape(array.shape)
    try:
        plain: Array = array.astype({"b": bool, "i": int, "f": float, "c": complex}[kind])
    except OverflowError:
        raise _overflow(max(array.flat, key=abs), dtype) from None
    return check_cast(plain, dtype)
