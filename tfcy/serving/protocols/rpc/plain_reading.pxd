cimport cython
from libc.stdint cimport uint8_t

cimport numpy as cnp


cdef struct Span:
    const uint8_t* at
    const uint8_t* end


@cython.final
cdef class PlainRequest:
    cdef bytes address
    cdef str id
    cdef dict inputs
    cdef Py_ssize_t nbytes

    cdef int read_predict(self, Span message) except -1
    cdef cnp.ndarray read_tensor(self, Span message)
    cdef int read_infer(self, Span message) except -1
    cdef int read_item(self, Span message, const Span* raw) except -1
    cdef int add(self, Span name, array) except -1
    cdef int extend_address(self, Span field) except -1


cdef PlainRequest read_plain(bytes data, bint is_predict)
