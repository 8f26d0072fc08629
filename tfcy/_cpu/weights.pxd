cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from tfcy._backends.variables cimport VariableState
from tfcy._core.scratch cimport Scratch
from tfcy._cpu.program cimport Program
from tfcy._values.fetch cimport Result


cdef struct Contents:  # one version of a weight, which runs may still read after the next has come
    int64_t holders
    char* data
    Result result
    PyObject* array  # NULL, or in place of `result` a tuple whose first item holds `data`


@cython.final
@cython.no_gc
cdef class Weight:
    cdef readonly bint changes  # with a variable
    cdef Contents* contents
    cdef int64_t version  # what `latest_version` gave before `contents` was made
    cdef VariableState own_state, any_state  # for a variable
    cdef int code, rank  # what a variable's value must be. A rank of -1 allows any shape.
    cdef Scratch dims
    cdef Program program
    cdef tuple sources
    cdef object strings  # None, or the bytes that its contents point to
    cdef object __weakref__

    cdef int64_t latest_version(self) noexcept nogil
    cdef bint replace(self, Result* result, int64_t version) noexcept nogil
    cdef bint fits(self, const Result* result) noexcept nogil
    cdef void exchange(self, Contents** contents) noexcept nogil
    cdef bint take_value(self, Result* result, int64_t version) noexcept nogil
    cdef void give_back(self) noexcept nogil
    cdef bint compute(self, int64_t version) noexcept nogil


cdef Contents* new_contents(Result* result) noexcept nogil
cdef void release_contents(Contents* contents) noexcept nogil


cdef extern from "Python.h" nogil:
    # Reading a tuple that nothing changes or drops needs no GIL.
    void* item_at "PyTuple_GET_ITEM"(void* items, Py_ssize_t position)
