"""The owner of a `TF_Session`, which may be closed at any moment from any thread."""

cimport cython

from tfcy cimport _capi as c
from tfcy._core.run_counter cimport (
    begin_run,
    close_run_counter,
    closed_error,
    end_run,
    free_run_counter,
    new_run_counter,
)
from tfcy._platform.stats cimport count_handles
from tfcy._platform.sync cimport atomic_add, atomic_load
from tfcy._platform.thread_wait cimport wait_for_threads
from tfcy._tensorflow.status cimport Status, borrow_buffer, c_string
from tfcy._values.ownership cimport release_arrays


cdef void cancel_runs(void* engine) noexcept nogil:
    cdef c.TF_Status* ignored = c.TF_NewStatus()
    c.TF_CloseSession((<Engine>engine).session, ignored)
    c.TF_DeleteStatus(ignored)


cdef void delete_session(void* engine) noexcept nogil:
    if atomic_load(&(<Engine>engine).waits_for_threads):
        wait_for_threads()
    cdef c.TF_Status* ignored = c.TF_NewStatus()
    c.TF_DeleteSession((<Engine>engine).session, ignored)
    c.TF_DeleteStatus(ignored)
    count_handles(-1)


@cython.final
cdef class Engine:
    """Owns one `TF_Session`. Every use of it stands between `begin_run` and `end_run`."""

    def __cinit__(self, GraphHandle graph not None, bytes config not None, target):
        cdef Status status = Status()
        cdef bytes c_target = c_string(target, "the target")
        cdef c.TF_SessionOptions* options = c.TF_NewSessionOptions()
        try:
            c.TF_SetTarget(options, c_target)
            c.TF_SetConfig(options, <const char*>config, len(config), status.ptr)
            status.check()
            self.run_counter = new_run_counter(True)
            with nogil:
                self.session = c.TF_NewSession(graph.ptr, options, status.ptr)
            status.check()
        finally:
            c.TF_DeleteSessionOptions(options)
        count_handles(1)
        self.run_counter.cancel, self.run_counter.destroy = cancel_runs, delete_session
        self.run_counter.resource = <void*>self
        self.graph = graph

    def __dealloc__(self):
        with nogil:
            free_run_counter(self.run_counter)

    def close(self):
        with nogil:
            close_run_counter(self.run_counter)
        release_arrays()

    def wait_for_threads_on_close(self):
        """Make `close` wait for threads that may still be in a kernel after their run has ended."""
        atomic_add(&self.waits_for_threads, 1)

    def devices(self):
        """Return the name, type and memory limit of each device."""
        cdef Status status = Status()
        if not begin_run(self.run_counter):
            raise closed_error()
        cdef c.TF_DeviceList* devices
        with nogil:
            devices = c.TF_SessionListDevices(self.session, status.ptr)
            end_run(self.run_counter)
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
    """How a run is executed: its engine, its serialized RunOptions, and the executor's name."""

    def __cinit__(
        self, Engine engine not None, bytes run_options not None, str executor, timeout_ms=0
    ):
        self.timeout_ms = timeout_ms
        self.engine = engine
        self.executor = executor
        self.run_options = run_options
        self.buffer = borrow_buffer(run_options)
        self.options = &self.buffer if run_options else NULL
