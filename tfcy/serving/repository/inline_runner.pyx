"""`InlineRunner`, which runs a short call on the caller's thread, unless it might take long."""

from libc.math cimport INFINITY

cimport numpy as cnp

from tfcy._backends.executable cimport Executable
from tfcy._batching.tally cimport Tally
from tfcy._platform.clock cimport now

cnp.import_array()

HANDOVER_SECONDS = 200e-6  # About what it costs to hand a run to a thread and back.
cdef double HANDOVER = HANDOVER_SECONDS


cdef enum:
    # Runs that turn out slower may hold the loop for a tenth of the time, averaged over a second.
    PAUSE_FACTOR = 10
    WINDOW_SECONDS = 1
    MAX_STRINGS = 4096


cdef class InlineRunner:
    """Runs calls of a signature on `executable`, and counts them in `tally`.

    A call of `sample` took `seconds`, from which the time of other calls is estimated by their
    size.
    """

    def __init__(
        self, signature, Executable executable not None, Tally tally not None, dict sample,
        double seconds,
    ):
        self.plan, self.executable, self.tally = signature._plan, executable, tally
        specs = signature.inputs.items()
        self.inputs_with_rows = [key for key, spec in specs if (spec.shape or [None])[0] is None]
        self.max_bytes = size_of(sample) * HANDOVER / seconds

    cpdef bint accepts(self, dict inputs) except -1:
        return now() / 1e9 >= self.paused_until and size_of(inputs) <= self.max_bytes

    cpdef dict run_at_once(self, dict inputs):
        """Return a call's outputs, or None if it is not accepted, is declined or fails."""
        if not self.accepts(inputs):
            return None
        cdef double start = now() / 1e9
        try:
            outputs = self.plan.run(inputs, NULL, self.executable, NULL)
        except Exception:  # The call has no effects, so it can be repeated for its error.
            outputs = None
        cdef double seconds = now() / 1e9 - start
        if seconds > HANDOVER:
            self.pause(start, seconds - HANDOVER)
        if outputs is not None:
            self.record(inputs, seconds)
        return outputs

    def pause(self, double start, double excess):
        """Decline calls for a while, after a run at `start` took `excess` seconds too long."""
        self.paused_until = max(self.paused_until, start - WINDOW_SECONDS) + excess * PAUSE_FACTOR

    cpdef record(self, dict inputs, double seconds):
        """Count a successful run of one request."""
        cdef Py_ssize_t rows = 1
        for key in self.inputs_with_rows:
            value = inputs.get(key)
            if cnp.PyArray_Check(value) and (<cnp.ndarray>value).ndim:
                rows = (<cnp.ndarray>value).shape[0]
                break
        self.tally.add_run(rows, 1, <long long>(seconds * 1e9))


cpdef double size_of(dict inputs) except -1:
    """Return the bytes of the inputs, or infinity if the time of a run may not follow them."""
    cdef double total = 0
    for value in inputs.values():
        if not cnp.PyArray_CheckExact(value) or not cnp.PyArray_SIZE(value):
            return INFINITY
        total += cnp.PyArray_NBYTES(value)
        if cnp.PyArray_ISOBJECT(value):
            total += length_of_strings(value)
    return total


cdef double length_of_strings(cnp.ndarray array) except -1:
    if cnp.PyArray_SIZE(array) > MAX_STRINGS or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return INFINITY
    cdef void** items = <void**>cnp.PyArray_DATA(array)
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(array)):
        if items[i] == NULL or not isinstance(<object>items[i], (bytes, str)):
            return INFINITY
        total += len(<object>items[i])
    return total
