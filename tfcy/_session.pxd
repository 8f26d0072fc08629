cimport cython
from libc.stdint cimport int64_t

from tfcy._capi cimport TF_Buffer, TF_Session
from tfcy._graph cimport GraphHandle


@cython.final
cdef class Engine:
    cdef TF_Session* ptr
    cdef readonly GraphHandle graph
    cdef int64_t users
    cdef int64_t closers
    cdef int64_t deleted

    cdef bint enter(self) noexcept nogil
    cdef void leave(self) noexcept nogil
    cdef object refusal(self)


@cython.final
cdef class Route:
    cdef readonly Engine engine
    cdef readonly str executor
    cdef readonly bytes run_options
    cdef TF_Buffer buffer
    cdef const TF_Buffer* options
