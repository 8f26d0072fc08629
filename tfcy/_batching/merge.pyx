# cython: boundscheck=False, wraparound=False, cdivision=True, infer_types=True
"""Runs several requests as one, and gives each its own rows of the results."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport calloc, free, qsort

from tfcy cimport _capi as c
from tfcy._backends.caller cimport check_signals, is_interrupted, raise_interruption
from tfcy._backends.executable cimport DECLINED, DONE, FAILED, NEEDS_WHOLE_FEEDS, NO_MEMORY, Run
from tfcy._batching.gather cimport can_join, count_rows, gather, locate_rows, shape_key
from tfcy._core.status cimport clear_status, was_interrupted
from tfcy._platform.clock cimport now
from tfcy._platform.sync cimport atomic_add
from tfcy._run.plan cimport Requests, at_index
from tfcy._values.feed cimport free_feed, close_feed
from tfcy._values.fetch cimport (
    array_for,
    rank_error,
    read_result,
    release_result,
    result_dim,
    result_rank,
)
from tfcy._values.ownership cimport MAX_RANK, Layout

from tfcy._ir.verdict import RowStatus
from tfcy._messages import positive_integer
from tfcy.errors import InvalidArgumentError


cdef enum:
    CHUNK_BYTES = 32 << 20  # beyond this, more rows in one run cost memory and save nothing


cdef int check_mergeable(Plan plan) except -1:
    """Raise if the plan's static shapes already show that its requests cannot be merged."""
    if reason := plan.merge_check.cannot_merge_reason():
        raise cannot_merge(plan, reason)
    return 0


cdef tuple open_ranks(Plan plan, Feed* feeds):
    """Return the ranks of a request that its plan leaves open. Merging may depend on them."""
    return tuple([feeds[<int>i].layout.rank for i in plan.merge_check.open_ranks])


cdef object cannot_merge(Plan plan, str reason):
    return InvalidArgumentError(f"{plan.context or 'the callable'} cannot merge requests: {reason}")


cdef void describe_job(Job* job, Plan plan, Feed* feeds, const Policy* policy) noexcept nogil:
    """Fill in `job` for a whole request. With a NULL policy, it runs alone and as it is."""
    job.rows = Slice(feeds, 0, -1, True)
    if policy != NULL:
        job.rows.count = count_rows(feeds, plan.feed_count)
        job.key = shape_key(feeds, plan.feed_count, policy.padding)


cdef bint jobs_join(Job* a, Job* b, Plan plan, const Policy* policy) noexcept nogil:
    """Tell whether two jobs can be in one batch."""
    return (
        a.key == b.key
        and a.rows.count > 0
        and b.rows.count > 0
        and can_join(a.rows.feeds, b.rows.feeds, plan.feed_count, policy.padding)
    )


cdef Batch* new_batch(Plan plan, int64_t rows) noexcept nogil:
    cdef Batch* batch = <Batch*>calloc(
        1, sizeof(Batch) + plan.feed_count * sizeof(Feed) + plan.result_count * sizeof(Result)
    )
    if batch != NULL:
        batch.references = 1
        batch.outcome = NO_MEMORY
        batch.rows = rows
        batch.unbatched_result = -1
        batch.feed_count, batch.result_count = plan.feed_count, plan.result_count
        batch.feeds = <Feed*>(batch + 1)
        batch.results = <Result*>(batch.feeds + plan.feed_count)
    return batch


cdef void release_batch(Batch* batch) noexcept nogil:
    """Drop one reference to a batch, and free it if that was the last."""
    if batch == NULL or atomic_add(&batch.references, -1):
        return
    for i in range(batch.result_count):
        release_result(&batch.results[i])
    for i in range(batch.feed_count):
        free_feed(&batch.feeds[i])
    clear_status(&batch.status)
    free(batch)


cdef void release_job(Job* job) noexcept nogil:
    release_batch(job.batch)
    job.batch = NULL


cdef inline Outcome execute(Plan plan, Run* run, int count) noexcept nogil:
    return plan.merged_executable.run(run) if count > 1 else plan.executable.run(run)


