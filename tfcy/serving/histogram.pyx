# cython: boundscheck=False, wraparound=False
"""A fast histogram. Prometheus's own takes as long to count a request as a small model to run."""

cimport cython
from cpython cimport array
from cpython.time cimport time

import array


@cython.final
cdef class Histogram:
    """Counts values by the first of the rising `bounds` that they do not exceed.

    If it `is_timed`, `last_time` is when it last counted one, in seconds since the epoch.
    """

    cdef array.array bounds, counts
    cdef double total
    cdef bint is_timed
    cdef readonly double last_time

    def __cinit__(self, bounds, bint is_timed=False):
        self.is_timed = is_timed
        self.bounds = array.array("d", bounds)
        self.counts = array.array("q", [0] * (len(bounds) + 1))

    @cython.critical_section
    def observe(self, double value, long long times=1):
        cdef Py_ssize_t i = 0, count = len(self.bounds)
        while i < count and value > self.bounds.data.as_doubles[i]:
            i += 1
        self.counts.data.as_longlongs[i] += times
        self.total += value * times
        if self.is_timed:
            self.last_time = time()

    @cython.critical_section
    def figures(self):
        """List the count for each bound, the count above the last, and the sum of the values."""
        return [*self.counts, self.total]
