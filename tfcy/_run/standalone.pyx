# cython: boundscheck=False, wraparound=False
"""The executable of a model that holds its own weights, and has no session."""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._backends.executable cimport (
    DECLINED,
    DONE,
    FAILED,
    NEEDS_WHOLE_FEEDS,
    NO_MEMORY,
    REFUSED,
    Executable,
    Outcome,
    Run,
    limit_run,
)
from tfcy._capi cimport TF_TString
from tfcy._core.memory cimport block_new
from tfcy._core.status cimport CODE_CANCELLED, clear_status, set_status
from tfcy._platform.clock cimport now
from tfcy._platform.stats cimport count_tensors
from tfcy._platform.sync cimport atomic_add, atomic_load, atomic_load_pointer, atomic_swap_pointer
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport MAX_BLOCK_RANK, Result
from tfcy._values.ownership cimport TypeCode, array_on
from tfcy._values.strings cimport decode_strings, encode_strings

from functools import partial

import numpy as np

from tfcy.dtypes import _from_code, _to_code
from tfcy.errors import DeadlineExceededError, UnimplementedError, UnusableSessionError

cnp.import_array()


@cython.final
cdef class StandaloneRun(Executable):
    """Runs `compiled`, and asks `answer` about each call that it declines.

    `answer` takes the feeds as arrays, and a function that raises once the call's time is up. It
    returns the results, raises an error, or returns the executable that is to run all later calls.
    After `retire`, it must do the last. If it returns None, the call is declined.
    """

    cdef Executable compiled, successor
    cdef object answer
    cdef void* current  # the address of `successor`, for reading without the GIL
    cdef int64_t is_retired
    cdef int64_t timeout  # in nanoseconds, or 0
    cdef object __weakref__

    def __cinit__(self, Executable compiled not None, answer, str executor, int64_t timeout_ms):
        self.compiled, self.answer, self.timeout = compiled, answer, timeout_ms * 1_000_000
        self.backend, self.executor = compiled.backend, executor
        self.feed_count, self.result_count = compiled.feed_count, compiled.result_count
        self.reads_scattered_rows = compiled.reads_scattered_rows
        self.words_its_errors = True

    def retire(self):
        """Record that `compiled` is about to be closed because a session has taken over."""
        atomic_add(&self.is_retired, 1)

    cdef Outcome run(self, Run* run) noexcept nogil:
        cdef Outcome outcome
        if atomic_load_pointer(&self.current) == NULL:
            outcome = self.compiled.run(run)
            if outcome == DONE:
                return DONE
            if outcome != DECLINED and not self.was_cut_short(outcome, run):
                return outcome
            clear_status(run.status)
            if run.rows != NULL:
                return NEEDS_WHOLE_FEEDS
            with gil:
                outcome = self.ask(run)
            if outcome != DECLINED or atomic_load_pointer(&self.current) == NULL:
                return outcome
        if run.rows != NULL and not self.successor.reads_scattered_rows:
            return NEEDS_WHOLE_FEEDS
        return self.successor.run(run)

    cdef Outcome try_run(self, Run* run) noexcept nogil:
        if atomic_load_pointer(&self.current) != NULL:
            return self.successor.try_run(run)
        cdef Outcome outcome = self.compiled.try_run(run)
        if outcome == DONE or not self.was_cut_short(outcome, run):
            return outcome
        clear_status(run.status)
        return DECLINED

    cdef bint was_cut_short(self, Outcome outcome, Run* run) noexcept nogil:
        """Tell whether retiring refused or ended the run, which may then start anew."""
        if not atomic_load(&self.is_retired):
            return False
        if run.caller != NULL and run.caller.raised != NULL:
            return False
        return outcome == REFUSED or (outcome == FAILED and run.status.code == CODE_CANCELLED)

    cdef Outcome ask(self, Run* run) noexcept:
        """Call `answer`. Return DECLINED if it has declined, or named a successor."""
        cdef int i
        if self.timeout:
            limit_run(run, now() + self.timeout)
        try:
            feeds = [view_of(&run.feeds[i]) for i in range(self.feed_count)]
            deadline = run.deadline if self.timeout else 0
            answer = self.answer(feeds, partial(_check_deadline, deadline))
            if answer is None:
                return DECLINED
            if isinstance(answer, Executable):
                self.take_successor(answer)
                run.deadline = 0  # opening a session does not count against the timeout
                return DECLINED
            for i in range(self.result_count):
                copy_result(&run.results[i], np.asarray(answer[i], order="C"))
            return DONE
        except UnusableSessionError:
            return REFUSED
        except MemoryError:
            return NO_MEMORY
        except BaseException as error:
            code = getattr(error, "error_code", None)
            if code is None and run.caller != NULL:  # such as a KeyboardInterrupt
                Py_INCREF(error)
                atomic_swap_pointer(&run.caller.raised, <void*>error)
            message = (str(error) or repr(error)).encode("utf-8", "replace")
            set_status(run.status, CODE_CANCELLED if code is None else code, message)
            return FAILED

    cdef int take_successor(self, Executable successor) except -1:
        if (successor.feed_count, successor.result_count) != (self.feed_count, self.result_count):
            raise ValueError("the successor has other feeds or results")
        with cython.critical_section(self):
            if self.successor is None:  # The first must stay, since other threads may be in it.
                self.successor, self.words_its_errors = successor, False
                atomic_swap_pointer(&self.current, <void*>successor)
        return 0


def _check_deadline(int64_t deadline):
    if deadline and now() > deadline:
        raise DeadlineExceededError("the run outlasted its timeout")


cdef object view_of(Feed* feed):
    """Return a feed as a read-only array, which a traceback may keep after the run."""
    if _from_code(feed.layout.dtype).hasobject:
        return decode_strings(feed.data, &feed.layout)
    cdef void* data = feed.data if feed.layout.nbytes else NULL
    cdef cnp.ndarray array = array_on(&feed.layout, data, False)
    source = None if feed.source == NULL or not feed.layout.nbytes else <object>feed.source
    if not cnp.PyArray_Check(source) or cnp.PyArray_DATA(<cnp.ndarray>source) != feed.data:
        return array.copy()
    cnp.set_array_base(array, source)
    return array


cdef int copy_result(Result* result, cnp.ndarray array) except -1:
    if array.ndim > MAX_BLOCK_RANK:
        raise UnimplementedError(f"a result has more than {<int>MAX_BLOCK_RANK} axes")
    result.dtype, result.rank = <TypeCode><int>_to_code(array.descr), array.ndim
    result.nbytes = cnp.PyArray_NBYTES(array)
    cdef int axis
    for axis in range(array.ndim):
        result.dims[axis] = array.shape[axis]
    if cnp.PyArray_ISOBJECT(array):
        result.nbytes = cnp.PyArray_SIZE(array) * sizeof(TF_TString)
        result.block = encode_strings((), array.ravel().tolist())
        return 0
    result.block = block_new(result.nbytes)
    if result.block == NULL:
        raise MemoryError()
    count_tensors(1)
    memcpy(result.block, cnp.PyArray_DATA(array), result.nbytes)
    return 0
