"""`Scratch`: a C array that a Python object owns."""

cimport cython
from libc.stdlib cimport calloc, free


@cython.final
cdef class Scratch:
    """A zeroed C array that lives as long as this object."""

    def __cinit__(self, size_t count, size_t itemsize):
        self.ptr = calloc(count or 1, itemsize)
        if self.ptr == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.ptr)
