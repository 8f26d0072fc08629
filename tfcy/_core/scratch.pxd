cimport cython


@cython.final
cdef class Scratch:
    cdef void* ptr
