# cython: boundscheck=False, wraparound=False, cdivision=True
"""A fixed set of feeds, fetches and targets, resolved once, and the loop that runs it."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from tfcy cimport _capi as c
from tfcy._platform.clock cimport NEVER, check_signals
from tfcy._platform.denormals cimport FLUSH_BITS, float_mode, set_float_mode
from tfcy._values.feed cimport FeedSpec, close_feed, discard, open_feed, prepare
from tfcy._values.fetch cimport MAYBE_MUTABLE, MAYBE_SHARED, READ_ONLY, claim
from tfcy._libtf.gate cimport Gate, enter, leave, refusal
from tfcy._libtf.graph cimport GraphHandle
from tfcy._values.ownership cimport copy_tensor, delete_tensor, release_arrays
from tfcy._platform.stats cimport count_tensors
from tfcy._libtf.status cimport Status, error_from
from tfcy._platform.sync cimport atomic_swap_pointer

import threading

from tfcy.errors import InvalidArgumentError, OpError, _explained, _in_context


cdef enum:
    STACK_PORTS = 8

cdef unsigned long main_thread = threading.main_thread().ident


cdef int64_t first_signal_check() noexcept:
    """Return what `check_signals` starts with. Only the main thread handles signals."""
    return 0 if <unsigned long>PyThread_get_thread_ident() == main_thread else NEVER


def to_thread(function, /, *args, **kwargs):
    import asyncio  # it takes as long to import as the rest of tfcy

    return asyncio.to_thread(function, *args, **kwargs)


cdef struct Workspace:  # for one request
    Feed* feeds
    TF_Tensor** results
    TF_Tensor** inputs


cdef int allocate(Workspace* space, Plan plan) except -1:
    space.feeds = <Feed*>calloc(
        1, plan.feed_count * sizeof(Feed) + (plan.result_count + plan.feed_count) * sizeof(void*)
    )
    if space.feeds == NULL:
        raise MemoryError()
    space.results = <TF_Tensor**>(space.feeds + plan.feed_count)
    space.inputs = space.results + plan.result_count
    return 0


cdef object at_index(error, Py_ssize_t index, str whole):
    """Make `error` say which request of a batch or a stream it is about."""
    if isinstance(error, OpError):
        error = _in_context(error, f"item {index} of the {whole}")
    else:
        error = MemoryError(f"item {index} of the {whole}: {error}")
    error.index = index
    return error


@cython.final
@cython.no_gc
cdef class Requests:
    """The feeds of many requests. All are checked before the first runs."""

    def __cinit__(self, Plan plan not None, requests):
        cdef tuple items = tuple(requests)
        cdef size_t i = 0
        self.plan = plan
        self.feeds = <Feed*>calloc(len(items) * plan.feed_count + 1, sizeof(Feed))
        if self.feeds == NULL:
            raise MemoryError()
        self.count = len(items)
        try:
            for i in range(self.count):
                plan.bind(items[i], self.feeds + i * plan.feed_count)
        except (OpError, MemoryError) as error:
            raise at_index(error, i, "batch") from error.__cause__

    def __dealloc__(self):
        cdef size_t i
        for i in range(self.count * self.plan.feed_count if self.count else 0):
            discard(&self.feeds[i])
        free(self.feeds)
        release_arrays()


cdef class Plan:
    """Takes a sequence with one value for each feed. `context` begins each error from a run."""

    def __cinit__(
        self,
        Route route not None,
        list feeds not None,
        list specs not None,
        list fetches not None,
        list echoes not None,
        list targets not None,
        Nest nest not None,
        *,
        bint mutable_results,
        bint read_only_results,
        str context,
        list explainers not None,
        list outputs not None,
        str obstacle,
        bint writes,
        **_for_subclasses,
    ):
        cdef GraphHandle graph = route.engine.graph
        self.route = route
        self.specs = tuple([<FeedSpec?>spec for spec, _ in zip(specs, feeds, strict=True)])
        self.nest = nest
        self.feed_ports, self.feed_count = graph.outputs(feeds), len(feeds)
        self.fetch_ports, self.fetch_count = graph.outputs(fetches), len(fetches)
        self.echoes, self.result_count = Scratch(len(echoes), sizeof(int)), len(fetches + echoes)
        for i, position in enumerate(echoes):
            (<int*>self.echoes.ptr)[i] = range(self.feed_count)[position]
        self.targets, self.target_count = graph.operations(targets), len(targets)
        self.sharing = (
            READ_ONLY if read_only_results else MAYBE_MUTABLE if mutable_results else MAYBE_SHARED
        )
        self.context, self.obstacle, self.writes = context, obstacle, writes
        self.explainers = explainers
        self.outputs = tuple([outputs[i] for i in range(self.result_count)])

    def __dealloc__(self):
        if self.idle_status != NULL:
            c.TF_DeleteStatus(<TF_Status*>self.idle_status)

    cpdef request(self, tuple args, dict inputs):
        """Turn the arguments of a call into what `bind` takes."""
        if inputs:
            raise InvalidArgumentError("a callable takes its values by position, not by name")
        return args

    cdef int bind(self, request, Feed* feeds) except -1:
        """Prepare one feed for each of `specs` from `request`."""
        if not isinstance(request, (tuple, list)):
            raise InvalidArgumentError(
                f"expected a tuple with one value for each feed, got {type(request).__name__}"
            )
        cdef tuple values = request if type(request) is tuple else tuple(request)
        cdef int i
        if len(values) != self.feed_count:
            labels = ", ".join([spec.label for spec in self.specs])
            raise InvalidArgumentError(
                f"expected {self.feed_count} value(s) ({labels}), got {len(values)}"
            )
        for i in range(self.feed_count):
            prepare(&feeds[i], values[i], <FeedSpec>self.specs[i])
        return 0

    cdef Outcome step(
        self, Route route, Feed* feeds, TF_Tensor** inputs, TF_Tensor** results,
        TF_Buffer* metadata, TF_Status* status,
    ) noexcept nogil:
        """Run one prepared request. Whatever the outcome, the caller owns `results`."""
        cdef Gate* gate = route.engine.gate
        cdef int i
        for i in range(self.feed_count):
            if not open_feed(&feeds[i]):
                return NO_MEMORY
            inputs[i] = feeds[i].tensor
        if not enter(gate):
            return REFUSED
        cdef uint64_t mode = float_mode()
        set_float_mode(mode | FLUSH_BITS)
        if self.fetch_count or self.target_count:  # TensorFlow refuses a run with nothing to do
            c.TF_SessionRun(
                gate.session, route.options,
                <c.TF_Output*>self.feed_ports.ptr, inputs, self.feed_count,
                <c.TF_Output*>self.fetch_ports.ptr, results, self.fetch_count,
                <const c.TF_Operation**>self.targets.ptr, self.target_count,
                metadata, status,
            )
        set_float_mode(mode)
        leave(gate)
        if c.TF_GetCode(status) != c.TSL_OK:
            for i in range(self.fetch_count):
                count_tensors(results[i] != NULL)
            return FAILED
        count_tensors(self.fetch_count)
        for i in range(self.fetch_count):
            if not claim(&results[i], self.sharing):
                return NO_MEMORY
        for i in range(self.fetch_count, self.result_count):
            results[i] = copy_tensor(inputs[(<int*>self.echoes.ptr)[i - self.fetch_count]])
            if results[i] == NULL:
                return NO_MEMORY
        for i in range(self.feed_count):
            if feeds[i].layout.dtype != c.TF_STRING:  # a result may hold views of those
                close_feed(&feeds[i])
        return DONE

    cdef object failure(self, Outcome outcome, Route route, Feed* feeds, TF_Status* status):
        if outcome == REFUSED:
            return refusal()
        if outcome == NO_MEMORY:
            return MemoryError("no memory for a copy of an input or a result")
        error = _explained(error_from(status), self.explainers)
        if route.executor == "single" and "{{node" not in error.message:
            error = type(error)(f"{error} (with executor='inline', the error also names the op)")
        if not self.context:
            return error
        shapes = [
            f"{self.specs[i].label} of shape "
            f"{tuple([feeds[i].layout.dims[axis] for axis in range(feeds[i].layout.rank)])}"
            for i in range(min(self.feed_count, STACK_PORTS))
        ]
        given = f", given {', '.join(shapes)}" if shapes else ""
        return _in_context(error, self.context + given)

    cdef object run(self, request, PyObject** values, Route route, TF_Buffer* metadata):
        """Run `request`, or, if `values` is not NULL, exactly one of those for each feed."""
        cdef int i
        cdef Feed stack_feeds[STACK_PORTS]
        cdef TF_Tensor* stack_results[STACK_PORTS]
        cdef TF_Tensor* stack_inputs[STACK_PORTS]
        cdef Workspace space = Workspace(&stack_feeds[0], &stack_results[0], &stack_inputs[0])
        if self.feed_count > STACK_PORTS or self.result_count > STACK_PORTS:
            allocate(&space, self)
        else:
            memset(stack_feeds, 0, self.feed_count * sizeof(Feed))
            memset(stack_results, 0, sizeof(stack_results))
        cdef Outcome outcome = DONE
        cdef TF_Status* status = <TF_Status*>atomic_swap_pointer(&self.idle_status, NULL)
        if status == NULL:
            status = c.TF_NewStatus()
        try:
            if values == NULL:
                self.bind(request, space.feeds)
            else:
                for i in range(self.feed_count):
                    prepare(&space.feeds[i], <object>values[i], <FeedSpec>self.specs[i])
            with nogil:
                outcome = self.step(
                    route, space.feeds, space.inputs, space.results, metadata, status
                )
            if outcome != DONE:
                raise self.failure(outcome, route, space.feeds, status)
            return self.nest.pack(space.results, None)
        finally:
            for i in range(self.result_count):
                delete_tensor(space.results[i])
            for i in range(self.feed_count):
                discard(&space.feeds[i])
            release_arrays()
            if outcome != FAILED:  # it still says OK, so the next run can have it
                status = <TF_Status*>atomic_swap_pointer(&self.idle_status, status)
            if status != NULL:
                c.TF_DeleteStatus(status)
            if space.feeds != stack_feeds:
                free(space.feeds)

    def run_many(self, requests):
        cdef Requests bound = Requests(self, requests)
        cdef size_t i = 0, count = bound.count, width = self.result_count
        cdef Scratch pointers = Scratch(count * width + self.feed_count, sizeof(TF_Tensor*))
        cdef TF_Tensor** results = <TF_Tensor**>pointers.ptr
        cdef Feed* feeds = bound.feeds
        cdef Status status = Status()
        cdef Outcome outcome = DONE
        cdef int64_t due = first_signal_check()
        try:
            with nogil:
                for i in range(count):
                    outcome = self.step(
                        self.route, feeds, results + count * width, results + i * width, NULL,
                        status.ptr,
                    )
                    if outcome != DONE:
                        break
                    feeds += self.feed_count
                    check_signals(&due)
            if outcome != DONE:
                raise at_index(self.failure(outcome, self.route, feeds, status.ptr), i, "batch")
            return [self.nest.pack(results + i * width, None) for i in range(count)]
        finally:
            for i in range(count * width):
                delete_tensor(results[i])
