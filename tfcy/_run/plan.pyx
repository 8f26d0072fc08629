# cython: boundscheck=False, wraparound=False, cdivision=True
"""A fixed set of feeds, fetches and targets, resolved once, and the loop that runs it."""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from tfcy._backends.caller cimport Caller, check_signals, raise_interruption
from tfcy._backends.executable cimport DECLINED, DONE, NO_MEMORY, REFUSED, Run
from tfcy._core.run_counter cimport closed_error
from tfcy._core.scratch cimport Scratch
from tfcy._core.status cimport CODE_OK, clear_status, status_error
from tfcy._values.feed cimport FeedSpec, discard, prepare
from tfcy._values.fetch cimport Result, release_result
from tfcy._values.ownership cimport release_arrays

from tfcy.errors import InvalidArgumentError, OpError, _explained, _in_context


cdef enum:
    MAX_ON_STACK = 16  # A run with more feeds or results than this allocates their arrays.
    MAX_FEEDS_IN_ERROR = 8
    MAX_BATCH_WITH_GIL = 4
    # This many runs outlast Python's switch interval, so a waiting thread has asked for the GIL.
    MAX_RUNS_WITH_GIL = 1 << 15


cdef extern from *:
    "static _Thread_local unsigned tfcy_thread_runs;"
    unsigned thread_runs "tfcy_thread_runs"


cdef inline Outcome run_with_gil(Executable executable, Run* run) noexcept:
    """Do a brief run, or return `DECLINED`, after which the caller runs it without the GIL.

    Now and then it declines any run, since a loop in C such as `map` never offers the GIL itself.
    """
    global thread_runs
    thread_runs += 1
    return executable.try_run(run) if thread_runs % MAX_RUNS_WITH_GIL else DECLINED


def to_thread(function, /, *args, **kwargs):
    """Call `asyncio.to_thread`. Importing asyncio at start-up would double tfcy's import time."""
    import asyncio

    return asyncio.to_thread(function, *args, **kwargs)


cdef object at_index(error, Py_ssize_t index, str whole):
    """Return `error` with the position of its request. `whole` is 'batch' or 'stream'."""
    if isinstance(error, OpError):
        error = _in_context(error, f"item {index} of the {whole}")
    else:
        error = MemoryError(f"item {index} of the {whole}: {error}")
    error.index = index
    return error


@cython.final
@cython.no_gc
cdef class Requests:
    """The prepared feeds of many requests, so that all are checked before the first one runs."""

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
        if self.count:  # Otherwise `plan` may be None.
            for i in range(self.count * self.plan.feed_count):
                discard(&self.feeds[i])
        free(self.feeds)
        release_arrays()


