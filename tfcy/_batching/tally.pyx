"""`Tally`, which adds up the runs that have succeeded."""

cimport cython
from libc.string cimport memset


cdef enum:
    LEAST_LARGEST = 1024


@cython.final
cdef class Tally:
    """Counts runs, their rows and their requests, and the time that each request spent in a run.

    It also keeps the runs of each size, up to 1024 rows or `largest`. It has no lock, so one thread
    at a time may add to it.
    """

    def __cinit__(self, int64_t largest):
        self.largest = max(largest, LEAST_LARGEST)
        self.by_size = Scratch(self.largest + 1, sizeof(Runs))

    cdef void add_run(self, int64_t rows, int64_t requests, int64_t nanoseconds) noexcept nogil:
        """Count a run. One whose inputs have no rows in common counts as one row."""
        if rows < 0:
            rows = 1
        self.runs += 1
        self.rows += rows
        self.requests += requests
        self.request_nanoseconds += requests * nanoseconds
        if rows <= self.largest:
            (<Runs*>self.by_size.ptr)[rows].count += 1
            (<Runs*>self.by_size.ptr)[rows].nanoseconds += nanoseconds

    def add(self, int64_t rows, double seconds):
        """Count a run of one request."""
        self.add_run(rows, 1, <int64_t>(seconds * 1e9))

    def sizes(self):
        """Return the number of runs and their nanoseconds, by their number of rows."""
        cdef Runs* runs = <Runs*>self.by_size.ptr
        cdef int64_t rows
        sizes = {}
        for rows in range(self.largest + 1):
            if runs[rows].count:
                sizes[rows] = runs[rows].count, runs[rows].nanoseconds
        return sizes

    def clear(self):
        self.runs = self.rows = self.requests = self.request_nanoseconds = 0
        memset(self.by_size.ptr, 0, (self.largest + 1) * sizeof(Runs))
