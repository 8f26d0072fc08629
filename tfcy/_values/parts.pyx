"""Tells quickly whether the parts of a sparse or a ragged value are arrays that agree.

False says nothing: the parts may still need converting, or an error in words.
"""

from libc.stdint cimport int64_t

cimport numpy as cnp

cnp.import_array()


cdef bint _has_integers(value, int rank) noexcept:
    """Tell whether a value is a plain array of this rank, whose elements C can read as int64."""
    return (
        cnp.PyArray_CheckExact(value) and cnp.PyArray_NDIM(value) == rank
        and cnp.PyArray_TYPE(value) == cnp.NPY_INT64 and cnp.PyArray_ISBEHAVED_RO(value)
    )


cdef inline int64_t _item(cnp.ndarray vector, Py_ssize_t i) noexcept:
    return (<const int64_t*>cnp.PyArray_GETPTR1(vector, i))[0]


cdef Py_ssize_t _length(values) noexcept:
    """Return the number of rows in a plain array or a list, or else -1."""
    if cnp.PyArray_CheckExact(values) and cnp.PyArray_NDIM(values):
        return cnp.PyArray_DIM(values, 0)
    return len(<list>values) if type(values) is list else -1


def is_sound_sparse(indices, values, dense_shape, tuple declared):
    """`declared` is the shape that the value must have, as a spec gives it."""
    if not (_has_integers(indices, 2) and _has_integers(dense_shape, 1)):
        return False
    cdef cnp.ndarray places = indices
    cdef Py_ssize_t count = _length(values), rank = cnp.PyArray_DIM(dense_shape, 0), axis, row
    if cnp.PyArray_DIM(places, 0) != count or cnp.PyArray_DIM(places, 1) != rank:
        return False
    if declared is not None and len(declared) != rank:
        return False
    cdef int64_t size
    for axis in range(rank):
        size = _item(dense_shape, axis)
        if size < 0 or (declared and declared[axis] is not None and declared[axis] != size):
            return False
        for row in range(count):
            if not 0 <= (<const int64_t*>cnp.PyArray_GETPTR2(places, row, axis))[0] < size:
                return False
    return True


def are_sound_splits(values, row_splits):
    if not _has_integers(row_splits, 1):
        return False
    cdef cnp.ndarray splits = row_splits
    cdef Py_ssize_t rows = cnp.PyArray_DIM(splits, 0) - 1, row
    if rows < 0 or _item(splits, 0) != 0:
        return False
    for row in range(rows):
        if _item(splits, row) > _item(splits, row + 1):
            return False
    return _item(splits, rows) == _length(values)
