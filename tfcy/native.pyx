"""`Call`: runs a model from a loop in another Cython module, without the GIL."""

from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from tfcy cimport _capi as c
from tfcy._backends.executable cimport DONE, Outcome, Run
from tfcy._core.status cimport Status, clear_status
from tfcy._platform.sync cimport atomic_swap_pointer
from tfcy._run.plan cimport Plan, Requests
from tfcy._tensor cimport Tensor
from tfcy._values.feed cimport PRIVATE, Feed, FeedSpec, close_feed, discard, prepare
from tfcy._values.fetch cimport Result, read_result, release_result
from tfcy._values.ownership cimport MAX_RANK, Layout, array_on

from tfcy.errors import FailedPreconditionError, InvalidArgumentError

__all__ = ["Call"]


cdef struct State:
    int feed_count
    int result_count
    Feed* prepared
    Feed* running  # Copies of `prepared`, because a run changes its feeds.
    c.TF_Tensor** lent  # The tensor behind each input, or NULL if TensorFlow must get a copy.
    Result* results
    Status status
    Outcome outcome
    bint has_run
    void* in_use  # A lock: it is not NULL while a thread is in `run` or `result`.


cdef class Call:
    """Call(target, *args, **inputs)

    A prepared call of a model, which a Cython module can run without the GIL.

    The inputs are checked and copied once, which fixes their shapes and dtypes. Their contents
    may change between runs. Each thread needs a `Call` of its own.

    After `from tfcy.native cimport Call`, Cython code has these `nogil` methods:

    - `input(i)` points to the memory of `inputs[i]`.
    - `run()` runs once, and returns whether that succeeded.
    - `output(i)` and `output_bytes(i)` give the memory and the size of a result of the last run.
      They are valid until the next `run` or `result`.

    Parameters
    ----------
    target : Model, Signature or callable
        What to run. A callable is the result of `Session.make_callable`.
    *args, **inputs
        The inputs, as for a call of `target`. They must hold numbers or bools.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If `target` is something else, or an input does not fit or holds strings.

    Examples
    --------
    >>> from tfcy.native import Call
    >>> call = Call(tfcy.load("examples/digits/model"), image=np.zeros((1, 8, 8), np.float32))
    >>> [array.shape for array in call.inputs]
    [(1, 8, 8)]

    A Cython module then runs it like this::

        with nogil:
            call.run()
        outputs = call.result()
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
        cdef Requests given = Requests(plan, [plan.request(args, inputs)])
        cdef State* state = new_state(plan.feed_count, plan.result_count)
        self._state = state
        cdef Tensor tensor
        cdef FeedSpec spec
        arrays = []
        for i, spec in enumerate(plan.specs):
            if spec.code in (c.TF_STRING, c.TF_VARIANT):
                raise InvalidArgumentError(f"{spec.label}: a Call takes only numbers and bools")
            view = array_on(&given.feeds[i].layout, given.feeds[i].data, False)
            tensor = Tensor(view, spec.dtype, True)
            arrays.append(tensor.numpy())  # The array keeps the tensor alive, unless it is empty.
            prepare(&state.prepared[i], arrays[i], spec)
            # The caller may write a byte above 1 into a bool, and only a copy normalizes that.
            if spec.memory_use != PRIVATE and spec.code != c.TF_BOOL and tensor.size:
                state.lent[i] = tensor.tensor_if_loaded()
        self.inputs = tuple(arrays)

    def __dealloc__(self):
        cdef State* state = <State*>self._state
        if state != NULL:
            release_results(state)
            for i in range(state.feed_count):
                discard(&state.prepared[i])
            clear_status(&state.status)
            free(state)

    cdef void* input(self, int i) noexcept nogil:
        cdef State* state = <State*>self._state
        return state.prepared[i].data if 0 <= i < state.feed_count else NULL

    cdef bint run(self) noexcept nogil:
        cdef State* state = <State*>self._state
        cdef int i
        if atomic_swap_pointer(&state.in_use, state) != NULL:
            return False
        release_results(state)
        for i in range(state.feed_count):
            state.running[i] = state.prepared[i]
            state.running[i].memory_use = PRIVATE
            state.running[i].tensor = state.lent[i]
            state.running[i].borrowed = state.lent[i] != NULL
        clear_status(&state.status)
        cdef Run run = Run(state.running, state.results, &state.status, NULL, NULL, NULL, 0)
        cdef Outcome outcome = (<Plan>self._plan).executable.run(&run)
        for i in range(state.feed_count):
            close_feed(&state.running[i])
        if outcome != DONE:
            release_results(state)
        state.outcome = outcome
        state.has_run = True
        atomic_swap_pointer(&state.in_use, NULL)
        return outcome == DONE

    cdef const void* output(self, int i) noexcept nogil:
        cdef size_t nbytes
        return read_numbers(<State*>self._state, i, &nbytes)

    cdef size_t output_bytes(self, int i) noexcept nogil:
        cdef size_t nbytes = 0
        read_numbers(<State*>self._state, i, &nbytes)
        return nbytes

    cpdef object result(self):
        """Return the result of the last run, or raise its error. Each run gives this once.

        Returns
        -------
        object
            What a call of the target would have returned.

        Raises
        ------
        tfcy.errors.FailedPreconditionError
            If there has been no run since the last result, or another thread is using this call.
        tfcy.errors.OpError
            If the run failed.
        """
        cdef State* state = <State*>self._state
        cdef Plan plan = self._plan
        if atomic_swap_pointer(&state.in_use, state) != NULL:
            raise FailedPreconditionError("another thread is using this Call")
        try:
            if not state.has_run:
                raise FailedPreconditionError("this Call has not run since its last result")
            state.has_run = False
            if state.outcome != DONE:
                raise plan.failure(state.outcome, plan.executable, state.prepared, &state.status)
            return plan.nest.pack(state.results, None)
        finally:
            atomic_swap_pointer(&state.in_use, NULL)


cdef State* new_state(int feed_count, int result_count) except NULL:
    """Allocate a `State` and all of its arrays in one block."""
    cdef size_t feed_bytes = feed_count * (2 * sizeof(Feed) + sizeof(void*))
    cdef size_t result_bytes = result_count * sizeof(Result)
    cdef State* state = <State*>calloc(1, sizeof(State) + feed_bytes + result_bytes)
    if state == NULL:
        raise MemoryError()
    state.feed_count, state.result_count = feed_count, result_count
    state.prepared = <Feed*>(state + 1)
    state.running = state.prepared + feed_count
    state.lent = <c.TF_Tensor**>(state.running + feed_count)
    state.results = <Result*>(state.lent + feed_count)
    return state


cdef void release_results(State* state) noexcept nogil:
    cdef int i
    for i in range(state.result_count):
        release_result(&state.results[i])


cdef const void* read_numbers(State* state, int i, size_t* nbytes) noexcept nogil:
    """Return the data of result `i` and set `nbytes`, or NULL if it is absent or holds strings."""
    if not 0 <= i < state.result_count:
        return NULL
    if state.results[i].tensor == NULL and state.results[i].block == NULL:
        return NULL
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    cdef const void* data = read_result(&state.results[i], &layout, dims)
    if layout.dtype == c.TF_STRING:
        return NULL
    nbytes[0] = layout.nbytes
    return data
