cimport cython
from cpython.object cimport PyObject

from tfcy._backends.executable cimport Executable, Outcome
from tfcy._capi cimport TF_Buffer
from tfcy._core.status cimport Status
from tfcy._values.destinations cimport Destinations
from tfcy._values.feed cimport Feed
from tfcy._values.nest cimport Nest


cdef class Plan:
    cdef readonly Executable executable
    cdef Executable merged_executable  # For a run of several requests, which it may decline.
    cdef readonly object choice  # The `Choice` that made the executable.
    cdef readonly tuple specs
    cdef Nest nest
    cdef int feed_count, result_count
    cdef str context
    cdef list explainers
    cdef tuple outputs  # The label and the static shape of each result.
    cdef readonly object effects  # The effects of a run that a caller could notice.
    cdef readonly object merge_check

    cpdef request(self, tuple args, dict inputs)
    cdef int bind(self, request, Feed* feeds) except -1
    cdef object failure(self, Outcome outcome, Executable executable, Feed* feeds, Status* status)
    cdef object run(
        self, request, PyObject** values, Executable executable, TF_Buffer* metadata,
        Destinations destinations=*,
    )


@cython.final
@cython.no_gc
cdef class Requests:
    cdef Plan plan
    cdef size_t count
    cdef Feed* feeds


cdef object at_index(error, Py_ssize_t index, str whole)