cdef class Plan:
    """A run with fixed feeds and fetches, which converts the values and calls an executable.

    A request is a sequence with one value for each feed. `specs` describes those feeds, and `nest`
    the structure of the results. `context` begins the message of each error from a run.
    """

    def __cinit__(
        self,
        choice,
        list specs not None,
        Nest nest not None,
        *,
        str context,
        list explainers not None,
        list outputs not None,
        effects,
        merge_check,
        **_for_subclasses,
    ):
        self.choice = choice
        self.executable = <Executable?>choice.executable
        self.merged_executable = <Executable?>choice.for_merged_requests()
        self.feed_count = self.executable.feed_count
        self.result_count = self.executable.result_count
        self.specs = tuple([<FeedSpec?>specs[i] for i in range(self.feed_count)])
        self.nest = nest
        self.context = context
        self.effects = effects
        self.merge_check = merge_check
        self.explainers = explainers
        self.outputs = tuple([outputs[i] for i in range(self.result_count)])

    def _describe(self):
        return f"{self.choice.explain()}\n{self.merge_check.explain()}"

    def _run_on(self, Executable executable not None, request):
        """Run `request` on another executable from this plan's `choice`, such as a traced one."""
        if (executable.feed_count, executable.result_count) != (self.feed_count, self.result_count):
            raise ValueError("the executable has other feeds or results than the plan")
        return self.run(request, NULL, executable, NULL)

    cpdef request(self, tuple args, dict inputs):
        """Turn the arguments of a call into a request, which `bind` takes."""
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

    cdef object failure(self, Outcome outcome, Executable executable, Feed* feeds, Status* status):
        """Return the exception for a run that did not end with `DONE`."""
        if outcome == REFUSED:
            return closed_error()
        if outcome == NO_MEMORY:
            return MemoryError("no memory for a copy of an input or a result")
        error = _explained(status_error(status), self.explainers)
        is_from_single = executable.executor == "single" and not executable.words_its_errors
        if is_from_single and "{{node" not in error.message:
            error = type(error)(f"{error} (with executor='inline', the error also names the op)")
        if not self.context:
            return error
        parts = []
        for i in range(min(self.feed_count, MAX_FEEDS_IN_ERROR)):
            shape = tuple([feeds[i].layout.dims[axis] for axis in range(feeds[i].layout.rank)])
            parts.append(f"{self.specs[i].label} of shape {shape}")
        given = f", given {', '.join(parts)}" if parts else ""
        return _in_context(error, self.context + given)

    cdef object run(
        self, request, PyObject** values, Executable executable, TF_Buffer* metadata,
        Destinations destinations=None,
    ):
        """Prepare the feeds, run `executable`, and return the results in their structure.

        The feeds come from `request`, unless `values` is not NULL and has one object for each.
        """
        cdef int i
        cdef Feed stack_feeds[MAX_ON_STACK]
        cdef Result stack_results[MAX_ON_STACK]
        cdef Caller caller = Caller(metadata, 0, NULL)
        cdef Status status = Status(CODE_OK, NULL)
        cdef Run run = Run(&stack_feeds[0], &stack_results[0], &status, NULL, NULL, NULL, 0)
        if self.feed_count > MAX_ON_STACK or self.result_count > MAX_ON_STACK:
            run.feeds = <Feed*>calloc(
                1, self.feed_count * sizeof(Feed) + self.result_count * sizeof(Result)
            )
            if run.feeds == NULL:
                raise MemoryError()
            run.results = <Result*>(run.feeds + self.feed_count)
        else:
            memset(stack_feeds, 0, self.feed_count * sizeof(Feed))
            for i in range(self.result_count):
                stack_results[i].tensor, stack_results[i].block = NULL, NULL
        cdef Outcome outcome = DONE
        try:
            if values == NULL:
                self.bind(request, run.feeds)
            else:
                for i in range(self.feed_count):
                    prepare(&run.feeds[i], <object>values[i], <FeedSpec>self.specs[i])
            if destinations is not None:
                run.targets = destinations.targets(run.feeds, self.feed_count)
            outcome = run_with_gil(executable, &run)
            if outcome == DECLINED:
                run.caller = &caller
                with nogil:
                    outcome = executable.run(&run)
                if caller.raised != NULL:
                    raise_interruption(&caller)
            if outcome == DECLINED:  # which only a caller that has asked for it sees
                return None
            if outcome != DONE:
                raise self.failure(outcome, executable, run.feeds, run.status)
            if destinations is not None:
                return destinations.pack(self.nest, run.results)
            return self.nest.pack(run.results, None)
        finally:
            for i in range(self.result_count):
                release_result(&run.results[i])
            for i in range(self.feed_count):
                discard(&run.feeds[i])
            release_arrays()
            clear_status(&status)
            if run.feeds != stack_feeds:
                free(run.feeds)

    def run_many(self, requests):
        """Run each request in turn, in at most one release of the GIL, and list the results."""
        cdef Requests bound = Requests(self, requests)
        cdef size_t i = 0
        cdef size_t count = bound.count
        cdef size_t width = self.result_count
        cdef Scratch memory = Scratch(count * width, sizeof(Result))
        cdef Result* results = <Result*>memory.ptr
        cdef Status status = Status(CODE_OK, NULL)
        cdef Caller caller = Caller(NULL, 0, NULL)
        cdef Run run = Run(bound.feeds, results, &status, NULL, NULL, NULL, 0)
        cdef Outcome outcome = DECLINED
        try:
            while i < count <= MAX_BATCH_WITH_GIL:
                run.feeds, run.results = bound.feeds + i * self.feed_count, results + i * width
                run.deadline = 0
                outcome = run_with_gil(self.executable, &run)
                if outcome != DONE:
                    break
                i += 1
            if outcome == DECLINED:
                outcome, run.caller = DONE, &caller
                with nogil:
                    for i in range(i, count):
                        run.feeds = bound.feeds + i * self.feed_count
                        run.results = results + i * width
                        run.deadline = 0
                        outcome = self.executable.run(&run)
                        if outcome != DONE or check_signals(&caller):
                            break
            raise_interruption(&caller)
            if outcome != DONE:
                raise at_index(
                    self.failure(outcome, self.executable, run.feeds, &status), i, "batch"
                )
            return [self.nest.pack(results + i * width, None) for i in range(count)]
        finally:
            clear_status(&status)
            for i in range(count * width):
                release_result(&results[i])
