cimport cython


@cython.final
cdef class StallWatch:
    cdef double timeout
    cdef dict waits_by_loop  # For each event loop, the time at which each task began to wait.

    cdef dict begin(self, task, since)
    cdef int end(self, dict waits, task, error, str what) except -1
    cdef check_later(self, loop)
