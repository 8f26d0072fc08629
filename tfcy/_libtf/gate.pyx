"""Counts the threads inside TensorFlow, so that closing, forking and exiting are safe."""

from cpython.pylifecycle cimport Py_AtExit
from libc.stdlib cimport calloc, free
from posix.unistd cimport usleep

from tfcy cimport _capi as c
from tfcy._platform.stats cimport count_handles
from tfcy._platform.stragglers cimport wait_for_stragglers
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
pools_lost = False

cdef pthread_mutex_t gates_lock
cdef Gate gates  # the head of a ring
gates.previous = gates.next = &gates
pthread_mutex_init(&gates_lock, NULL)


cdef void after_fork() noexcept nogil:
    global pools_lost
    pools_lost = pools_started


cdef bint has_users(Gate* gate) noexcept nogil:
    cdef int slot
    for slot in range(THREAD_SLOTS):
        if atomic_load(&gate.users[slot].count):
            return True
    return False


cdef void drain_at_exit() noexcept:
    # A daemon thread's run would crash once the library's static destructors have begun. This
    # comes before those, and after Python's last code, which may still use its models.
    if pools_lost or not pools_started:
        return
    cdef c.TF_Status* ignored = c.TF_NewStatus()
    cdef int polls = 0
    pthread_mutex_lock(&gates_lock)
    cdef Gate* gate = gates.next
    while gate != &gates:
        if atomic_add(&gate.closers, 1) == 1 and gate.session != NULL:
            c.TF_CloseSession(gate.session, ignored)
        while has_users(gate) and polls < POLLS_AT_EXIT:
            usleep(POLL_MICROSECONDS)
            polls += 1
        gate = gate.next
    pthread_mutex_unlock(&gates_lock)
    c.TF_DeleteStatus(ignored)


pthread_atfork(NULL, NULL, after_fork)
Py_AtExit(drain_at_exit)


cdef object refusal():
    if not pools_lost:
        return UnusableSessionError("the session is closed")
    return UnusableSessionError(
        "this process was forked after it had made a session or run an op, and TensorFlow's "
        "threads do not survive a fork. Start workers with the 'spawn' or 'forkserver' method, "
        "as in multiprocessing.get_context('spawn'), or load the model only after forking."
    )


cdef Gate* open_gate() except NULL:
    """Call this before making anything that uses TensorFlow's thread pools."""
    global pools_started
    if pools_lost:
        raise refusal()
    pools_started = True
    cdef Gate* gate = <Gate*>calloc(1, sizeof(Gate))
    if gate == NULL:
        raise MemoryError()
    pthread_mutex_lock(&gates_lock)
    gate.previous, gate.next = &gates, gates.next
    gate.next.previous = gate
    gates.next = gate
    pthread_mutex_unlock(&gates_lock)
    return gate


cdef void close_gate(Gate* gate) noexcept nogil:
    """Refuse new users, cancel and wait for the current ones, and delete the session."""
    cdef c.TF_Status* ignored
    if pools_lost or gate.session == NULL:
        return
    if atomic_add(&gate.closers, 1) == 1:
        ignored = c.TF_NewStatus()
        c.TF_CloseSession(gate.session, ignored)
        while has_users(gate):
            usleep(POLL_MICROSECONDS)
        if atomic_load(&gate.may_straggle):
            wait_for_stragglers()
        c.TF_DeleteSession(gate.session, ignored)
        c.TF_DeleteStatus(ignored)
        count_handles(-1)
        atomic_add(&gate.closed, 1)
    while not atomic_load(&gate.closed):
        usleep(POLL_MICROSECONDS)


cdef void free_gate(Gate* gate) noexcept nogil:
    if gate == NULL or pools_lost:
        return
    close_gate(gate)
    pthread_mutex_lock(&gates_lock)
    gate.previous.next = gate.next
    gate.next.previous = gate.previous
    pthread_mutex_unlock(&gates_lock)
    free(gate)
