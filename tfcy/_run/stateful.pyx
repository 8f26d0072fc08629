# cython: boundscheck=False, wraparound=False, cdivision=True
"""The executable of a signature that uses the state of a model without a session.

A run computes new values from those that it holds, or new rows for them. It stores them all at
once if it succeeds.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy
from posix.unistd cimport usleep

from tfcy._backends.caller cimport check_signals, is_interrupted
from tfcy._backends.executable cimport (
    DECLINED,
    DONE,
    FAILED,
    NO_MEMORY,
    REFUSED,
    Executable,
    Outcome,
    Run,
    limit_run,
)
from tfcy._core.status cimport CODE_CANCELLED, CODE_DEADLINE_EXCEEDED, set_status
from tfcy._cpu.weights cimport Contents, Weight, item_at, new_contents, release_contents
from tfcy._platform.clock cimport now
from tfcy._platform.sync cimport (
    atomic_load,
    pthread_cond_signal,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    wait_until,
)
from tfcy._run.state_store cimport StateStore, hold, this_thread
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result, Target, release_result
from tfcy._values.ownership cimport Layout, copy_block


cdef enum:
    WAIT_NANOSECONDS = 20_000_000  # between two looks at the signals
    POLL_MICROSECONDS = 20
    COPIED_BYTES_PER_NANOSECOND = 2


cdef struct Attempt:  # one run of the executable that has no effects
    Run run
    Contents** held  # the values that are fed
    Contents** made  # the new values, and then any copies that are to be patched
    int64_t commits  # the store's, when they were taken
    bint has_turn, commits_values


@cython.final
cdef class StatefulRun(Executable):
    """Runs `pure`, whose last feeds and results are variables, as the `StateUse` in `use` says.

    Without `commits`, it drops the new values. A call that it declines has written nothing.
    """

    cdef Executable pure
    cdef StateStore store
    cdef tuple fed, written  # of weights. Those that are patched come last.
    cdef int fed_count, written_count, whole_count
    cdef bint commits, reads_weights
    cdef int64_t timeout  # in nanoseconds, or 0

    def __cinit__(
        self, Executable pure not None, StateStore store not None, use, bint commits,
        int64_t timeout_ms,
    ):
        self.pure, self.store, self.timeout = pure, store, timeout_ms * 1_000_000
        self.fed = tuple([<Weight?>store.weights[identity] for identity in use.fed])
        self.written = tuple([self.fed[position] for position in [*use.written, *use.patched]])
        self.fed_count, self.written_count = len(self.fed), len(self.written)
        self.whole_count, self.reads_weights = len(use.written), use.reads_weights
        self.commits = commits and self.written_count
        self.backend, self.executor = pure.backend, pure.executor
        self.feed_count = pure.feed_count - self.fed_count
        self.result_count = pure.result_count - self.written_count - len(use.patched)
        if self.feed_count < 0 or self.result_count < 0:
            raise ValueError("the executable has too few feeds or results")

    cdef Outcome run(self, Run* run) noexcept nogil:
        if self.timeout:  # Waiting for its turn counts.
            limit_run(run, now() + self.timeout)
        cdef bint is_outdated
        cdef Outcome outcome = self.attempt(run, True, self.commits, &is_outdated)
        while is_outdated:
            outcome = self.attempt(run, True, True, &is_outdated)
        return outcome

    cdef Outcome try_run(self, Run* run) noexcept nogil:
        cdef bint is_outdated
        return self.attempt(run, False, self.commits, &is_outdated)

    cdef Outcome attempt(
        self, Run* run, bint may_wait, bint takes_turn, bint* is_outdated
    ) noexcept nogil:
        """Run once. Decline and set `is_outdated` if a write meanwhile has spoiled the results.

        In this run's own turn, only a signal handler can have written.
        """
        cdef int i, feed_count = self.pure.feed_count, result_count = self.pure.result_count
        cdef Feed* feeds = <Feed*>calloc(
            1,
            feed_count * sizeof(Feed) + result_count * sizeof(Result)
            + (self.fed_count + self.written_count) * sizeof(Contents*),
        )
        is_outdated[0] = False
        if feeds == NULL:
            return NO_MEMORY
        cdef Result* results = <Result*>(feeds + feed_count)
        cdef Contents** held = <Contents**>(results + result_count)
        cdef Attempt own = Attempt(
            Run(feeds, results, run.status, run.caller, NULL, NULL, run.deadline),
            held, held + self.fed_count, 0, False, False,
        )
        cdef Outcome outcome = self.begin(&own, may_wait, takes_turn)
        if outcome == DONE:
            if self.feed_count:
                memcpy(feeds, run.feeds, self.feed_count * sizeof(Feed))
            for i in range(self.fed_count):
                describe(&feeds[self.feed_count + i], held[i])
            outcome = self.pure.run(&own.run) if may_wait else self.pure.try_run(&own.run)
        # The caller will refuse results that do not fit its arrays, so that call fails too.
        if outcome == DONE and self.commits and all_fit(run.targets, results, self.result_count):
            outcome, own.commits_values = self.prepare(&own, run), True
        if own.has_turn or (outcome == DONE and (self.commits or self.reads_weights)):
            outcome = self.end(&own, outcome, may_wait, is_outdated)
        for i in range(result_count):
            if outcome == DONE and i < self.result_count:
                run.results[i] = results[i]
            else:
                release_result(&results[i])
        for i in range(self.fed_count + self.written_count):
            release_contents(held[i])
        free(feeds)
        return outcome

    cdef Outcome begin(self, Attempt* own, bint may_wait, bint takes_turn) noexcept nogil:
        """Take the values of the variables that are fed."""
        cdef unsigned long thread = this_thread()
        cdef Outcome outcome = DONE
        pthread_mutex_lock(self.store.mutex)
        # A signal handler cannot wait for the run that it has interrupted.
        while takes_turn and self.store.writer not in (0, thread) and outcome == DONE:
            outcome = self.wait(&own.run) if may_wait else DECLINED
        if outcome == DONE and not hold(<void*>self.fed, self.fed_count, own.held):
            outcome = REFUSED
        if outcome == DONE and takes_turn and not self.store.writer:
            self.store.writer, own.has_turn = thread, True
        own.commits = self.store.commits
        pthread_mutex_unlock(self.store.mutex)
        return outcome

    cdef Outcome wait(self, Run* run) noexcept nogil:
        """Wait a while for another run's turn to end. This takes the lock held."""
        cdef int64_t limit = now() + WAIT_NANOSECONDS
        if self.timeout:
            limit = min(limit, run.deadline)
        wait_until(&self.store.turn_ended, self.store.mutex, limit)
        if self.timeout and now() >= run.deadline:
            set_status(run.status, CODE_DEADLINE_EXCEEDED, b"the run outlasted its timeout")
            return FAILED
        if run.caller == NULL or not self.store.writer:
            return DONE
        pthread_mutex_unlock(self.store.mutex)
        check_signals(run.caller)
        pthread_mutex_lock(self.store.mutex)
        return check_not_interrupted(run)

    cdef Outcome prepare(self, Attempt* own, Run* run) noexcept nogil:
        """Do all that may fail before the new values are stored."""
        cdef Result* values = own.run.results + self.result_count
        cdef int i
        for i in range(self.whole_count):
            if not (<Weight>item_at(<void*>self.written, i)).fits(&values[i]):
                return DECLINED
            own.made[i] = new_contents(&values[i])
            if own.made[i] == NULL:
                return NO_MEMORY
        return check_not_interrupted(run)

    cdef Outcome end(
        self, Attempt* own, Outcome outcome, bint may_wait, bint* is_outdated
    ) noexcept nogil:
        """Store any new values of a run that is `DONE`, and end its turn."""
        pthread_mutex_lock(self.store.mutex)
        is_outdated[0] = outcome == DONE and self.store.commits != own.commits
        if is_outdated[0]:
            outcome = DECLINED
        elif outcome == DONE and own.commits_values:
            outcome = DECLINED if self.store.is_sealed else self.commit(own, may_wait)
        if own.has_turn:
            self.store.writer = 0
            pthread_cond_signal(&self.store.turn_ended)
        pthread_mutex_unlock(self.store.mutex)
        return outcome

    cdef Outcome commit(self, Attempt* own, bint may_wait) noexcept nogil:
        """Store all new values or none. This needs the lock."""
        cdef Outcome outcome
        cdef int i
        for i in range(self.whole_count, self.written_count):
            outcome = self.prepare_patch(own, i, may_wait)
            if outcome != DONE:
                return outcome
        self.store.commits += 1
        for i in range(self.written_count):
            (<Weight>item_at(<void*>self.written, i)).exchange(&own.made[i])
        for i in range(self.whole_count, self.written_count):
            apply_patch((<Weight>item_at(<void*>self.written, i)).contents, self.patch(own, i))
        return DONE

    cdef const Result* patch(self, Attempt* own, int position) noexcept nogil:
        """Return the two results that are the patch of one of `written`."""
        return own.run.results + self.result_count + 2 * position - self.whole_count

    cdef Outcome prepare_patch(self, Attempt* own, int position, bint may_wait) noexcept nogil:
        """Wait until only the store and this run hold a variable's value, or else copy it.

        No other run can take it meanwhile, since this has the lock.
        """
        cdef void* weight = item_at(<void*>self.written, position)
        cdef Contents* contents = (<Weight>weight).contents
        if not patch_fits(contents, self.patch(own, position)):
            return DECLINED
        cdef Result copy = contents.result
        cdef int64_t limit = now() + copy.nbytes // COPIED_BYTES_PER_NANOSECOND
        while True:
            self.store.ring.drop_idle_readers(<Weight>weight)
            if atomic_load(&contents.holders) == 2:
                return DONE
            if not may_wait:
                return DECLINED
            if now() > limit:
                break
            usleep(POLL_MICROSECONDS)
        cdef Layout layout = Layout(copy.dtype, copy.rank, &copy.dims[0], copy.nbytes)
        copy.block = copy_block(&layout, contents.data)
        if copy.block != NULL:
            own.made[position] = new_contents(&copy)
        return NO_MEMORY if own.made[position] == NULL else DONE


