"""The owner of a `TF_Session`, which may be closed at any moment from any thread."""

cimport cython
from posix.unistd cimport usleep

from tfcy cimport _capi as c
from tfcy._ownership cimport release_arrays
from tfcy._stats cimport count_handles
from tfcy._status cimport Status, borrow_buffer, c_string
from tfcy._sync cimport atomic_add, atomic_load, pthread_atfork

from tfcy.errors import _UnusableSessionError

# The first session starts thread pools that serve the whole process. A forked child has their
# queues without their threads, so it would wait for ever, even in a session of its own.
cdef bint pools_started = False
cdef bint pools_lost = False


cdef void after_fork() noexcept nogil:
    global pools_lost
    pools_lost = pools_started


pthread_atfork(NULL, NULL, after_fork)


cdef object fork_error():
    return _UnusableSessionError(
        "this process was forked after a TensorFlow session had been made, and TensorFlow's "
        "threads do not survive a fork. Start workers with the 'spawn' or 'forkserver' method, "
        "as in multiprocessing.get_context('spawn'), or load the model only after forking."
    )


cdef void shut_down(c.TF_Session* session, int64_t* users) noexcept nogil:
    # Closing cancels the runs that wait. Deleting before the last has returned would crash it.
    cdef c.TF_Status* ignored = c.TF_NewStatus()
    c.TF_CloseSession(session, ignored)
    while atomic_load(users):
        usleep(100)
    c.TF_DeleteSession(session, ignored)
    c.TF_DeleteStatus(ignored)
    count_handles(-1)


@cython.final
cdef class Engine:
    """One `TF_Session`. Every use of `ptr` stands between `enter` and `leave`."""

    def __cinit__(self, GraphHandle graph not None, bytes config not None, target):
        global pools_started
        if pools_lost:
            raise fork_error()
        cdef Status status = Status()
        cdef bytes c_target = c_string(target, "the target")
        cdef c.TF_SessionOptions* options = c.TF_NewSessionOptions()
        try:
            c.TF_SetTarget(options, c_target)
            c.TF_SetConfig(options, <const char*>config, len(config), status.ptr)
            status.check()
            pools_started = True
            with nogil:
                self.ptr = c.TF_NewSession(graph.ptr, options, status.ptr)
            status.check()
        finally:
            c.TF_DeleteSessionOptions(options)
        count_handles(1)
        self.graph = graph

    def __dealloc__(self):
        if self.ptr != NULL and not self.closers and not pools_lost:
            with nogil:
                shut_down(self.ptr, &self.users)

    cdef bint enter(self) noexcept nogil:
        atomic_add(&self.users, 1)
        if atomic_load(&self.closers) or pools_lost:
            self.leave()
            return False
        return True

    cdef void leave(self) noexcept nogil:
        atomic_add(&self.users, -1)

    cdef object refusal(self):
        """Return the reason why `enter` failed."""
        return fork_error() if pools_lost else _UnusableSessionError("the session is closed")

    def close(self):
        """Refuse new runs, cancel and wait for the current ones, and free the session."""
        if pools_lost:
            return
        with nogil:
            if atomic_add(&self.closers, 1) == 1:
                shut_down(self.ptr, &self.users)
                atomic_add(&self.deleted, 1)
            while not atomic_load(&self.deleted):
                usleep(100)
        release_arrays()

    def devices(self):
        """Return the name, type and memory limit of each device."""
        cdef Status status = Status()
        if not self.enter():
            raise self.refusal()
        cdef c.TF_DeviceList* devices
        with nogil:
            devices = c.TF_SessionListDevices(self.ptr, status.ptr)
            self.leave()
        try:
            status.check()
            return [
                (
                    c.TF_DeviceListName(devices, i, status.ptr).decode(),
                    c.TF_DeviceListType(devices, i, status.ptr).decode(),
                    c.TF_DeviceListMemoryBytes(devices, i, status.ptr),
                )
                for i in range(c.TF_DeviceListCount(devices))
            ]
        finally:
            c.TF_DeleteDeviceList(devices)


@cython.final
cdef class Route:
    """Where a run goes: an engine, serialized RunOptions, and the name for that choice."""

    def __cinit__(self, Engine engine not None, bytes run_options not None, str executor):
        self.engine = engine
        self.executor = executor
        self.run_options = run_options
        self.buffer = borrow_buffer(run_options)
        self.options = &self.buffer if run_options else NULL
