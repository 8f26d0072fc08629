# cython: boundscheck=False, wraparound=False, cdivision=True, infer_types=True
"""`PendingRequest`: one request in a `Queue`, from its values to its result."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport INT32_MAX, int64_t
from libc.stdlib cimport calloc, free

from tfcy._batching.gather cimport Slice
from tfcy._batching.merge cimport Job, Splitter, describe_job, job_error, release_job
from tfcy._batching.queue cimport CANCELLED, EXPIRED, Entry, Queue, RequestState
from tfcy._platform.clock cimport NEVER, now
from tfcy._platform.stats cimport count_copy
from tfcy._run.plan cimport Plan
from tfcy._values.feed cimport Feed, detach, discard
from tfcy._values.ownership cimport release_arrays

import numpy as np

from tfcy._batching.queue import fork_error
from tfcy.errors import CancelledError, DeadlineExceededError, InvalidArgumentError


cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    enum:
        PY_LOCK_ACQUIRED


cdef enum:
    SIGNAL_CHECK_MICROSECONDS = 100_000  # for a signal that another thread received


@cython.final
@cython.no_gc  # the queue's threads read it, so the collector must not clear it
cdef class PendingRequest:
    """A request whose values have been checked, and later its result.

    `timeout` is in seconds. With `copy`, the request's arrays are copied, so the caller may change
    them at once.

    It enters the queue once, in one of two ways. After `post`, `Queue.take_finished` reports it.
    After `send`, the sender must call `wait` or `abandon`.
    """

    cdef Queue queue
    cdef Feed* feeds
    cdef int feed_count
    cdef RequestState state
    cdef PyThread_type_lock lock
    # True from `send` until `wait` or `abandon` ends. Meanwhile it holds a reference to itself.
    cdef bint awaited

    def __cinit__(self, Queue queue not None, request, timeout=None, bint copy=False):
        self.queue = queue
        self.state.owner = <PyObject*>self
        self.state.deadline = NEVER if timeout is None else now() + <int64_t>(timeout * 1e9)
        cdef Plan plan = queue.plan
        self.feeds = <Feed*>calloc(plan.feed_count + 1, sizeof(Feed))
        if self.feeds == NULL:
            raise MemoryError()
        self.feed_count = plan.feed_count
        plan.bind(request, self.feeds)
        if copy:
            for i in range(plan.feed_count):
                detach(&self.feeds[i])

        cdef int64_t deadline = 0 if timeout is None else self.state.deadline
        cdef Job whole = Job(Slice(NULL, 0, 0, False), 0, NULL, 0, deadline)
        describe_job(&whole, plan, self.feeds, queue.policy_for(self.feeds))
        self.make_entries(whole)

    cdef int make_entries(self, Job job) except -1:
        """Make one entry for the request's job, or several if it has more rows than a batch."""
        cdef int64_t first, step = self.queue.max_rows, rows = job.rows.count
        cdef int64_t piece, pieces = (rows - 1) // step + 1 if rows > step else 1
        if pieces <= INT32_MAX:
            self.state.entries = <Entry*>calloc(pieces, sizeof(Entry))
        if self.state.entries == NULL:
            raise MemoryError(f"no memory to split {rows} rows")
        self.state.entry_count = pieces
        for piece in range(pieces):
            if pieces > 1:
                first = piece * step
                job.rows = Slice(self.feeds, first, min(step, rows - first), False)
            self.state.entries[piece] = Entry(job, NULL, NULL, &self.state)
        return 0

    def __dealloc__(self):
        self.clear()
        if self.lock != NULL:
            PyThread_free_lock(self.lock)
        free(self.state.entries)

    cdef void clear(self) noexcept:
        """Release the request's feeds and its references to batches."""
        cdef Feed* feeds = self.feeds
        if feeds == NULL:
            return
        self.feeds = NULL
        for i in range(self.state.entry_count):
            release_job(&self.state.entries[i].job)
        for i in range(self.feed_count):
            discard(&feeds[i])
        free(feeds)
        release_arrays()

    @property
    def deadline(self):
        """The deadline, in nanoseconds of the monotonic clock."""
        return self.state.deadline

    @property
    def overdue(self):
        return now() >= self.state.deadline

    @property
    def begun(self):
        return self.queue.has_begun(&self.state)

    @property
    def cancelled(self):
        return self.state.end_reason == CANCELLED

    def post(self):
        """Queue the request, for `Queue.take_finished` to report."""
        self.queue.put(&self.state, False)

    cpdef send(self, bint may_run_here=False):
        """Queue the request, for the caller to `wait` for."""
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.state.finished = self.lock
        self.queue.put(&self.state, may_run_here)
        Py_INCREF(self)
        self.awaited = True

    def call(self):
        """Queue the request, wait, and return its result."""
        # A run on this thread could not be given up at a deadline.
        self.send(self.state.deadline == NEVER)
        try:
            if not self.wait():
                raise self.expire()
        finally:
            self.abandon()
        return self.result()

    cpdef bint wait(self, bint block=True) except -1:
        """Tell whether it has finished. With `block`, wait for that or for the deadline."""
        cdef long long limit = 0
        cdef int status
        if self.queue.lacks_threads():
            raise fork_error()
        while self.awaited:
            if limit:
                with nogil:
                    status = PyThread_acquire_lock_timed(self.lock, limit, True)
            else:
                status = PyThread_acquire_lock_timed(self.lock, 0, False)
            if status == PY_LOCK_ACQUIRED:
                self.awaited = False
                Py_DECREF(self)
                break
            PyErr_CheckSignals()
            if self.queue.lacks_threads():  # a signal handler has forked
                raise fork_error()
            limit = min((self.state.deadline - now()) // 1000, <int64_t>SIGNAL_CHECK_MICROSECONDS)
            if not block or limit <= 0:
                return False
        return True

    cpdef abandon(self):
        """Give up a request that was sent. If it is running, `take_finished` will report it."""
        if not self.awaited:
            return
        self.awaited = False
        self.queue.withdraw(&self.state, CANCELLED, False)
        if not self.queue.abandon(&self.state):
            with nogil:
                PyThread_acquire_lock(self.lock, WAIT_LOCK)  # it is about to be released
            Py_DECREF(self)

    def cancel(self):
        """Withdraw the request unless it has begun, and return whether it was withdrawn."""
        return self.queue.withdraw(&self.state, CANCELLED, True)

    def expire(self):
        """Withdraw the entries that have not begun, and return the error for a missed deadline."""
        self.queue.withdraw(&self.state, EXPIRED, False)
        return DeadlineExceededError("the request's timeout passed before its result was ready")

    cpdef result(self):
        """Return the result or raise the error of a finished request, once."""
        cdef Plan plan = self.queue.plan
        cdef Entry* entries = self.state.entries
        try:
            if self.state.end_reason == EXPIRED:
                raise self.expire()
            if self.state.end_reason == CANCELLED:
                raise CancelledError("the request was cancelled before it ran")
            for i in range(self.state.entry_count):
                error = job_error(plan, &entries[i].job)
                if error is not None:
                    raise error
            splitter = Splitter(plan)
            if self.state.entry_count == 1:
                return splitter.result(&entries.job)
            pieces = []
            for i in range(self.state.entry_count):
                splitter.fill(&entries[i].job)
                pieces.append(splitter.arrays.copy())
            labels = [label for label, _ in plan.outputs]
            return plan.nest.pack(NULL, list(map(concatenate, labels, zip(*pieces))))
        finally:
            error = None  # its traceback would form a cycle with this frame
            self.clear()


def concatenate(label, pieces):
    """Join the pieces of one output of a request that was split."""
    shapes = {piece.shape[1:] for piece in pieces}
    if len(shapes) > 1:
        raise InvalidArgumentError(
            f"the request was split, and {label} has rows of the shapes {sorted(shapes)}"
        )
    joined = np.concatenate(pieces)
    count_copy(joined.nbytes)
    return joined
