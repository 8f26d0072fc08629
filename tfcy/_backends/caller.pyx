"""Runs Python's signal handlers during a long call, so that Ctrl-C can end it."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint64_t

from tfcy._platform.clock cimport CLOCK_MONOTONIC_COARSE, read_clock
from tfcy._platform.denormals cimport FLUSH_BITS, float_mode, set_float_mode
from tfcy._platform.sync cimport atomic_swap_pointer

import os
import threading


cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()


cdef enum:
    CHECK_NANOSECONDS = 100_000_000  # Each check may have to wait for the GIL.

cdef unsigned long main_thread = threading.main_thread().ident


def _note_main_thread():
    """The thread that forks is the main one of the child."""
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_note_main_thread)


cdef bint handles_signals() noexcept nogil:
    """Tell whether this is the thread on which Python runs its signal handlers."""
    return PyThread_get_thread_ident() == main_thread


cdef bint is_signal_check_due(Caller* caller) noexcept nogil:
    """Tell whether to run the handlers now. Any thread that works for the caller may ask."""
    if not handles_signals() or is_interrupted(caller):
        return False
    cdef int64_t due = caller.next_signal_check, time = read_clock(CLOCK_MONOTONIC_COARSE)
    if time < due:
        return False
    caller.next_signal_check = time + CHECK_NANOSECONDS
    return due != 0


cdef void run_signal_handlers(Caller* caller) noexcept nogil:
    """Run the handlers of the signals that have come, and keep what one of them raises."""
    cdef uint64_t mode = float_mode()
    set_float_mode(mode & ~<uint64_t>FLUSH_BITS)  # Python's arithmetic keeps its denormals
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            Py_INCREF(error)
            atomic_swap_pointer(&caller.raised, <void*>error)
    set_float_mode(mode)


cdef bint check_signals(Caller* caller) noexcept nogil:
    """Run the handlers if that is due, and tell whether the call is to end."""
    if is_signal_check_due(caller):
        run_signal_handlers(caller)
    return is_interrupted(caller)


cdef int raise_interruption(Caller* caller) except -1:
    """Raise what a handler raised, if one did. Every caller must, since this also releases it."""
    if caller.raised == NULL:
        return 0
    error = <object>atomic_swap_pointer(&caller.raised, NULL)
    Py_DECREF(error)
    raise error
