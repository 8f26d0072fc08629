# cython: boundscheck=False, wraparound=False
"""The executable that calls `TF_SessionRun`."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tfcy cimport _capi as c
from tfcy._backends.executable cimport DONE, FAILED, NO_MEMORY, REFUSED, Outcome, Run
from tfcy._backends.variables cimport VariableState, reclaim
from tfcy._core.run_counter cimport RunCounter, begin_run, end_run
from tfcy._core.status cimport CODE_OK, Status, clear_status, set_status
from tfcy._platform.clock cimport now
from tfcy._platform.denormals cimport FLUSH_BITS, float_mode, set_float_mode
from tfcy._platform.stats cimport count_tensors
from tfcy._platform.sync cimport atomic_add, atomic_swap_pointer
from tfcy._tensorflow.graph cimport GraphHandle
from tfcy._values.feed cimport close_feed, open_feed
from tfcy._values.fetch cimport (
    BORROWED,
    MAYBE_MUTABLE,
    MAYBE_SHARED,
    READ_ONLY,
    Result,
    make_exclusive,
    release_result,
    to_array,
)
from tfcy._values.ownership cimport copy_tensor


cdef enum:
    STACK_TENSORS = 64
    OPTIONS_BYTES = 128
    FIELD_BYTES = 11  # a tag and a varint
    TIMEOUT_TAG = 2 << 3  # RunOptions.timeout_in_ms

cdef dict SHARINGS = {
    "shared": MAYBE_SHARED, "mutable": MAYBE_MUTABLE, "read-only": READ_ONLY, "borrowed": BORROWED
}


@cython.final
cdef class SessionRun(Executable):
    """Runs fixed feeds, fetches and targets in a TensorFlow session.

    Its results are the `fetches`, and then copies of the feeds at the positions in `echoes`.
    `sharing` names what else may hold a fetched buffer. `written` and `by_rows` are the states of
    the variables that it may write, and whose rows it may gather or scatter. With `is_traced` it
    may run only once, and keeps that run's RunMetadata.
    """

    def __cinit__(
        self,
        Route route not None,
        list feeds not None,
        list fetches not None,
        list echoes not None,
        list targets not None,
        str sharing not None,
        list written not None,
        list by_rows not None,
        bint is_traced=False,
    ):
        cdef GraphHandle graph = route.engine.graph
        self.backend, self.executor, self.route = "tensorflow", route.executor, route
        self.feed_ports, self.feed_count = graph.outputs(feeds), len(feeds)
        self.fetch_ports, self.fetch_count = graph.outputs(fetches), len(fetches)
        self.echoes = Scratch(len(echoes), sizeof(int))
        self.result_count = len(fetches + echoes)
        for i, position in enumerate(echoes):
            if not 0 <= position < self.feed_count:
                raise IndexError(f"there is no feed {position} to echo")
            (<int*>self.echoes.ptr)[i] = position
        self.targets, self.target_count = graph.operations(targets), len(targets)
        self.sharing = SHARINGS[sharing]
        self.written, self.written_count = list_states(written), len(written)
        self.by_rows, self.by_rows_count = list_states(by_rows), len(by_rows)
        self.states = (*written, *by_rows)
        self.trace = Buffer() if is_traced else None

    def __dealloc__(self):
        if self.idle_status != NULL:
            c.TF_DeleteStatus(<c.TF_Status*>self.idle_status)

    def read_trace(self):
        return b"" if self.trace is None else self.trace.read()

    def fetch(self):
        """Run it without feeds, and return its results. After a failure there are none."""
        cdef Scratch results = Scratch(self.result_count, sizeof(Result))
        cdef Status status = Status(CODE_OK, NULL)
        cdef Run run = Run(NULL, <Result*>results.ptr, &status, NULL, NULL, NULL, 0)
        cdef bint is_done = False
        cdef int i
        if not self.feed_count:
            with nogil:
                is_done = self.run(&run) == DONE
        try:
            if not is_done:
                return []
            return [to_array(&run.results[i]) for i in range(self.result_count)]
        finally:
            clear_status(&status)
            for i in range(self.result_count):
                release_result(&run.results[i])

    cdef Outcome run(self, Run* run) noexcept nogil:
        cdef c.TF_Tensor* on_stack[STACK_TENSORS]
        cdef c.TF_Tensor** tensors = on_stack
        if self.feed_count + self.fetch_count > STACK_TENSORS:
            tensors = <c.TF_Tensor**>calloc(self.feed_count + self.fetch_count, sizeof(void*))
            if tensors == NULL:
                return NO_MEMORY
        cdef Outcome outcome = run_with(self, run, tensors, tensors + self.feed_count)
        if tensors != on_stack:
            free(tensors)
        return outcome


cdef Scratch list_states(list states):
    """Return the addresses of variables' states, for reading without the GIL."""
    cdef Scratch addresses = Scratch(len(states), sizeof(void*))
    for i, state in enumerate(states):
        (<void**>addresses.ptr)[i] = <void*><VariableState?>state
    return addresses


