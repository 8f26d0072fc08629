from tfcy._backends.executable cimport Executable
from tfcy._batching.tally cimport Tally
from tfcy._run.plan cimport Plan


cdef class InlineRunner:
    cdef Plan plan
    cdef Executable executable
    cdef list inputs_with_rows
    cdef readonly Tally tally
    cdef readonly double max_bytes
    cdef public double paused_until

    cpdef bint accepts(self, dict inputs) except -1
    cpdef dict run_at_once(self, dict inputs)
    cpdef record(self, dict inputs, double seconds)
