cimport cython

from tfcy._values.fetch cimport Result


@cython.final
cdef class Nest:
    cdef int kind
    cdef int index
    cdef tuple children
    cdef tuple keys
    cdef object factory

    cdef object pack(self, Result* results, list arrays)


cdef int add_fingerprint(fetches, list tokens, int depth) except -1
