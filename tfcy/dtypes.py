"""TensorFlow's data types, as NumPy dtypes.

Strings are object arrays of bytes. The quantized types are one-field records, as in TensorFlow's
Python package. bfloat16, float8 and the sub-byte types come from `ml_dtypes`.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from tfcy.errors import InvalidArgumentError, UnimplementedError

__all__ = [
    "as_dtype",
    "qint8",
    "qint16",
    "qint32",
    "quint8",
    "quint16",
    "resource",
    "string",
    "variant",
]

_MAX_AXES = 64  # This is NumPy's limit.

string: np.dtype[Any] = np.dtype(object)
qint8: np.dtype[Any] = np.dtype([("qint8", np.int8)])
quint8: np.dtype[Any] = np.dtype([("quint8", np.uint8)])
qint16: np.dtype[Any] = np.dtype([("qint16", np.int16)])
quint16: np.dtype[Any] = np.dtype([("quint16", np.uint16)])
qint32: np.dtype[Any] = np.dtype([("qint32", np.int32)])
# These two only describe graph edges: their values are C++ objects, which no array can hold.
resource: np.dtype[Any] = np.dtype([("resource", np.uint8)])
variant: np.dtype[Any] = np.dtype([("variant", np.uint8)])

# The keys are the values of TensorFlow's DataType enum, which tfcy calls codes.
_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "qint8",
    12: "quint8",
    13: "qint32",
    14: "bfloat16",
    15: "qint16",
    16: "quint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    20: "resource",
    21: "variant",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    27: "float8_e4m3b11fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}
_CODES = {name: code for code, name in _NAMES.items()}
_FROM_ML_DTYPES = frozenset({14, *range(24, 34)})
_REFERENCE_OFFSET = 100  # A reference type's code is this much above its base type's.

# Both grow when an ml_dtypes type is first used, which keeps that import out of start-up.
_dtype_of_code: dict[int, np.dtype[Any]] = {
    code: globals()[name] if name in __all__ else np.dtype(name)
    for code, name in _NAMES.items()
    if code not in _FROM_ML_DTYPES
}
_code_of_dtype = {dtype: code for code, dtype in _dtype_of_code.items()}


def as_dtype(dtype: object) -> np.dtype[Any]:
    """Return the NumPy dtype that tfcy uses for a type.

    Parameters
    ----------
    dtype : dtype-like
        Anything that `numpy.dtype` takes, one of TensorFlow's type names, a `tf.DType` or an
        `onnx_ir.DataType`.

    Returns
    -------
    numpy.dtype
        The dtype, in the machine's byte order. Every kind of string gives `object`.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If `dtype` is not a type, or TensorFlow has none for it.

    Examples
    --------
    >>> tfcy.dtypes.as_dtype("float32")
    dtype('float32')
    >>> tfcy.dtypes.as_dtype(str) == tfcy.dtypes.string
    True
    """
    return _from_code(_to_code(dtype))


def _from_code(code: int) -> np.dtype[Any]:
    """Return the dtype for a `DataType` value. A reference type gives its base type."""
    code %= _REFERENCE_OFFSET
    if code not in _dtype_of_code:
        if code not in _NAMES:
            raise UnimplementedError(f"TensorFlow's data type number {code} has no NumPy dtype")
        import ml_dtypes

        dtype = np.dtype(getattr(ml_dtypes, _NAMES[code]))
        _code_of_dtype[dtype] = code
        _dtype_of_code[code] = dtype
    return _dtype_of_code[code]


def _to_code(dtype: Any) -> int:
    """Return the `DataType` value for anything that `as_dtype` takes."""
    if not isinstance(dtype, np.dtype):
        if isinstance(dtype, str) and dtype in _CODES:
            return _CODES[dtype]
        if hasattr(dtype, "as_datatype_enum"):
            return _to_code(_from_code(dtype.as_datatype_enum))
        if isinstance(dtype, enum.Enum) and hasattr(dtype, "numpy"):  # onnx_ir.DataType
            return _to_code(dtype.numpy())
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            raise InvalidArgumentError(f"{dtype!r} is not a dtype") from None
    if dtype.kind in "SUTO":
        return _CODES["string"]
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    code = _code_of_dtype.get(native) or _CODES.get(native.name)
    if code is None:
        raise InvalidArgumentError(f"TensorFlow has no type for the dtype {dtype}")
    return code


def _name(dtype: np.dtype[Any]) -> str:
    """Return TensorFlow's name for a dtype of its own, and NumPy's for any other."""
    code = _code_of_dtype.get(dtype)
    return str(dtype) if code is None else _NAMES[code]


def _read_array(value: Any) -> np.ndarray[Any, Any]:
    """Convert a value like `np.asarray`, but keep the items of a list of strings as objects.

    NumPy's own strings drop trailing NULs, and each takes the memory of the longest.
    """
    first = value
    for _ in range(_MAX_AXES):
        if not isinstance(first, list | tuple) or not first:
            break
        first = first[0]
    is_text = first is not value and isinstance(first, str | bytes)
    array = np.asarray(value, object if is_text else None)
    if is_text and any(isinstance(item, list | tuple) for item in array.flat):
        raise ValueError("the lists are inhomogeneous in their lengths")
    return array
