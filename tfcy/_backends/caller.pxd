from libc.stdint cimport int64_t

from tfcy._capi cimport TF_Buffer
from tfcy._platform.sync cimport atomic_load_pointer


cdef struct Caller:  # Python code that waits, on its own thread, for one run or for several
    TF_Buffer* metadata  # NULL, or for the RunMetadata
    int64_t next_signal_check  # 0 at first
    void* raised  # NULL at first, and then what a signal handler raised, for `raise_interruption`


cdef bint handles_signals() noexcept nogil
cdef bint is_signal_check_due(Caller* caller) noexcept nogil
cdef void run_signal_handlers(Caller* caller) noexcept nogil
cdef bint check_signals(Caller* caller) noexcept nogil
cdef int raise_interruption(Caller* caller) except -1


cdef inline bint is_interrupted(Caller* caller) noexcept nogil:
    return caller != NULL and atomic_load_pointer(&caller.raised) != NULL
