# cython: boundscheck=False, wraparound=False, cdivision=True, infer_types=True
"""A queue of prepared requests, and the loop of the threads that run them without the GIL."""

cimport cython
from cpython.pythread cimport PyThread_release_lock
from cpython.ref cimport Py_DECREF, Py_INCREF

from tfcy._backends.caller cimport handles_signals, raise_interruption
from tfcy._batching.gather cimport count_rows
from tfcy._batching.merge cimport check_mergeable, count_runs, jobs_join, open_ranks, run_jobs
from tfcy._core.run_counter cimport closed_error, fork_count, forked_without_threads
from tfcy._platform.clock cimport NEVER, now
from tfcy._platform.sync cimport (
    init_condition,
    pthread_cond_broadcast,
    pthread_cond_destroy,
    pthread_cond_signal,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    wait_until,
)
from tfcy._tensor cimport Tensor

from tfcy.errors import UnavailableError, UnusableSessionError


def fork_error():
    """Return the error for a request whose threads did not survive a fork."""
    if forked_without_threads:
        return closed_error()
    return UnavailableError(
        "this began before the process was forked, so only the parent process gets its results"
    )


cdef void wake(RequestState* state) noexcept nogil:
    """Wake the threads that wait for a list of finished requests."""
    cdef RequestState* following
    while state != NULL:
        following = state.next  # its thread may free it at once
        PyThread_release_lock(state.finished)
        state = following


@cython.final
cdef class RunLimit:
    """A first-come, first-served semaphore for the batches of several queues."""

    def __cinit__(self, int64_t count):
        pthread_mutex_init(&self.lock, NULL)
        init_condition(&self.has_room)
        self.admitted = count

    cdef void acquire(self) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        self.arrived += 1
        cdef int64_t place = self.arrived
        while place > self.admitted:
            wait_until(&self.has_room, &self.lock, NEVER)
        pthread_mutex_unlock(&self.lock)

    cdef void release(self) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        self.admitted += 1
        pthread_cond_broadcast(&self.has_room)
        pthread_mutex_unlock(&self.lock)


