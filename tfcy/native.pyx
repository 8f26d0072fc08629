"""`Call`: runs a model from a loop in another Cython module, without the GIL."""

from libc.stdlib cimport calloc, free

from tfcy cimport _capi as c
from tfcy._values.feed cimport PRIVATE, Feed, FeedSpec, close_feed, discard, prepare
from tfcy._values.ownership cimport array_on, delete_tensor
from tfcy._run.plan cimport DONE, Outcome, Plan, Requests
from tfcy._platform.sync cimport atomic_swap_pointer
from tfcy._tensor cimport Tensor

from tfcy.errors import FailedPreconditionError, InvalidArgumentError

__all__ = ["Call"]


cdef struct State:
    int feed_count
    int result_count
    Feed* prepared
    Feed* running  # a run changes its feeds, so it gets copies
    c.TF_Tensor** lent  # the tensors behind `Call.inputs`
    c.TF_Tensor** inputs
    c.TF_Tensor** results
    c.TF_Status* status
    Outcome outcome
    bint has_run
    void* user  # not NULL while a thread is in `run` or `result`


cdef class Call:
    """Call(target, *args, **inputs)

    A callable, a signature or a model, with a copy of the numbers for one call. `inputs` has those
    arrays, whose contents may change between runs. Each thread needs a `Call` of its own.
    """

    def __cinit__(self, target, /, *args, **inputs):
        target = getattr(target, "default_signature", target)
        self._plan = getattr(target, "_plan", target)
        if not isinstance(self._plan, Plan):
            raise InvalidArgumentError(
                f"expected a Model, a Signature or a session's callable, got "
                f"{type(target).__name__}"
            )
        cdef Plan plan = self._plan
        cdef Requests first = Requests(plan, [plan.request(args, inputs)])
        cdef State* state = new_state(plan.feed_count, plan.result_count)
        self._state = state
        cdef Tensor tensor
        cdef FeedSpec spec
        arrays = []
        for i, spec in enumerate(plan.specs):
            if spec.code in (c.TF_STRING, c.TF_VARIANT):
                raise InvalidArgumentError(f"{spec.label}: a Call takes only numbers and bools")
            given = array_on(&first.feeds[i].layout, first.feeds[i].data, False)
            tensor = Tensor(given, spec.dtype, True)
            arrays.append(tensor.numpy())  # it keeps the tensor alive, unless it is empty
            prepare(&state.prepared[i], arrays[i], spec)
            # A bool may be set to a byte above 1, which only a copy puts right.
            if spec.custody != PRIVATE and spec.code != c.TF_BOOL and tensor.size:
                state.lent[i] = tensor.owner.ptr
        self.inputs = tuple(arrays)

    def __dealloc__(self):
        cdef State* state = <State*>self._state
        if state != NULL:
            forget_results(state)
            for i in range(state.feed_count):
                discard(&state.prepared[i])
            c.TF_DeleteStatus(state.status)
            free(state)

    cdef void* input(self, int i) noexcept nogil:
        cdef State* state = <State*>self._state
        return state.prepared[i].data if 0 <= i < state.feed_count else NULL

    cdef bint run(self) noexcept nogil:
        cdef State* state = <State*>self._state
        cdef int i
        if atomic_swap_pointer(&state.user, state) != NULL:
            return False
        forget_results(state)
        for i in range(state.feed_count):
            state.running[i] = state.prepared[i]
            state.running[i].custody = PRIVATE
            state.running[i].tensor = state.lent[i]
            state.running[i].borrowed = state.lent[i] != NULL
        cdef Outcome outcome = (<Plan>self._plan).step(
            (<Plan>self._plan).route, state.running, state.inputs, state.results, NULL, state.status
        )
        for i in range(state.feed_count):
            close_feed(&state.running[i])
        if outcome != DONE:
            forget_results(state)
        state.outcome, state.has_run = outcome, True
        atomic_swap_pointer(&state.user, NULL)
        return outcome == DONE

    cdef const void* output(self, int i) noexcept nogil:
        return c.TF_TensorData((<State*>self._state).results[i]) if self.output_bytes(i) else NULL

    cdef size_t output_bytes(self, int i) noexcept nogil:
        cdef State* state = <State*>self._state
        cdef c.TF_Tensor* tensor = state.results[i] if 0 <= i < state.result_count else NULL
        if tensor == NULL or c.TF_TensorType(tensor) == c.TF_STRING:
            return 0
        return c.TF_TensorByteSize(tensor) if c.TF_TensorElementCount(tensor) else 0

    cpdef object result(self):
        """Return what the target would have for the last run, once, or raise that run's error."""
        cdef State* state = <State*>self._state
        cdef Plan plan = self._plan
        if atomic_swap_pointer(&state.user, state) != NULL:
            raise FailedPreconditionError("another thread is using this Call")
        try:
            if not state.has_run:
                raise FailedPreconditionError("this Call has not run since its last result")
            state.has_run = False
            if state.outcome != DONE:
                raise plan.failure(state.outcome, plan.route, state.prepared, state.status)
            return plan.nest.pack(state.results, None)
        finally:
            atomic_swap_pointer(&state.user, NULL)


cdef State* new_state(int feed_count, int result_count) except NULL:
    cdef size_t pointers = (2 * <size_t>feed_count + result_count) * sizeof(void*)
    cdef State* state = <State*>calloc(1, sizeof(State) + 2 * feed_count * sizeof(Feed) + pointers)
    if state == NULL:
        raise MemoryError()
    state.feed_count, state.result_count = feed_count, result_count
    state.prepared = <Feed*>(state + 1)
    state.running = state.prepared + feed_count
    state.lent = <c.TF_Tensor**>(state.running + feed_count)
    state.inputs = state.lent + feed_count
    state.results = state.inputs + feed_count
    state.status = c.TF_NewStatus()
    return state


cdef void forget_results(State* state) noexcept nogil:
    cdef int i
    for i in range(state.result_count):
        delete_tensor(state.results[i])
        state.results[i] = NULL