cdef Outcome run_in_place(Plan plan, Run* run, Job** jobs, int count, int64_t rows) noexcept nogil:
    """Run on the jobs' rows where they are. Return NEEDS_WHOLE_FEEDS if that cannot be done."""
    if not plan.executable.reads_scattered_rows:
        return NEEDS_WHOLE_FEEDS
    run.feeds = locate_rows(plan.feed_count, <Slice**>jobs, count, rows, &run.rows)
    if run.feeds == NULL:
        return NEEDS_WHOLE_FEEDS
    cdef Outcome outcome = execute(plan, run, count)
    free(run.feeds)
    return outcome


cdef Outcome run_gathered(
    Plan plan, Run* run, Job** jobs, int count, int64_t rows, const Policy* policy
) noexcept nogil:
    """Copy the jobs' rows into one tensor for each input, and run on those."""
    cdef const void* padding = NULL
    cdef int i
    for i in range(plan.feed_count):
        if policy.padding != NULL:
            padding = policy.padding[i]
        if not gather(&run.feeds[i], i, <Slice**>jobs, count, rows, padding):
            return NO_MEMORY
    return execute(plan, run, count)


cdef Batch* run_rows(
    Plan plan, Job** jobs, int count, int64_t rows, const Policy* policy, Caller* caller
) noexcept nogil:
    """Run the jobs once, as a batch of `rows` rows. Return NULL if there is no memory."""
    cdef Batch* batch = new_batch(plan, rows)
    if batch == NULL:
        return NULL
    cdef Run run = Run(jobs[0].rows.feeds, batch.results, &batch.status, caller, NULL, NULL, 0)
    cdef int i
    run.deadline = jobs[0].deadline
    for i in range(count):  # a shared run goes on for as long as any request waits for it
        if run.deadline and not 0 < jobs[i].deadline <= run.deadline:
            run.deadline = jobs[i].deadline
    if count == 1 and jobs[0].rows.whole and rows == jobs[0].rows.count:
        batch.outcome = plan.executable.run(&run)
    else:
        batch.outcome = run_in_place(plan, &run, jobs, count, rows)
        if batch.outcome == NEEDS_WHOLE_FEEDS:
            run.feeds, run.rows = batch.feeds, NULL
            batch.outcome = run_gathered(plan, &run, jobs, count, rows, policy)
            # Close the feeds now, since the results may keep the batch for longer than the plan
            # that owns the spare tensors. Strings stay, since the results may hold views of them.
            for i in range(plan.feed_count):
                if batch.feeds[i].layout.dtype != c.TF_STRING:
                    close_feed(&batch.feeds[i])
    if batch.outcome == DONE and rows >= 0:
        batch.unbatched_result = find_unbatched_result(batch)
    return batch


cdef inline int find_unbatched_result(Batch* batch) noexcept nogil:
    """Return the index of the first result that does not have the batch's rows, or -1."""
    cdef int i
    for i in range(batch.result_count):
        if result_rank(&batch.results[i]) == 0 or result_dim(&batch.results[i], 0) != batch.rows:
            return i
    return -1


cdef inline int64_t next_allowed_size(const Policy* policy, int64_t rows) noexcept nogil:
    cdef int i
    for i in range(policy.allowed_count):
        if policy.allowed_sizes[i] >= rows:
            return policy.allowed_sizes[i]
    return rows


cdef bint should_retry_in_halves(Batch* batch) noexcept nogil:
    if batch == NULL or batch.outcome == NO_MEMORY or batch.outcome == DECLINED:
        return True
    return batch.outcome == FAILED and not was_interrupted(&batch.status)


