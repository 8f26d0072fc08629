cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport int64_t

from tfcy._backends.caller cimport Caller
from tfcy._batching.merge cimport Job, Policy
from tfcy._batching.tally cimport Tally
from tfcy._core.scratch cimport Scratch
from tfcy._platform.sync cimport pthread_cond_t, pthread_mutex_t
from tfcy._run.plan cimport Plan
from tfcy._values.feed cimport Feed


cdef enum:
    WAIT_BUCKETS = 40  # powers of two of microseconds
    LARGEST_UNMERGED = 1 << 14  # a run of more rows is counted under this size


cdef enum EndReason:
    RAN
    EXPIRED
    CANCELLED


cdef struct Entry:  # a request, or a piece of an oversize one
    Job job  # first, so that an Entry* can be cast to a Job*
    Entry* previous
    Entry* next  # NULL unless it is queued
    RequestState* state


# The part of a `PendingRequest` that is used without the GIL. The queue's lock guards it from `put`
# until it is finished.
cdef struct RequestState:
    PyObject* owner  # the PendingRequest
    Entry* entries
    int entry_count
    int queued  # the entries that are still in the queue
    int unfinished  # the entries that are queued or running
    EndReason end_reason
    int64_t arrival
    int64_t deadline
    # It is released when the request finishes. If it is NULL, `take_finished` reports the request.
    PyThread_type_lock finished
    RequestState* next  # in a list of finished requests


cdef struct QueueStats:  # times are in nanoseconds
    int64_t requests
    int64_t refused
    int64_t total_wait
    int64_t longest_wait
    int64_t waits[WAIT_BUCKETS]


@cython.final
cdef class RunLimit:
    cdef pthread_mutex_t lock
    cdef pthread_cond_t has_room
    cdef int64_t arrived, admitted

    cdef void acquire(self) noexcept nogil
    cdef void release(self) noexcept nogil


@cython.final
cdef class Queue:
    cdef readonly Plan plan
    cdef bint merges, ranks_vary, assume_independent
    cdef Policy policy
    cdef int64_t max_rows, max_wait, max_requests, max_runners, largest_size
    cdef Scratch allowed_sizes, padding, size_counts
    cdef list pad_tensors
    cdef RunLimit run_limit

    cdef int fork_count  # of the process that made it
    cdef pthread_mutex_t lock
    cdef pthread_cond_t has_work, has_reports
    cdef Entry head  # of a ring
    cdef int64_t queued_requests, queued_rows, runners, next_deadline
    cdef int64_t main_runners  # those of `runners` that are on the main thread
    cdef bint closed
    cdef RequestState* unreported  # the finished requests that `take_finished` has yet to return
    cdef RequestState** unreported_end
    cdef QueueStats totals
    cdef readonly Tally tally

    cdef void init_lock(self) noexcept nogil
    cdef bint lacks_threads(self) noexcept nogil
    cdef const Policy* policy_for(self, Feed* feeds) except? NULL
    cdef int put(self, RequestState* state, bint may_run_here) except -1
    cdef int run_here(self, Entry* entry) except -1
    cdef bint withdraw(self, RequestState* state, EndReason reason, bint only_whole) noexcept nogil
    cdef bint has_begun(self, RequestState* state) noexcept nogil
    cdef bint abandon(self, RequestState* state) noexcept nogil
    cdef void finish(self, Entry* entry, RequestState** to_wake) noexcept nogil
    cdef void unlink(self, Entry* entry) noexcept nogil
    cdef void drop(
        self, RequestState* state, EndReason reason, RequestState** to_wake
    ) noexcept nogil
    cdef bint count_out_suspended_runs(self) noexcept nogil
    cdef int64_t rows_occupied(self, Entry* entry) noexcept nogil
    cdef bint has_batch(self) noexcept nogil
    cdef bint wait_for_batch(self) noexcept nogil
    cdef int take_batch(self, Entry** batch, RequestState** to_wake) noexcept nogil
    cdef void run_batch(self, Entry** batch, int count, Caller* caller) noexcept nogil
    cdef void record_wait(self, RequestState* state, int64_t time) noexcept nogil
