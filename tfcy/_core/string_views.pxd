cimport cython

cimport numpy as cnp


cdef struct StringView:
    const char* data
    size_t size


@cython.final
cdef class StringViews:
    cdef cnp.ndarray views  # of `StringView`
    cdef object owner
    cdef bint is_text

    cdef StringViews with_views(self, cnp.ndarray views)


cdef StringViews new_views(cnp.npy_intp count, owner, bint is_text)
