"""Tells quickly whether NumPy can read a value as it is, without hiding a null."""

cimport numpy as cnp

import numbers
from functools import lru_cache

import numpy as np

from tfcy.errors import InvalidArgumentError

cnp.import_array()

MAX_DEPTH = 64  # NumPy's highest rank
cdef int DEEPEST = MAX_DEPTH


@lru_cache(maxsize=256)
def _is_plain_type(kind):
    if issubclass(kind, (np.datetime64, np.timedelta64)):  # They may be NaT.
        return False
    return issubclass(kind, (numbers.Number, np.generic, str, bytes, bytearray, memoryview, range))


cpdef bint is_plain(value, int depth=0) except -1:
    """Tell whether `value` is a number, a string, or lists and NumPy arrays of only those.

    `depth` is the number of lists around it. A list that holds itself raises an error.
    """
    if is_builtin_scalar(value):
        return True
    if depth > DEEPEST:
        raise InvalidArgumentError(
            f"the lists are nested deeper than {DEEPEST}, the most dimensions that an array has"
        )
    if type(value) is list or type(value) is tuple:
        return are_plain(value, depth + 1)
    if not cnp.PyArray_CheckExact(value):
        return _is_plain_type(type(value))
    if cnp.PyArray_ISNUMBER(<cnp.ndarray>value):
        return True
    if cnp.PyArray_ISOBJECT(<cnp.ndarray>value):
        return are_plain(value.ravel().tolist(), depth + 1)
    return not hasattr(value.dtype, "na_object")


cdef inline bint is_builtin_scalar(value) noexcept:
    return type(value) is float or type(value) is int or type(value) is str or type(value) is bytes


cdef bint are_plain(items, int depth) except -1:
    cdef object checked = None  # A type of scalar, which need not be looked up again.
    for item in items:
        if is_builtin_scalar(item) or type(item) is checked:
            continue
        if not is_plain(item, depth):
            return False
        if not (type(item) is list or type(item) is tuple or cnp.PyArray_CheckExact(item)):
            checked = type(item)
    return True