@cython.final
cdef class Queue:
    """The requests that wait for one plan, and the rules by which they form batches.

    Its creator must start `max_runners` threads on `work`. With a `max_rows` of 0, each request
    runs alone. `padding` has a Tensor or None for each feed.

    A forked child cannot use its parent's queue, since a thread may have been changing it.
    """

    def __cinit__(
        self,
        Plan plan not None,
        int64_t max_runners,
        int64_t max_requests,
        int64_t max_rows=0,
        double max_wait=0,
        allowed_sizes=(),
        padding=(),
        bint assume_independent=False,
        RunLimit run_limit=None,
    ):
        self.run_limit = run_limit
        self.fork_count = fork_count
        self.init_lock()
        self.head.previous = self.head.next = &self.head
        self.unreported_end = &self.unreported
        self.next_deadline = NEVER
        self.plan = plan
        self.max_runners = max_runners
        self.max_requests = max_requests
        self.max_rows = max_rows
        self.max_wait = <int64_t>(max_wait * 1e9)
        self.largest_size = max_rows or LARGEST_UNMERGED
        self.size_counts = Scratch(self.largest_size + 1, sizeof(int64_t))
        self.tally = Tally(max_rows)
        self.allowed_sizes = Scratch(len(allowed_sizes), sizeof(int64_t))
        self.padding = Scratch(plan.feed_count, sizeof(void*))
        self.pad_tensors = list(padding)
        self.policy = Policy(
            <int64_t*>self.allowed_sizes.ptr, len(allowed_sizes), <const void**>self.padding.ptr
        )
        for i, size in enumerate(allowed_sizes):
            (<int64_t*>self.allowed_sizes.ptr)[i] = size
        for i, tensor in zip(range(plan.feed_count), self.pad_tensors):
            if tensor is not None:
                self.policy.padding[i] = (<Tensor?>tensor).data
        if max_rows:
            check_mergeable(plan)
            self.assume_independent = assume_independent
            self.ranks_vary = bool(plan.merge_check.open_ranks)
            self.merges = self.ranks_vary or plan.merge_check.allows((), assume_independent)

    def __dealloc__(self):
        # In a forked child, the threads that are gone would still count as waiting.
        if not self.lacks_threads():
            pthread_cond_destroy(&self.has_work)
            pthread_cond_destroy(&self.has_reports)

    cdef void init_lock(self) noexcept nogil:
        pthread_mutex_init(&self.lock, NULL)
        init_condition(&self.has_work)
        init_condition(&self.has_reports)

    cdef bint lacks_threads(self) noexcept nogil:
        """Tell whether a fork has taken away the queue's own threads, or TensorFlow's."""
        return self.fork_count != fork_count or forked_without_threads

    @property
    def needs_replacing(self):
        """Whether it is a parent process's queue, and a new one would work."""
        return self.fork_count != fork_count and not forked_without_threads

    cdef const Policy* policy_for(self, Feed* feeds) except? NULL:
        """Return the policy for merging a request, or NULL if it must run alone and as it is."""
        if self.ranks_vary:
            ranks = open_ranks(self.plan, feeds)
            if not self.plan.merge_check.allows(ranks, self.assume_independent):
                return NULL
        return &self.policy if self.merges else NULL

    cdef int put(self, RequestState* state, bint may_run_here) except -1:
        """Accept a request, or raise if the queue is full or closed.

        With `may_run_here`, an idle queue runs the request on this thread. If the request has no
        `finished` lock, the queue keeps its owner alive until `take_finished` returns it.
        """
        if self.lacks_threads():
            raise fork_error()
        cdef Entry* entry = state.entries
        state.arrival = now()
        pthread_mutex_lock(&self.lock)
        if self.closed or self.queued_requests >= self.max_requests:
            closed = self.closed
            if not closed:
                self.totals.refused += 1
            pthread_mutex_unlock(&self.lock)
            if closed:
                raise UnusableSessionError("the batcher is closed")
            raise UnavailableError(f"the queue is full: {self.max_requests} requests are waiting")
        if self.count_out_suspended_runs():
            pthread_cond_signal(&self.has_work)
        state.unfinished = state.entry_count
        if state.finished == NULL:
            Py_INCREF(<object>state.owner)
            if state.deadline < self.next_deadline:
                self.next_deadline = state.deadline
                pthread_cond_signal(&self.has_reports)
        # With nothing to join, handing the request to another thread would only add latency.
        if (
            may_run_here
            and state.entry_count == 1
            and not self.max_wait
            and not self.queued_requests
            and self.runners < self.max_runners
        ):
            self.record_wait(state, state.arrival)
            return self.run_here(entry)
        cdef bint was_empty = not self.queued_requests
        for i in range(state.entry_count):
            entry = &state.entries[i]
            entry.previous, entry.next = self.head.previous, &self.head
            entry.previous.next = entry
            self.head.previous = entry
            self.queued_rows += self.rows_occupied(entry)
        state.queued = state.entry_count
        self.queued_requests += 1
        cdef bint has_work = was_empty or self.queued_rows >= self.max_rows
        has_work = has_work and self.runners < self.max_runners
        pthread_mutex_unlock(&self.lock)
        if has_work:
            pthread_cond_signal(&self.has_work)
        return 0

    cdef int run_here(self, Entry* entry) except -1:
        """Run one entry on the thread of its caller, and release the lock, which must be held."""
        cdef Caller caller = Caller(NULL, 0, NULL)
        cdef bint is_main = handles_signals()
        with nogil:
            self.main_runners += is_main
            self.run_batch(&entry, 1, &caller)
            if is_main and not self.main_runners:  # a handler has counted this run out already
                self.runners += 1
            else:
                self.main_runners -= is_main
            if self.queued_requests or self.closed:
                pthread_cond_broadcast(&self.has_work)
            pthread_mutex_unlock(&self.lock)
        return raise_interruption(&caller)

    cdef bint withdraw(self, RequestState* state, EndReason reason, bint only_whole) noexcept nogil:
        """Remove a request's queued entries, and return whether none of its entries had begun.

        With `only_whole`, a request that has partly begun is left as it is.
        """
        cdef RequestState* to_wake = NULL
        if self.lacks_threads():
            return False
        pthread_mutex_lock(&self.lock)
        cdef bint whole = state.queued == state.entry_count
        if whole or not only_whole:
            self.drop(state, reason, &to_wake)
        pthread_mutex_unlock(&self.lock)
        wake(to_wake)
        return whole

    cdef bint has_begun(self, RequestState* state) noexcept nogil:
        if self.lacks_threads():
            return False
        pthread_mutex_lock(&self.lock)
        cdef bint begun = state.queued < state.entry_count
        pthread_mutex_unlock(&self.lock)
        return begun

    cdef bint abandon(self, RequestState* state) noexcept nogil:
        """Stop waiting for a request.

        Return True if it is still running, so that `take_finished` will report it.
        """
        if self.lacks_threads():
            return True
        pthread_mutex_lock(&self.lock)
        cdef bint running = state.unfinished > 0
        if running:
            state.finished = NULL
        pthread_mutex_unlock(&self.lock)
        return running

    def work(self):
        """Run batches until the queue is closed and empty."""
        cdef Scratch batch = Scratch(self.max_rows + 1, sizeof(Entry*))
        cdef RequestState* to_wake
        cdef int count
        with nogil:
            pthread_mutex_lock(&self.lock)
            while self.wait_for_batch():
                if self.run_limit is not None:
                    pthread_mutex_unlock(&self.lock)
                    self.run_limit.acquire()
                    pthread_mutex_lock(&self.lock)
                to_wake = NULL
                count = 0
                if self.run_limit is None or self.has_batch():
                    count = self.take_batch(<Entry**>batch.ptr, &to_wake)
                wake(to_wake)
                if self.queued_requests and self.runners + 1 < self.max_runners:
                    pthread_cond_signal(&self.has_work)
                if count:
                    self.run_batch(<Entry**>batch.ptr, count, NULL)
                if self.run_limit is not None:
                    self.run_limit.release()
            pthread_cond_broadcast(&self.has_work)
            pthread_cond_signal(&self.has_reports)
            pthread_mutex_unlock(&self.lock)

    def take_finished(self):
        """Wait until a request finishes or a deadline passes.

        Return the finished `PendingRequest` objects, and whether a deadline has passed. Return None
        once the queue is closed and has nothing more to report.
        """
        cdef RequestState* state
        cdef bint drained, overdue
        if self.lacks_threads():
            return None
        with nogil:
            pthread_mutex_lock(&self.lock)
            while True:
                drained = self.closed and not self.queued_requests and not self.runners
                overdue = self.next_deadline != NEVER and now() >= self.next_deadline
                if self.unreported != NULL or drained or overdue:
                    break
                wait_until(&self.has_reports, &self.lock, self.next_deadline)
            state = self.unreported
            self.unreported = NULL
            self.unreported_end = &self.unreported
            if overdue:
                self.next_deadline = NEVER
            pthread_mutex_unlock(&self.lock)
        if drained and state == NULL:
            return None
        owners = []
        while state != NULL:
            owners.append(<object>state.owner)
            Py_DECREF(<object>state.owner)
            state = state.next
        return owners, overdue

    def watch_deadline(self, int64_t time):
        """Make `take_finished` return at `time` at the latest."""
        if self.lacks_threads():
            return
        pthread_mutex_lock(&self.lock)
        self.next_deadline = min(self.next_deadline, time)
        pthread_mutex_unlock(&self.lock)

    def close(self, bint cancel):
        """Refuse new requests. With `cancel`, also drop those that have not begun."""
        cdef RequestState* to_wake = NULL
        if self.lacks_threads():
            return
        with nogil:
            pthread_mutex_lock(&self.lock)
            self.closed = True
            self.count_out_suspended_runs()
            while cancel and self.queued_requests:
                self.drop(self.head.next.state, CANCELLED, &to_wake)
            pthread_cond_broadcast(&self.has_work)
            pthread_cond_signal(&self.has_reports)
            pthread_mutex_unlock(&self.lock)
            wake(to_wake)

    def stats(self):
        """Return the totals, the number of queued requests, and the number of runs by size."""
        if self.lacks_threads():
            raise fork_error()
        cdef Scratch copy = Scratch(self.largest_size + 1, sizeof(int64_t))
        cdef int64_t* counts = <int64_t*>copy.ptr
        pthread_mutex_lock(&self.lock)
        cdef QueueStats totals = self.totals
        cdef int64_t rows, queued = self.queued_requests
        for rows in range(self.largest_size + 1):
            counts[rows] = (<int64_t*>self.size_counts.ptr)[rows]
        pthread_mutex_unlock(&self.lock)
        sizes = {rows: counts[rows] for rows in range(self.largest_size + 1) if counts[rows]}
        return totals, queued, sizes

    # The remaining methods are called with the lock held.

    cdef bint count_out_suspended_runs(self) noexcept nogil:
        """Keep a signal handler from waiting for the run that it has suspended, if there is one."""
        if not self.main_runners or not handles_signals():
            return False
        self.runners -= self.main_runners
        self.main_runners = 0
        return True

    cdef int64_t rows_occupied(self, Entry* entry) noexcept nogil:
        """Return how much of a batch an entry fills. One that must run alone fills all of it."""
        return max(self.max_rows if entry.job.rows.count < 0 else entry.job.rows.count, 1)

    cdef bint has_batch(self) noexcept nogil:
        """Tell whether a batch should start now."""
        if not self.queued_requests or self.runners >= self.max_runners:
            return False
        if self.closed or self.queued_rows >= self.max_rows:
            return True
        return now() >= self.head.next.state.arrival + self.max_wait

    cdef bint wait_for_batch(self) noexcept nogil:
        """Wait until a batch should start. Return False once the queue is closed and idle."""
        cdef int64_t due
        while self.queued_requests or not self.closed or self.runners:
            if self.has_batch():
                return True
            due = NEVER
            if self.queued_requests and self.runners < self.max_runners:
                due = self.head.next.state.arrival + self.max_wait
            wait_until(&self.has_work, &self.lock, due)
        return False

    cdef int take_batch(self, Entry** batch, RequestState** to_wake) noexcept nogil:
        """Move the oldest entry and those that can join it to `batch`, and return their number.

        Entries whose deadline has passed are finished instead, and added to `to_wake`.
        """
        cdef int64_t rows = 0, time = now()
        cdef int count = 0
        cdef Entry* entry
        cdef Entry* following = self.head.next
        while following != &self.head and (not count or 0 < rows < self.max_rows):
            entry, following = following, following.next
            if entry.state.deadline <= time:
                entry.state.end_reason = EXPIRED
                self.unlink(entry)
                self.finish(entry, to_wake)
            elif not count or (
                rows + entry.job.rows.count <= self.max_rows
                and jobs_join(&batch[0].job, &entry.job, self.plan, &self.policy)
            ):
                if entry.state.queued == entry.state.entry_count:
                    self.record_wait(entry.state, time)
                self.unlink(entry)
                batch[count] = entry
                count += 1
                rows += entry.job.rows.count
        return count

    cdef void run_batch(self, Entry** batch, int count, Caller* caller) noexcept nogil:
        """Run a batch and finish its entries. The lock is released during the run."""
        cdef RequestState* to_wake = NULL
        cdef int64_t rows = 0
        for i in range(count):
            rows += batch[i].job.rows.count
        if rows < 0:
            rows = count_rows(batch[0].job.rows.feeds, self.plan.feed_count)
        (<int64_t*>self.size_counts.ptr)[min(max(rows, 0), self.largest_size)] += 1
        self.runners += 1
        pthread_mutex_unlock(&self.lock)
        cdef int64_t start = now()
        run_jobs(self.plan, <Job**>batch, count, &self.policy, caller)
        cdef int64_t nanoseconds = now() - start
        if self.fork_count != fork_count:  # a signal handler forked during the run
            self.init_lock()
        pthread_mutex_lock(&self.lock)
        count_runs(self.tally, self.plan, <Job**>batch, count, nanoseconds)
        for i in range(count):
            self.finish(batch[i], &to_wake)
        if to_wake != NULL:
            pthread_mutex_unlock(&self.lock)
            wake(to_wake)
            pthread_mutex_lock(&self.lock)
        self.runners -= 1

    cdef void drop(
        self, RequestState* state, EndReason reason, RequestState** to_wake
    ) noexcept nogil:
        """Finish a request's queued entries without running them."""
        for i in range(state.entry_count):
            if state.entries[i].next != NULL:
                state.end_reason = reason
                self.unlink(&state.entries[i])
                self.finish(&state.entries[i], to_wake)
        if self.closed:
            pthread_cond_broadcast(&self.has_work)

    cdef void unlink(self, Entry* entry) noexcept nogil:
        entry.previous.next = entry.next
        entry.next.previous = entry.previous
        entry.next = NULL
        self.queued_rows -= self.rows_occupied(entry)
        entry.state.queued -= 1
        if entry.state.queued == 0:
            self.queued_requests -= 1

    cdef void finish(self, Entry* entry, RequestState** to_wake) noexcept nogil:
        """Count an entry as finished.

        After a request's last entry, add the request to `to_wake` if a thread waits for it, and
        otherwise to the list for `take_finished`.
        """
        cdef RequestState* state = entry.state
        state.unfinished -= 1
        if state.unfinished:
            return
        if state.finished != NULL:
            state.next = to_wake[0]
            to_wake[0] = state
            return
        if self.unreported == NULL:
            pthread_cond_signal(&self.has_reports)
        state.next = NULL
        self.unreported_end[0] = state
        self.unreported_end = &state.next

    cdef void record_wait(self, RequestState* state, int64_t time) noexcept nogil:
        cdef int64_t wait = max(time - state.arrival, 0)
        cdef int bucket = 0
        while bucket < WAIT_BUCKETS - 1 and wait > 1000LL << bucket:
            bucket += 1
        self.totals.requests += 1
        self.totals.total_wait += wait
        self.totals.longest_wait = max(self.totals.longest_wait, wait)
        self.totals.waits[bucket] += 1
