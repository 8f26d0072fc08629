from libc.stdint cimport int64_t

from tfcy._backends.caller cimport Caller
from tfcy._core.status cimport Status
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result, Target


cdef enum Outcome:
    DONE
    FAILED  # the status says why
    REFUSED  # `closed_error` says why
    NO_MEMORY
    NEEDS_WHOLE_FEEDS  # only with `rows`: nothing has happened, and gathered feeds will run
    DECLINED  # only from a stage of a mixed run or `try_run`: nothing has happened


cdef struct Run:
    Feed* feeds  # prepared. The caller discards them.
    Result* results  # empty. Whatever the outcome, the caller releases them.
    Status* status
    Caller* caller  # NULL if no signal is to interrupt the run
    # NULL, or for each feed either NULL or the address of each of its rows, in place of its `data`.
    # Only for an executable that `reads_scattered_rows`.
    const char*** rows
    # NULL, or one for each result. An executable may write into all that have `data`, if all fit,
    # and then leaves those results empty.
    const Target* targets
    # 0, or when to stop at the latest. Only a run that has a timeout can. An executable brings it
    # forward to the end of its own timeout, so that one that goes on with the run gets the rest.
    int64_t deadline


cdef class Executable:
    cdef readonly str backend
    cdef readonly str executor  # with which TensorFlow runs it, or would
    cdef readonly int feed_count, result_count
    cdef bint reads_scattered_rows
    cdef bint words_its_errors  # TensorFlow has no part in them

    cdef Outcome run(self, Run* run) noexcept nogil
    # Run only if that is sure to be brief, with no lock and no call of TensorFlow. The caller keeps
    # the GIL, since handing it to another thread and back would take longer than such a run.
    cdef Outcome try_run(self, Run* run) noexcept nogil


cdef inline void limit_run(Run* run, int64_t deadline) noexcept nogil:
    if not 0 < run.deadline < deadline:
        run.deadline = deadline
