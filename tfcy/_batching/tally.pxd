cimport cython
from libc.stdint cimport int64_t

from tfcy._core.scratch cimport Scratch


cdef struct Runs:
    int64_t count
    int64_t nanoseconds


@cython.final
cdef class Tally:
    cdef readonly int64_t runs, rows, requests, request_nanoseconds
    cdef int64_t largest
    cdef Scratch by_size

    cdef void add_run(self, int64_t rows, int64_t requests, int64_t nanoseconds) noexcept nogil
