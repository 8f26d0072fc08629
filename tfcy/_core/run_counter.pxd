cimport cython
from libc.stdint cimport int64_t

from tfcy._platform.sync cimport THREAD_SLOTS, atomic_add, atomic_load, thread_slot


cdef struct RunCount:
    char padding[120]  # keeps other threads' counts out of this cache line
    int64_t count


cdef struct RunCounter:  # the runs in progress on something that may be closed
    int64_t close_requests  # New runs are refused once this is above 0.
    int64_t closed  # not 0 once closing has finished
    void* resource  # NULL, or what the two functions below are called with
    void (*cancel)(void* resource) noexcept nogil  # ends the runs that would wait
    void (*destroy)(void* resource) noexcept nogil  # called once no run is left
    RunCounter* previous  # all counters form a ring
    RunCounter* next
    RunCount runs[THREAD_SLOTS]


@cython.final
cdef class RunGate:
    cdef RunCounter* counter


# True in a process that was forked after TensorFlow had started its thread pools.
cdef bint forked_without_threads
# The number of forks that led to this process. What was made at another count is a parent's.
cdef int fork_count

cdef RunCounter* new_run_counter(bint starts_tensorflow_threads) except NULL
cdef void close_run_counter(RunCounter* counter) noexcept nogil
cdef void free_run_counter(RunCounter* counter) noexcept nogil
cdef object closed_error()


cdef inline bint begin_run(RunCounter* counter) noexcept nogil:
    """Count a run, which may then use what the counter guards until `end_run`.

    Return False if that cannot be used. The caller then raises `closed_error()`.
    """
    atomic_add(&counter.runs[thread_slot()].count, 1)
    if atomic_load(&counter.close_requests) or forked_without_threads:
        end_run(counter)
        return False
    return True


cdef inline void end_run(RunCounter* counter) noexcept nogil:
    atomic_add(&counter.runs[thread_slot()].count, -1)