cdef bint all_fit(const Target* targets, const Result* results, int count) noexcept nogil:
    cdef int i
    for i in range(count if targets != NULL else 0):
        if targets[i].is_given and (
            targets[i].rank != results[i].rank
            or memcmp(targets[i].dims, results[i].dims, results[i].rank * sizeof(int64_t))
        ):
            return False
    return True


cdef bint patch_fits(const Contents* contents, const Result* patch) noexcept nogil:
    """Tell whether a patch, which is the values and the numbers of rows, lies within a value."""
    cdef const int64_t* rows = <const int64_t*>patch[1].block
    cdef int64_t i, count = patch[1].nbytes // sizeof(int64_t), length = contents.result.dims[0]
    for i in range(count):
        if not 0 <= rows[i] < length:
            return False
    return patch[0].nbytes == <size_t>count * (contents.result.nbytes // length)


cdef void apply_patch(Contents* contents, const Result* patch) noexcept nogil:
    cdef const int64_t* rows = <const int64_t*>patch[1].block
    cdef const char* values = <const char*>patch[0].block
    cdef size_t row_bytes = contents.result.nbytes // contents.result.dims[0]
    cdef int64_t i
    # Of a repeated row, the first counts.
    for i in reversed(range(<int64_t>(patch[1].nbytes // sizeof(int64_t)))):
        memcpy(contents.data + rows[i] * row_bytes, values + i * row_bytes, row_bytes)


cdef Outcome check_not_interrupted(Run* run) noexcept nogil:
    if not is_interrupted(run.caller):
        return DONE
    set_status(run.status, CODE_CANCELLED, b"a signal interrupted the run")
    return FAILED


cdef inline void describe(Feed* feed, Contents* contents) noexcept nogil:
    cdef Result* value = &contents.result
    feed.data = contents.data
    feed.layout = Layout(value.dtype, value.rank, &value.dims[0], value.nbytes)