cdef bint shorten_timeout(
    c.TF_Buffer* target, const c.TF_Buffer* options, int64_t timeout_ms, int64_t deadline
) noexcept nogil:
    """Copy serialized RunOptions with a shorter timeout after them, since the last one counts."""
    cdef int64_t left = max((deadline - now()) // 1_000_000, 0) + 1
    if left >= timeout_ms or options.length + FIELD_BYTES > OPTIONS_BYTES:
        return False
    cdef unsigned char* data = <unsigned char*>target.data
    cdef size_t size = options.length
    memcpy(data, options.data, size)
    data[size] = TIMEOUT_TAG
    while left:
        size += 1
        data[size] = (left & 127) | (128 if left > 127 else 0)
        left >>= 7
    target.length = size + 1
    return True


cdef inline Outcome run_with(
    SessionRun self, Run* run, c.TF_Tensor** inputs, c.TF_Tensor** outputs
) noexcept nogil:
    cdef RunCounter* counter = self.route.engine.run_counter
    cdef int i
    for i in range(self.feed_count):
        if not open_feed(&run.feeds[i]):
            return NO_MEMORY
        inputs[i] = run.feeds[i].tensor
    for i in range(self.fetch_count):
        outputs[i] = NULL
    cdef char room[OPTIONS_BYTES]
    cdef c.TF_Buffer shortened = c.TF_Buffer(&room[0], 0, NULL)
    cdef const c.TF_Buffer* options = self.route.options
    if run.deadline and shorten_timeout(&shortened, options, self.route.timeout_ms, run.deadline):
        options = &shortened
    cdef c.TF_Buffer* metadata = NULL
    if self.trace is not None:
        metadata = self.trace.ptr
    elif run.caller != NULL:
        metadata = run.caller.metadata
    if not begin_run(counter):
        return REFUSED
    for i in range(self.by_rows_count):
        reclaim(<VariableState>(<void**>self.by_rows.ptr)[i])
    cdef c.TF_Status* status = <c.TF_Status*>atomic_swap_pointer(&self.idle_status, NULL)
    if status == NULL:
        status = c.TF_NewStatus()
    cdef uint64_t mode = float_mode()
    set_float_mode(mode | FLUSH_BITS)
    if self.fetch_count or self.target_count:  # TensorFlow refuses a run with nothing to do
        c.TF_SessionRun(
            self.route.engine.session, options,
            <c.TF_Output*>self.feed_ports.ptr, inputs, self.feed_count,
            <c.TF_Output*>self.fetch_ports.ptr, outputs, self.fetch_count,
            <const c.TF_Operation**>self.targets.ptr, self.target_count,
            metadata, status,
        )
    set_float_mode(mode)
    for i in range(self.written_count):  # even a run that failed may have written
        atomic_add(&(<VariableState>(<void**>self.written.ptr)[i]).writes, 1)
    end_run(counter)
    cdef int fetched = 0
    for i in range(self.fetch_count):
        run.results[i].tensor = outputs[i]
        fetched += outputs[i] != NULL
    count_tensors(fetched)
    cdef int code = <int>c.TF_GetCode(status)
    if code == CODE_OK:
        status = <c.TF_Status*>atomic_swap_pointer(&self.idle_status, status)
    else:
        set_status(run.status, code, c.TF_Message(status))
    if status != NULL:
        c.TF_DeleteStatus(status)
    if code != CODE_OK:
        return FAILED
    for i in range(self.fetch_count):
        if not make_exclusive(&run.results[i].tensor, self.sharing):
            return NO_MEMORY
    for i in range(self.fetch_count, self.result_count):
        run.results[i].tensor = copy_tensor(inputs[(<int*>self.echoes.ptr)[i - self.fetch_count]])
        if run.results[i].tensor == NULL:
            return NO_MEMORY
    for i in range(self.feed_count):
        if run.feeds[i].layout.dtype != c.TF_STRING:  # a result may hold views of those
            close_feed(&run.feeds[i])
    return DONE
