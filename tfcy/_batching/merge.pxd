cimport cython
from libc.stdint cimport int64_t, uint64_t

from tfcy._backends.caller cimport Caller
from tfcy._backends.executable cimport Outcome
from tfcy._batching.gather cimport Slice
from tfcy._batching.tally cimport Tally
from tfcy._core.scratch cimport Scratch
from tfcy._core.status cimport Status
from tfcy._run.plan cimport Plan
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result


cdef struct Policy:  # how batches are filled up and padded
    const int64_t* allowed_sizes  # ascending
    int allowed_count
    const void** padding  # NULL, or one for each feed: see gather.pyx


cdef struct Batch:  # one run, shared by its jobs and then by their results
    int64_t references
    Outcome outcome
    Status status
    int64_t rows
    int unbatched_result  # the index of a result whose first dimension is not `rows`, or -1
    int feed_count, result_count
    Feed* feeds
    Result* results


cdef struct Job:  # the rows of one request that go into one batch
    Slice rows  # first, so that a Job* can be cast to a Slice*
    uint64_t key  # from `shape_key`
    Batch* batch  # set by the run. It stays NULL if there was no memory.
    int64_t offset  # of its rows in the batch
    int64_t deadline  # 0 for none


@cython.final
cdef class Splitter:
    cdef Plan plan
    cdef Batch* batch
    cdef object owner
    cdef Scratch results
    cdef list arrays

    cdef int open(self, Batch* batch) except -1
    cdef int fill(self, Job* job) except -1
    cdef object result(self, Job* job)


cdef int check_mergeable(Plan plan) except -1
cdef tuple open_ranks(Plan plan, Feed* feeds)
cdef void describe_job(Job* job, Plan plan, Feed* feeds, const Policy* policy) noexcept nogil
cdef bint jobs_join(Job* a, Job* b, Plan plan, const Policy* policy) noexcept nogil
cdef void run_jobs(
    Plan plan, Job** jobs, int count, const Policy* policy, Caller* caller
) noexcept nogil
cdef void count_runs(
    Tally tally, Plan plan, Job** jobs, size_t count, int64_t nanoseconds
) noexcept nogil
cdef object job_error(Plan plan, Job* job)
cdef void release_job(Job* job) noexcept nogil
