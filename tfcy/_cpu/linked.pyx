# cython: boundscheck=False, wraparound=False
"""A program with its weights, and the executable that runs it."""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from tfcy._backends.caller cimport Caller, is_interrupted, is_signal_check_due, run_signal_handlers
from tfcy._backends.executable cimport (
    DECLINED,
    DONE,
    FAILED,
    NEEDS_WHOLE_FEEDS,
    REFUSED,
    Executable,
    Outcome,
    Run,
    limit_run,
)
from tfcy._backends.variables cimport Borrower, VariableState
from tfcy._core.memory cimport LARGE_BYTES
from tfcy._core.run_counter cimport RunCounter, RunGate, begin_run, end_run, forked_without_threads
from tfcy._core.scratch cimport Scratch
from tfcy._core.status cimport (
    CODE_CANCELLED,
    CODE_DEADLINE_EXCEEDED,
    CODE_OK,
    CODE_RESOURCE_EXHAUSTED,
    Status,
    clear_status,
    set_status,
)
from tfcy._cpu.program cimport Program, Workspace, close_workspace
from tfcy._cpu.runner cimport (
    CANCELLED,
    CHECK_FAILED,
    FINISHED,
    INTERRUPTED,
    LEAVE,
    OUT_OF_MEMORY,
    OUTGROWN,
    POINT,
    TIMED_OUT,
    Code,
    ExitStatus,
    Frame,
    Monitor,
    bool,
)
from tfcy._cpu.weights cimport Contents, Weight, item_at, release_contents
from tfcy._platform.clock cimport now
from tfcy._platform.stats cimport count_pins
from tfcy._platform.sync cimport (
    THREAD_SLOTS,
    atomic_add,
    atomic_load,
    atomic_swap_pointer,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    thread_slot,
)
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result, release_result


cdef extern from "tfcy/_cpu/runner.h" nogil:
    ctypedef struct Operand:
        pass

    ctypedef struct Step:
        int64_t kernel, words, cycles, operand_count
        Operand* operands

    ctypedef struct TemporarySpec:
        pass


cdef enum:
    BRIEF_CYCLES = 12_000  # about 4 µs, which is less than it takes to wake a thread
    BRIEF_WORDS = 8192  # A longer program would take too long even to resolve.
    STEP_CYCLES = 50  # what starting any step adds
    RESULT_BYTES_PER_CYCLE = 32  # for the steps that clear memory, which have no estimate


cdef const char* OUTGROWN_MESSAGE = b"a value has grown in a loop beyond the limit of 1 GiB"


cdef struct Context:  # a workspace, and the version of each weight that it points at
    Workspace space
    int64_t version
    int weight_count
    Contents** held


cdef struct ThreadSlot:
    char padding[120]  # keeps other threads' slots out of this cache line
    void* idle


cdef struct Watch:
    Caller* caller
    RunCounter* counter


cdef bool watch_signals(void* context) noexcept nogil:
    """Run the signal handlers if that is due, and tell whether one of them has raised."""
    cdef Watch* watch = <Watch*>context
    if is_signal_check_due(watch.caller):
        # A handler that closes the session would wait for this run for ever. The run holds all
        # that it reads, so it need not be counted meanwhile.
        end_run(watch.counter)
        run_signal_handlers(watch.caller)
        atomic_add(&watch.counter.runs[thread_slot()].count, 1)
    return is_interrupted(watch.caller)


cdef inline bint is_stale(Weight variable, int64_t latest_version) noexcept nogil:
    return variable.contents == NULL or variable.version < latest_version


cdef int64_t count_cycles(const int64_t* words, const int64_t* end) noexcept nogil:
    """Estimate some steps, with each loop run to its limit. It stops above `BRIEF_CYCLES`."""
    cdef const Step* step
    cdef const int64_t* parameters
    cdef int64_t times, total = 0
    while words < end and total <= BRIEF_CYCLES:
        step = <Step*>words
        if step.kernel < POINT:  # its time, or that of later steps, depends on values
            return BRIEF_CYCLES + 1
        total += STEP_CYCLES + min(step.cycles, BRIEF_CYCLES)
        if step.kernel == LEAVE and step.operand_count == 1:  # the head of a loop
            parameters = <int64_t*>(step.operands + 1)
            times = min(max(parameters[1], 0), BRIEF_CYCLES)
            total += times * count_cycles(words + step.words, words + parameters[0])
            words += parameters[0]
        else:
            words += step.words
    return min(total, BRIEF_CYCLES + 1)


