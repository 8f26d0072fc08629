"""Counts the runs in progress, so that closing, forking and exiting are safe."""

cimport cython
from cpython.pylifecycle cimport Py_AtExit
from libc.stdlib cimport calloc, free
from posix.unistd cimport usleep

from tfcy._platform.sync cimport (
    pthread_atfork,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)

from tfcy.errors import UnusableSessionError


cdef enum:
    POLL_MICROSECONDS = 100
    POLLS_AT_EXIT = 300_000  # about a minute, for a kernel that never returns

# The first session starts thread pools that serve the whole process. A forked child has their
# queues without their threads, so it would wait for ever, even in a session of its own.
cdef bint pools_started = False
forked_without_threads = False

cdef pthread_mutex_t counters_lock
cdef RunCounter counters  # the head of a ring
counters.previous = counters.next = &counters
pthread_mutex_init(&counters_lock, NULL)


cdef void lock_counters() noexcept nogil:
    pthread_mutex_lock(&counters_lock)


cdef void unlock_counters() noexcept nogil:
    pthread_mutex_unlock(&counters_lock)


cdef void after_fork() noexcept nogil:
    """Forget the runs and the closings of the parent's other threads, which the child lacks."""
    global forked_without_threads, fork_count
    fork_count += 1
    forked_without_threads = pools_started
    cdef RunCounter* counter = counters.next
    cdef int slot
    while counter != &counters:
        counter.closed = counter.close_requests
        for slot in range(THREAD_SLOTS):
            counter.runs[slot].count = 0
        counter = counter.next
    unlock_counters()


cdef bint has_runs(RunCounter* counter) noexcept nogil:
    cdef int slot
    for slot in range(THREAD_SLOTS):
        if atomic_load(&counter.runs[slot].count):
            return True
    return False


cdef void drain_at_exit() noexcept:
    """Cancel the runs of all sessions, and wait for them to end.

    A daemon thread's run would crash once the library's static destructors have begun. This is
    called before those, and after the last Python code, which may still use its models.
    """
    if forked_without_threads or not pools_started:
        return
    cdef int polls = 0
    pthread_mutex_lock(&counters_lock)
    cdef RunCounter* counter = counters.next
    while counter != &counters:
        if atomic_add(&counter.close_requests, 1) == 1 and counter.resource != NULL:
            counter.cancel(counter.resource)
        while has_runs(counter) and polls < POLLS_AT_EXIT:
            usleep(POLL_MICROSECONDS)
            polls += 1
        counter = counter.next
    pthread_mutex_unlock(&counters_lock)


pthread_atfork(lock_counters, unlock_counters, after_fork)
Py_AtExit(drain_at_exit)


cdef object closed_error():
    """Return the error for a session that is closed, or that did not survive a fork."""
    if not forked_without_threads:
        return UnusableSessionError("the session is closed")
    return UnusableSessionError(
        "this process was forked after it had made a session or run an op, and TensorFlow's "
        "threads do not survive a fork. Start workers with the 'spawn' or 'forkserver' method, "
        "as in multiprocessing.get_context('spawn'), or load the model only after forking."
    )


cdef RunCounter* new_run_counter(bint starts_tensorflow_threads) except NULL:
    """Return a new counter. Call this before making anything that uses TensorFlow's pools."""
    global pools_started
    if forked_without_threads:
        raise closed_error()
    pools_started |= starts_tensorflow_threads
    cdef RunCounter* counter = <RunCounter*>calloc(1, sizeof(RunCounter))
    if counter == NULL:
        raise MemoryError()
    pthread_mutex_lock(&counters_lock)
    counter.previous, counter.next = &counters, counters.next
    counter.next.previous = counter
    counters.next = counter
    pthread_mutex_unlock(&counters_lock)
    return counter


cdef void close_run_counter(RunCounter* counter) noexcept nogil:
    """Refuse new runs, cancel and wait for the current ones, and destroy the resource."""
    if forked_without_threads:
        return
    if atomic_add(&counter.close_requests, 1) == 1:
        if counter.resource != NULL:
            counter.cancel(counter.resource)
        while has_runs(counter):
            usleep(POLL_MICROSECONDS)
        if counter.resource != NULL:
            counter.destroy(counter.resource)
        atomic_add(&counter.closed, 1)
    while not atomic_load(&counter.closed):
        usleep(POLL_MICROSECONDS)


cdef void free_run_counter(RunCounter* counter) noexcept nogil:
    """Close the counter, and free it."""
    if counter == NULL or forked_without_threads:
        return
    close_run_counter(counter)
    pthread_mutex_lock(&counters_lock)
    counter.previous.next = counter.next
    counter.next.previous = counter.previous
    pthread_mutex_unlock(&counters_lock)
    free(counter)


@cython.final
cdef class RunGate:
    """Owns the counter of runs that use nothing of TensorFlow's."""

    def __cinit__(self):
        self.counter = new_run_counter(False)

    def __dealloc__(self):
        free_run_counter(self.counter)

    @property
    def closed(self):
        return atomic_load(&self.counter.close_requests) != 0

    def check(self):
        """Raise if a run would be refused."""
        if self.closed or forked_without_threads:
            raise closed_error()

    def close(self):
        """Refuse new runs, and wait for the current ones. A loop ends at its next iteration."""
        with nogil:
            close_run_counter(self.counter)
