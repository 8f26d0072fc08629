"""The least that any binding must do: TF_NewTensor, TF_SessionRun and TF_DeleteTensor in a loop."""

from libc.stdint cimport int64_t

from tfcy cimport _capi as c
from tfcy._plan cimport Plan


cdef void keep(void* data, size_t length, void* argument) noexcept nogil:
    pass


def run(Plan plan, array, int dtype, long count):
    """Run `count` times on the plan's own session, with its run options. One feed, one fetch."""
    assert plan.feed_count == 1 and plan.fetch_count == 1 and array.flags.c_contiguous
    cdef int64_t dims[8]
    cdef int rank = array.ndim
    for axis in range(rank):
        dims[axis] = array.shape[axis]
    cdef void* data = <void*><size_t>array.ctypes.data
    cdef size_t nbytes = array.nbytes
    cdef c.TF_Session* session = plan.route.engine.gate.session
    cdef const c.TF_Buffer* options = plan.route.options
    cdef c.TF_Output* feed_port = <c.TF_Output*>plan.feed_ports.ptr
    cdef c.TF_Output* fetch_port = <c.TF_Output*>plan.fetch_ports.ptr
    cdef c.TF_Tensor* feed
    cdef c.TF_Tensor* result = NULL
    cdef c.TF_Status* status = c.TF_NewStatus()
    cdef long _i
    with nogil:
        for _i in range(count):
            feed = c.TF_NewTensor(<c.TF_DataType>dtype, dims, rank, data, nbytes, keep, NULL)
            c.TF_SessionRun(
                session, options, feed_port, &feed, 1, fetch_port, &result, 1, NULL, 0, NULL, status
            )
            c.TF_DeleteTensor(feed)
            c.TF_DeleteTensor(result)
    message = c.TF_Message(status).decode()
    c.TF_DeleteStatus(status)
    assert not message, message
