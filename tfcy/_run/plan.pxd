cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from tfcy._capi cimport TF_Buffer, TF_Status, TF_Tensor
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Sharing
from tfcy._values.nest cimport Nest
from tfcy._session cimport Route
from tfcy._libtf.status cimport Scratch


cdef enum Outcome:
    DONE
    FAILED  # the status says why
    REFUSED  # the gate says why
    NO_MEMORY


cdef class Plan:
    cdef readonly Route route
    cdef readonly tuple specs
    cdef Nest nest
    cdef Scratch feed_ports, fetch_ports, echoes, targets
    cdef int feed_count, fetch_count, target_count
    cdef int result_count  # the fetches, and then the feeds that are echoed
    cdef Sharing sharing
    cdef str context
    cdef list explainers
    cdef void* idle_status
    cdef tuple outputs  # the label and the static shape of each result
    cdef str obstacle  # why its requests can never be merged
    cdef bint writes  # a run may change something, so it must not be repeated
    cdef int64_t probed  # its results have been seen to follow the number of rows

    cpdef request(self, tuple args, dict inputs)
    cdef int bind(self, request, Feed* feeds) except -1
    cdef Outcome step(
        self, Route route, Feed* feeds, TF_Tensor** inputs, TF_Tensor** results,
        TF_Buffer* metadata, TF_Status* status,
    ) noexcept nogil
    cdef object failure(self, Outcome outcome, Route route, Feed* feeds, TF_Status* status)
    cdef object run(self, request, PyObject** values, Route route, TF_Buffer* metadata)


@cython.final
@cython.no_gc
cdef class Requests:
    cdef Plan plan
    cdef size_t count
    cdef Feed* feeds


cdef object at_index(error, Py_ssize_t index, str whole)
cdef int64_t first_signal_check() noexcept
