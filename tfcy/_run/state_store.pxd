cimport cython
from libc.stdint cimport int64_t

from tfcy._cpu.linked cimport Link, ProgramRing
from tfcy._cpu.weights cimport Contents
from tfcy._platform.sync cimport pthread_cond_t, pthread_mutex_t


cdef extern from "pythread.h" nogil:
    unsigned long this_thread "PyThread_get_thread_ident"()


@cython.final
@cython.no_gc
cdef class StateStore:
    cdef readonly int64_t commits
    cdef dict weights
    cdef ProgramRing ring
    cdef pthread_mutex_t* mutex
    cdef pthread_cond_t turn_ended
    cdef unsigned long writer  # the thread whose turn it is, or 0
    cdef bint is_sealed
    cdef Link link

    cdef void forget_other_threads(self) noexcept nogil


cdef bint hold(void* weights, int count, Contents** held) noexcept nogil
