# cython: boundscheck=False, wraparound=False
"""The executable that runs a graph in stages, some in TensorFlow and some compiled."""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from tfcy cimport _capi as c
from tfcy._backends.executable cimport (
    DECLINED,
    DONE,
    FAILED,
    NO_MEMORY,
    Executable,
    Outcome,
    Run,
    limit_run,
)
from tfcy._core.scratch cimport Scratch
from tfcy._core.status cimport CODE_DEADLINE_EXCEEDED, clear_status, set_status, was_interrupted
from tfcy._platform.clock cimport now
from tfcy._platform.sync cimport atomic_add, atomic_load
from tfcy._values.feed cimport Feed, close_feed, open_feed
from tfcy._values.fetch cimport MAX_BLOCK_RANK, Result, release_result
from tfcy._values.ownership cimport Layout, read_layout, tensor_on_block


cdef const char* TIMEOUT_MESSAGE = b"the run outlasted its timeout"


cdef struct Stage:
    void* executable
    int* inputs  # the numbers of its values
    bint needs_tensors


@cython.final
cdef class MixedRun(Executable):
    """Runs stages one after another, and passes values between them by number.

    The feeds are numbered first, and then the results of each stage in order. A stage is an
    executable, the values that it takes, and whether it may call TensorFlow. The values in
    `results` are distinct results that no stage takes. The first `pure_count` stages have no
    effects, so after a failure in those `whole` runs the call, and words the error. Without
    `may_fall_back`, the call is declined instead.
    """

    cdef list executables
    cdef Scratch stages, numbers
    cdef int* results
    cdef int stage_count, pure_count, computed_count, max_feeds
    cdef Executable whole
    cdef bint may_fall_back
    cdef int64_t timeout  # in nanoseconds, or 0
    cdef int64_t is_prepared  # not 0 once the first stage has run with a timeout

    def __cinit__(
        self, list stages not None, list results not None, int pure_count,
        Executable whole not None, str executor, int64_t timeout_ms, bint may_fall_back,
    ):
        self.backend, self.executor, self.whole = "mixed", executor, whole
        self.feed_count, self.result_count = whole.feed_count, whole.result_count
        self.stage_count, self.pure_count = len(stages), pure_count
        self.timeout, self.may_fall_back = timeout_ms * 1_000_000, may_fall_back
        self.executables = [<Executable?>executable for executable, _, _ in stages]
        self.stages = Scratch(len(stages), sizeof(Stage))
        taken = [number for _, inputs, _ in stages for number in inputs]
        self.numbers = Scratch(len(taken + results), sizeof(int))
        cdef int* numbers = <int*>self.numbers.ptr
        for i, number in enumerate(taken + results):
            numbers[i] = number
        for i, (executable, inputs, needs_tensors) in enumerate(stages):
            known = range(self.feed_count + self.computed_count)
            if len(inputs) != executable.feed_count or not all([n in known for n in inputs]):
                raise ValueError(f"stage {i} takes values that are not there")
            (<Stage*>self.stages.ptr)[i] = Stage(<void*>executable, numbers, needs_tensors)
            numbers += len(inputs)
            self.computed_count += executable.result_count
            self.max_feeds = max(self.max_feeds, len(inputs))
        self.results = numbers
        spare = set(range(self.feed_count, self.feed_count + self.computed_count)) - set(taken)
        if not len(spare.intersection(results)) == len(results) == self.result_count:
            raise ValueError("the results are not those that the stages leave")

    cdef Outcome run(self, Run* run) noexcept nogil:
        cdef Result* values = <Result*>calloc(
            1, self.computed_count * sizeof(Result) + self.max_feeds * sizeof(Feed) + 1
        )
        if values == NULL:
            return NO_MEMORY
        cdef Feed* loans = <Feed*>(values + self.computed_count)
        if atomic_load(&self.is_prepared):
            limit_run(run, now() + self.timeout)
        cdef Run part = Run(loans, values, run.status, run.caller, NULL, NULL, run.deadline)
        cdef Outcome outcome = DONE
        cdef Stage* stage
        cdef int i, finished = 0
        while finished < self.stage_count:
            stage = <Stage*>self.stages.ptr + finished
            outcome = self.run_stage(stage, run.feeds, values, &part)
            if outcome != DONE:
                break
            part.results += (<Executable>stage.executable).result_count
            finished += 1
            if self.timeout and finished < self.stage_count and self.is_overdue(&part):
                set_status(run.status, CODE_DEADLINE_EXCEEDED, TIMEOUT_MESSAGE)
                outcome = FAILED
                break
        if outcome == DONE:
            for i in range(self.result_count):
                run.results[i] = values[self.results[i] - self.feed_count]
                memset(&values[self.results[i] - self.feed_count], 0, sizeof(Result))
        for i in range(self.computed_count):
            release_result(&values[i])
        free(values)
        if outcome == DONE:
            for i in range(self.feed_count):
                if run.feeds[i].layout.dtype != c.TF_STRING:  # a result may hold views of those
                    close_feed(&run.feeds[i])
        elif outcome in (FAILED, DECLINED) and finished < self.pure_count:
            if not was_interrupted(run.status):
                clear_status(run.status)
                return self.whole.run(run) if self.may_fall_back else DECLINED
        return outcome

    cdef bint is_overdue(self, Run* part) noexcept nogil:
        """Tell whether the stages so far have used up the timeout, which they all share.

        The first time, the clock may start only after the first stage, which prepares the run.
        """
        if not atomic_load(&self.is_prepared):
            atomic_add(&self.is_prepared, 1)
        cdef int64_t time = now()
        limit_run(part, time + self.timeout)
        return time > part.deadline

    cdef Outcome run_stage(
        self, Stage* stage, Feed* feeds, Result* values, Run* part
    ) noexcept nogil:
        cdef int i, number
        cdef bint is_lent
        for i in range((<Executable>stage.executable).feed_count):
            number = stage.inputs[i]
            memset(&part.feeds[i], 0, sizeof(Feed))
            part.feeds[i].borrowed = True
            if number < self.feed_count:
                is_lent = lend_feed(&feeds[number], &part.feeds[i], stage.needs_tensors)
            else:
                number -= self.feed_count
                is_lent = lend_result(&values[number], &part.feeds[i], stage.needs_tensors)
            if not is_lent:
                return NO_MEMORY
        return (<Executable>stage.executable).run(part)


cdef inline bint lend_feed(Feed* feed, Feed* loan, bint needs_tensor) noexcept nogil:
    if needs_tensor and not open_feed(feed):
        return False
    loan.tensor, loan.source, loan.data = feed.tensor, feed.source, feed.data
    loan.layout = feed.layout
    return True


cdef inline bint lend_result(Result* result, Feed* loan, bint needs_tensor) noexcept nogil:
    if result.tensor == NULL:
        loan.layout = Layout(result.dtype, result.rank, &result.dims[0], result.nbytes)
        loan.data = result.block
        if needs_tensor:  # the tensor takes over the block, even if making it fails
            result.tensor = loan.tensor = tensor_on_block(&loan.layout, result.block)
            result.block = NULL
        return not needs_tensor or loan.tensor != NULL
    loan.tensor = result.tensor
    loan.layout.rank = c.TF_NumDims(result.tensor)
    if loan.layout.rank <= MAX_BLOCK_RANK:  # no program takes more
        read_layout(result.tensor, &loan.layout, result.dims)
        loan.data = c.TF_TensorData(result.tensor) if loan.layout.nbytes else NULL
    return True