cdef int64_t most_cycles(const Code* code, const Frame* frame) noexcept nogil:
    """Estimate the longest that a resolved frame can run, as far as `is_brief` needs to know."""
    cdef TemporarySpec* specs = <TemporarySpec*>(frame.header.results + code.result_count)
    cdef int64_t* end = <int64_t*>frame.header + code.word_count - code.input_count
    cdef int64_t i, total = count_cycles(<int64_t*>(specs + code.temporary_count), end)
    for i in range(code.result_count):
        total += min(frame.header.results[i].nbytes // RESULT_BYTES_PER_CYCLE, BRIEF_CYCLES)
    return total


cdef inline bint is_brief(Program program, Workspace* space, const Feed* feeds) noexcept nogil:
    """Tell whether a run on `feeds` will be over in a few microseconds, without any lock."""
    if program.code.word_count > BRIEF_WORDS or not program.resolve(space, feeds):
        return False
    if not space.most_cycles:
        space.most_cycles = most_cycles(&program.code, &space.frame)
    # A large arena is borrowed under a lock.
    return space.most_cycles <= BRIEF_CYCLES and space.frame.arena_bytes < LARGE_BYTES


cdef void free_context(Context* context) noexcept nogil:
    cdef int i
    if context == NULL:
        return
    for i in range(context.weight_count):
        release_contents(context.held[i])
    close_workspace(&context.space)
    free(context)


@cython.final
@cython.no_gc
cdef class ProgramRing(Borrower):
    """The programs that borrow one model's variables, and the lock that guards their weights."""

    def __cinit__(self):
        pthread_mutex_init(&self.mutex, NULL)
        self.head.previous = self.head.next = &self.head

    cdef void add(self, Link* link) noexcept nogil:
        pthread_mutex_lock(&self.mutex)
        link.previous, link.next = &self.head, self.head.next
        link.next.previous = self.head.next = link
        pthread_mutex_unlock(&self.mutex)

    cdef void remove(self, Link* link) noexcept nogil:
        if link.next == NULL or forked_without_threads:  # a lost thread may hold the lock
            return
        pthread_mutex_lock(&self.mutex)
        link.previous.next, link.next.previous = link.next, link.previous
        link.next = NULL
        pthread_mutex_unlock(&self.mutex)

    cdef void drop_idle_readers(self, Weight variable) noexcept nogil:
        """Free the idle workspaces that may hold a variable's value. This needs the lock."""
        cdef Link* link = self.head.next
        cdef int i
        while link != &self.head:
            for i in range((<LinkedProgram>link.owner).variable_count):
                if item_at(<void*>(<LinkedProgram>link.owner).variables, i) == <void*>variable:
                    (<LinkedProgram>link.owner).drop_idle_contexts()
            link = link.next

    cdef void give_back(self, VariableState variable) noexcept nogil:
        pthread_mutex_lock(&self.mutex)
        atomic_add(&variable.is_lent, -variable.is_lent)
        cdef Link* link = self.head.next
        while link != &self.head:
            (<LinkedProgram>link.owner).give_back(variable)
            link = link.next
        pthread_mutex_unlock(&self.mutex)


@cython.final
@cython.no_gc
cdef class LinkedProgram:
    """A program together with the `weights` that it reads, and an idle workspace for each thread.

    After a run of the session that may have written, the next call has `reader` fetch the values of
    `variables`, and computes the weights in `derived` again, in order. That needs no Python.
    Without a session there is no reader, since a write replaces the values in `variables` itself.
    `unchecked` has the position and the shape of each input whose shape it must check itself.
    """

    cdef Program program
    cdef tuple weights, variables, derived
    cdef int variable_count, derived_count
    cdef Executable reader
    cdef ProgramRing ring
    cdef Link link
    cdef int64_t recalls  # how often it has given variables back
    cdef RunGate gate
    cdef Scratch unchecked  # for each: its position, its rank, and its sizes or -1
    cdef int unchecked_count
    cdef bint reads_scattered_rows
    cdef ThreadSlot slots[THREAD_SLOTS]
    cdef object __weakref__

    def __cinit__(
        self, Program program not None, weights, variables, derived, Executable reader,
        ProgramRing ring not None, RunGate gate not None, list unchecked not None,
        bint reads_scattered_rows,
    ):
        self.program, self.reader, self.ring = program, reader, ring
        self.weights, self.variables, self.derived = map(tuple, (weights, variables, derived))
        self.variable_count, self.derived_count = len(self.variables), len(self.derived)
        self.gate, self.reads_scattered_rows = gate, reads_scattered_rows
        words = [word for at, shape in unchecked for word in (at, len(shape), *shape)]
        self.unchecked, self.unchecked_count = Scratch(len(words), sizeof(int64_t)), len(unchecked)
        for i, word in enumerate(words):
            (<int64_t*>self.unchecked.ptr)[i] = -1 if word is None else word
        if self.variable_count:
            self.link.owner = <void*>self
            with nogil:
                self.ring.add(&self.link)

    def __dealloc__(self):
        self.leave_ring()
        self.drop_idle_contexts()

    def release(self):
        """Free its memory. The gate must be closed, so that it can never run again."""
        self.leave_ring()
        self.drop_idle_contexts()
        self.weights = self.variables = self.derived = ()

    cdef void leave_ring(self) noexcept:
        if self.link.next != NULL:
            with nogil:
                self.ring.remove(&self.link)

    cdef void give_back(self, VariableState variable) noexcept nogil:
        """Drop all references to a variable's buffer, except those of runs in progress."""
        cdef void* weight
        cdef bint is_affected = False
        cdef int i
        for i in range(self.variable_count):
            weight = item_at(<void*>self.variables, i)
            if variable.is_any or (<Weight>weight).own_state is variable:
                (<Weight>weight).give_back()
                is_affected = True
        if is_affected:
            atomic_add(&self.recalls, 1)
            self.drop_idle_contexts()

    cdef void drop_idle_contexts(self) noexcept nogil:
        cdef int slot
        for slot in range(THREAD_SLOTS):
            free_context(<Context*>atomic_swap_pointer(&self.slots[slot].idle, NULL))

    cdef bint fits(self, const Feed* feeds) noexcept nogil:
        """Tell whether the `unchecked` feeds have the shapes that the program was made for."""
        cdef const int64_t* words = <int64_t*>self.unchecked.ptr
        cdef int _, axis
        for _ in range(self.unchecked_count):
            if feeds[words[0]].layout.rank != words[1]:
                return False
            for axis in range(words[1]):
                if 0 <= words[2 + axis] != feeds[words[0]].layout.dims[axis]:
                    return False
            words += 2 + words[1]
        return True

    cdef ExitStatus run(
        self, Run* run, int64_t timeout, int64_t* nanoseconds, bint may_wait
    ) noexcept nogil:
        if not self.fits(run.feeds):
            return CHECK_FAILED
        cdef void** slot = &self.slots[thread_slot()].idle
        cdef Context* context = <Context*>atomic_swap_pointer(slot, NULL)
        cdef int64_t i, version = atomic_load(&self.recalls)
        for i in range(self.variable_count):
            version += (<Weight>item_at(<void*>self.variables, i)).latest_version()
        cdef bint is_ready = context != NULL and context.version == version
        if not may_wait and not (is_ready and is_brief(self.program, &context.space, run.feeds)):
            free_context(<Context*>atomic_swap_pointer(slot, context))
            return CHECK_FAILED
        if not is_ready:
            free_context(context)
            context = self.new_context(version)
            if context == NULL:
                return CHECK_FAILED if self.variable_count else OUT_OF_MEMORY
        # As in TensorFlow, preparing a first run does not count against its timeout.
        if timeout:
            limit_run(run, now() + timeout)
        cdef Watch watch = Watch(run.caller, self.gate.counter)
        cdef Monitor monitor = Monitor(
            run.deadline if timeout else 0, &watch.counter.close_requests, nanoseconds, NULL, &watch
        )
        if run.caller != NULL:
            monitor.is_interrupted = watch_signals
        cdef ExitStatus exit_status = self.program.run(
            &context.space, run.feeds, run.rows, run.results, run.targets, &monitor
        )
        free_context(<Context*>atomic_swap_pointer(slot, context))
        return exit_status

    cdef Context* new_context(self, int64_t version) noexcept nogil:
        """Return a workspace that holds the current weights, or NULL after a failure."""
        cdef int i, count = self.program.code.weight_count
        cdef Context* context = <Context*>calloc(1, sizeof(Context) + count * sizeof(void*))
        if context == NULL or not self.program.open(&context.space):
            free(context)
            return NULL
        context.version, context.held = version, <Contents**>(context + 1)
        # Without variables nothing changes, and no lock can be left held in a forked process.
        if self.variable_count:
            pthread_mutex_lock(&self.ring.mutex)
        cdef bint is_current = self.refresh()
        if is_current:
            context.weight_count = count
            for i in range(count):
                context.held[i] = (<Weight>item_at(<void*>self.weights, i)).contents
                atomic_add(&context.held[i].holders, 1)
                context.space.weights[i] = context.held[i].data
        if self.variable_count:
            pthread_mutex_unlock(&self.ring.mutex)
        if not is_current:
            free_context(context)
            return NULL
        return context

    cdef bint refresh(self) noexcept nogil:
        """Bring the weights up to date."""
        cdef int64_t i, version
        cdef void* weight
        for i in range(self.variable_count):
            weight = item_at(<void*>self.variables, i)
            if is_stale(<Weight>weight, (<Weight>weight).latest_version()):
                self.drop_idle_contexts()  # they hold the old weights
                if not self.read_variables():
                    return False
                break
        for i in range(self.derived_count):
            weight = item_at(<void*>self.derived, i)
            version = (<Weight>weight).latest_version()
            if (<Weight>weight).version < version and not (<Weight>weight).compute(version):
                return False
        return True

    cdef bint read_variables(self) noexcept nogil:
        if self.reader is None:
            return False
        cdef Result* values = <Result*>calloc(self.variable_count, sizeof(Result) + sizeof(int64_t))
        if values == NULL:
            return False
        cdef int64_t* versions = <int64_t*>(values + self.variable_count)
        cdef int i
        for i in range(self.variable_count):
            versions[i] = (<Weight>item_at(<void*>self.variables, i)).latest_version()
        cdef Status status = Status(CODE_OK, NULL)
        cdef Run run = Run(NULL, values, &status, NULL, NULL, NULL, 0)
        cdef bint fits = self.reader.run(&run) == DONE
        cdef void* weight
        for i in range(self.variable_count):
            weight = item_at(<void*>self.variables, i)
            if fits and is_stale(<Weight>weight, versions[i]):
                fits = (<Weight>weight).take_value(&values[i], versions[i])
            release_result(&values[i])
        clear_status(&status)
        free(values)
        return fits


@cython.final
cdef class CompiledRun(Executable):
    """The executable that runs a program, and hands the call to `fallback` if a check fails.

    That is safe because a program has no effects. Without a fallback, it declines the call. With
    `is_traced`, it adds up the time of each step.
    """

    cdef LinkedProgram program
    cdef readonly Executable fallback
    cdef int64_t timeout  # in nanoseconds, or 0
    cdef Scratch trace

    def __cinit__(
        self, LinkedProgram program not None, Executable fallback, int64_t timeout_ms,
        bint is_traced=False,
    ):
        self.program, self.fallback, self.timeout = program, fallback, timeout_ms * 1_000_000
        self.backend, self.executor = "compiled", "" if fallback is None else fallback.executor
        self.feed_count = program.program.code.input_count
        self.result_count = program.program.code.result_count
        self.reads_scattered_rows = program.reads_scattered_rows
        if is_traced:
            self.trace = Scratch(program.program.code.word_count, sizeof(int64_t))
        if fallback is not None and (
            fallback.feed_count != self.feed_count or fallback.result_count != self.result_count
        ):
            raise ValueError("the program and its fallback differ in their feeds or results")

    def read_trace(self):
        """Return an int64 for each word of the program, as `Monitor` in runner.h describes."""
        if self.trace is None:
            return b""
        return (<char*>self.trace.ptr)[:self.program.program.code.word_count * sizeof(int64_t)]

    cdef Outcome run(self, Run* run) noexcept nogil:
        cdef Outcome outcome = self.run_program(run, may_wait=True)
        if outcome != DECLINED or self.fallback is None:
            return outcome
        return NEEDS_WHOLE_FEEDS if run.rows != NULL else self.fallback.run(run)

    cdef Outcome try_run(self, Run* run) noexcept nogil:
        return self.run_program(run, may_wait=False)

    cdef inline Outcome run_program(self, Run* run, bint may_wait) noexcept nogil:
        if not begin_run(self.program.gate.counter):
            return REFUSED
        cdef int i, in_place = 0
        for i in range(self.feed_count):
            in_place += run.feeds[i].source != NULL
        count_pins(in_place)
        cdef int64_t* nanoseconds = NULL if self.trace is None else <int64_t*>self.trace.ptr
        cdef ExitStatus exit_status = self.program.run(run, self.timeout, nanoseconds, may_wait)
        count_pins(-in_place)
        end_run(self.program.gate.counter)
        if exit_status == FINISHED:
            return DONE
        for i in range(self.result_count):
            release_result(&run.results[i])
        if exit_status == TIMED_OUT:
            set_status(run.status, CODE_DEADLINE_EXCEEDED, b"the run outlasted its timeout")
            return FAILED
        if exit_status == CANCELLED:
            set_status(run.status, CODE_CANCELLED, b"the session was closed during the run")
            return FAILED
        if exit_status == INTERRUPTED:
            set_status(run.status, CODE_CANCELLED, b"a signal interrupted the run")
            return FAILED
        if exit_status == OUTGROWN:  # TensorFlow would go on until the memory is used up
            set_status(run.status, CODE_RESOURCE_EXHAUSTED, OUTGROWN_MESSAGE)
            return FAILED
        if exit_status == OUT_OF_MEMORY and not self.executor:  # TensorFlow may need less
            set_status(run.status, CODE_RESOURCE_EXHAUSTED, b"there is no memory for this run")
            return FAILED
        return DECLINED
