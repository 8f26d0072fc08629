cimport cython
from libc.stdint cimport int64_t

from tfcy._capi cimport TF_Buffer, TF_Session
from tfcy._core.run_counter cimport RunCounter
from tfcy._tensorflow.graph cimport GraphHandle


@cython.final
cdef class Engine:
    cdef RunCounter* run_counter
    cdef TF_Session* session
    cdef int64_t waits_for_threads  # not 0 if closing must call `wait_for_threads`
    cdef readonly GraphHandle graph


@cython.final
cdef class Route:
    cdef readonly Engine engine
    cdef readonly str executor
    cdef readonly bytes run_options
    cdef int64_t timeout_ms  # the timeout that `run_options` holds
    cdef TF_Buffer buffer
    cdef const TF_Buffer* options  # points to `buffer`, or is NULL if there are no options