cdef void run_jobs(
    Plan plan, Job** jobs, int count, const Policy* policy, Caller* caller
) noexcept nogil:
    """Run the jobs together, and set each job's `batch`.

    If the run fails, each half is run by itself, until the job that causes the failure is alone.
    """
    if is_interrupted(caller):
        return
    cdef int64_t rows = 0
    cdef int i
    for i in range(count):
        jobs[i].offset = rows
        rows += jobs[i].rows.count
    if rows > 0:
        rows = next_allowed_size(policy, rows)
    cdef Batch* batch = run_rows(plan, jobs, count, rows, policy, caller)
    if count > 1 and should_retry_in_halves(batch):
        release_batch(batch)
        run_jobs(plan, jobs, count // 2, policy, caller)
        run_jobs(plan, jobs + count // 2, count - count // 2, policy, caller)
        return
    if batch != NULL:
        batch.references = count
    for i in range(count):
        jobs[i].batch = batch


cdef inline bint succeeded(Job* job) noexcept nogil:
    return job.batch != NULL and job.batch.outcome == DONE and job.batch.unbatched_result < 0


cdef void count_runs(
    Tally tally, Plan plan, Job** jobs, size_t count, int64_t nanoseconds
) noexcept nogil:
    """Count the runs in which jobs have succeeded. Several runs share the time by their jobs."""
    cdef size_t i, first = 0
    cdef int64_t rows = 0
    for i in range(count):
        rows += jobs[i].rows.count
        if i + 1 < count and jobs[i + 1].batch == jobs[i].batch:
            continue
        if succeeded(jobs[i]):
            if rows < 0:
                rows = count_rows(jobs[i].rows.feeds, plan.feed_count)
            tally.add_run(rows, i + 1 - first, nanoseconds * (i + 1 - first) // count)
        first, rows = i + 1, 0


cdef object job_error(Plan plan, Job* job):
    """Return the error of a job that has run, or None if it succeeded."""
    if succeeded(job):
        return None
    cdef Batch* batch = job.batch
    if batch == NULL:
        return plan.failure(NO_MEMORY, plan.executable, NULL, NULL)
    if batch.unbatched_result >= 0:
        result = &batch.results[batch.unbatched_result]
        shape = tuple([result_dim(result, axis) for axis in range(result_rank(result))])
        return cannot_merge(
            plan,
            f"{plan.outputs[batch.unbatched_result][0]} has shape {shape} for {batch.rows} row(s), "
            "so it does not follow the batch dimension",
        )
    return plan.failure(batch.outcome, plan.executable, job.rows.feeds, &batch.status)


cdef struct Rows:  # one result of a batch
    Layout layout
    char* data
    size_t row_bytes
    int64_t dims[MAX_RANK]


@cython.final
@cython.no_gc
cdef class BatchOwner:
    """Keeps a batch's results alive. It is the `base` of the arrays on their rows."""

    cdef Batch* batch

    def __dealloc__(self):
        release_batch(self.batch)

    def __getbuffer__(self, Py_buffer* view, int flags):
        # NumPy asks the base for a writable buffer before it makes an array writable again. The
        # buffer is empty, so that one request cannot reach the rows of another.
        PyBuffer_FillInfo(view, self, &self.batch, 0, False, flags)


@cython.final
cdef class Splitter:
    """Makes each successful job's result from its rows of the batch's results.

    It is fastest when the jobs of one batch come one after another.
    """

    def __cinit__(self, Plan plan not None):
        self.plan = plan
        self.results = Scratch(plan.result_count, sizeof(Rows))
        self.arrays = [None] * plan.result_count

    cdef int open(self, Batch* batch) except -1:
        """Read the layouts of a batch's results, and take a reference to the batch."""
        cdef BatchOwner owner = BatchOwner.__new__(BatchOwner)
        atomic_add(&batch.references, 1)
        owner.batch = batch
        for i in range(batch.result_count):
            rows = <Rows*>self.results.ptr + i
            rows.data = <char*>read_result(&batch.results[i], &rows.layout, rows.dims)
            if rows.layout.rank > MAX_RANK:
                raise rank_error(rows.layout.rank)
            rows.row_bytes = rows.layout.nbytes // batch.rows
        self.owner, self.batch = owner, batch
        return 0

    cdef int fill(self, Job* job) except -1:
        """Put an array on the job's rows of each result into `arrays`."""
        if job.batch != self.batch:
            self.open(job.batch)
        for i in range(job.batch.result_count):
            rows = <Rows*>self.results.ptr + i
            rows.dims[0] = job.rows.count
            rows.layout.nbytes = job.rows.count * rows.row_bytes
            data = rows.data + job.offset * rows.row_bytes
            self.arrays[i] = array_for(&rows.layout, data, self.owner)
        return 0

    cdef object result(self, Job* job):
        if job.batch.rows == job.rows.count:
            return self.plan.nest.pack(job.batch.results, None)
        self.fill(job)
        return self.plan.nest.pack(NULL, self.arrays)


cdef int by_key(const void* left, const void* right) noexcept nogil:
    """Order jobs by their key, and those with equal keys as they were given."""
    cdef Job* a = (<Job**>left)[0]
    cdef Job* b = (<Job**>right)[0]
    if a.key != b.key:
        return 1 if a.key > b.key else -1
    return 1 if a > b else -1


cdef int chunk_length(Plan plan, Job** jobs, size_t count, int64_t max_rows) noexcept nogil:
    """Return how many of the first jobs go into the next batch."""
    cdef Policy policy = Policy(NULL, 0, NULL)
    cdef int64_t rows = 0
    cdef size_t length, nbytes = 0
    for length in range(count):
        rows += jobs[length].rows.count
        for i in range(plan.feed_count):
            nbytes += jobs[length].rows.feeds[i].layout.nbytes
        if length and (rows > max_rows or nbytes > CHUNK_BYTES):
            return length
        if length and not jobs_join(jobs[0], jobs[length], plan, &policy):
            return length
    return count


cdef Job* run_all(
    Plan plan, Job** jobs, size_t count, int64_t max_rows, Caller* caller
) noexcept nogil:
    """Run all jobs in batches. Stop at the first job that fails and return it, or return NULL."""
    cdef Policy policy = Policy(NULL, 0, NULL)
    cdef size_t i, length, start = 0
    for i in range(1, count):
        if jobs[i].key != jobs[0].key:
            qsort(jobs, count, sizeof(Job*), by_key)
            break
    while start < count and not check_signals(caller):
        length = chunk_length(plan, jobs + start, count - start, max_rows)
        run_jobs(plan, jobs + start, length, &policy, caller)
        for i in range(start, start + length):
            if not succeeded(jobs[i]):
                return jobs[i]
        start += length
    return NULL


cdef bint may_merge(Plan plan, tuple ranks, bint assume_independent, size_t count) except -1:
    """Tell whether requests of these ranks may be merged. Raise if outputs have the wrong rows."""
    status, reason = plan.merge_check.verdict(ranks)
    if status is RowStatus.SHAPE_MISMATCH and count > 1:
        raise cannot_merge(plan, reason)
    return plan.merge_check.allows(ranks, assume_independent)


def run_merged(
    Plan plan not None, requests, max_batch_size, bint assume_independent, Tally tally=None
):
    """Run a list of requests in as few batches as possible, and return their results in order.

    If all of them succeed, their runs are added to `tally`.
    """
    cdef int64_t max_rows = positive_integer("max_batch_size", max_batch_size, 2**30)
    check_mergeable(plan)
    cdef Requests bound = Requests(plan, requests)
    cdef size_t i, count = bound.count
    cdef Scratch memory = Scratch(count, sizeof(Job) + sizeof(Job*))
    cdef Job* jobs = <Job*>memory.ptr
    cdef Job** order = <Job**>(jobs + count)
    cdef Job* failed
    cdef int64_t start
    cdef Policy policy = Policy(NULL, 0, NULL)
    cdef Caller caller = Caller(NULL, 0, NULL)
    cdef bint ranks_vary = bool(plan.merge_check.open_ranks)
    cdef bint merges = ranks_vary or may_merge(plan, (), assume_independent, count)
    try:
        for i in range(count):
            order[i] = &jobs[i]
            feeds = bound.feeds + i * plan.feed_count
            if ranks_vary:
                merges = count_rows(feeds, plan.feed_count) > 0 and may_merge(
                    plan, open_ranks(plan, feeds), assume_independent, count
                )
            describe_job(&jobs[i], plan, feeds, &policy if merges else NULL)
        start = now()
        with nogil:
            failed = run_all(plan, order, count, max_rows, &caller)
        raise_interruption(&caller)
        if failed != NULL:
            error = job_error(plan, failed)
            is_unbatched = failed.batch != NULL and failed.batch.unbatched_result >= 0
            raise error if is_unbatched else at_index(error, failed - jobs, "batch")
        if tally is not None:
            count_runs(tally, plan, order, count, now() - start)
        splitter = Splitter(plan)
        return [splitter.result(&jobs[i]) for i in range(count)]
    finally:
        for i in range(count):
            release_job(&jobs[i])
