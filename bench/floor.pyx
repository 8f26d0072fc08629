"""The least that any binding must do: TF_NewTensor, TF_SessionRun and TF_DeleteTensor in a loop."""

from libc.stdint cimport int64_t

from tfcy cimport _capi as c
from tfcy._tensorflow.session_run cimport SessionRun


cdef void keep(void* data, size_t length, void* argument) noexcept nogil:
    pass


cdef enum:
    MAX_FEEDS = 64


cdef struct Value:
    void* data
    size_t nbytes
    int rank
    int64_t dims[8]


def run(SessionRun plan, tuple arrays, long count):
    """Run `count` times on the plan's own session, with its run options. Float32, one fetch."""
    assert plan.feed_count == len(arrays) <= MAX_FEEDS and plan.fetch_count == 1
    cdef Value values[MAX_FEEDS]
    cdef c.TF_Tensor* feeds[MAX_FEEDS]
    cdef int i, feed_count = plan.feed_count
    for i, array in enumerate(arrays):
        assert array.flags.c_contiguous and array.dtype == "float32"
        values[i].data = <void*><size_t>array.ctypes.data
        values[i].nbytes, values[i].rank = array.nbytes, array.ndim
        for axis in range(array.ndim):
            values[i].dims[axis] = array.shape[axis]
    cdef c.TF_Session* session = plan.route.engine.run_counter.session
    cdef const c.TF_Buffer* options = plan.route.options
    cdef c.TF_Output* feed_ports = <c.TF_Output*>plan.feed_ports.ptr
    cdef c.TF_Output* fetch_port = <c.TF_Output*>plan.fetch_ports.ptr
    cdef c.TF_Tensor* result = NULL
    cdef c.TF_Status* status = c.TF_NewStatus()
    cdef long _turn
    with nogil:
        for _turn in range(count):
            for i in range(feed_count):
                feeds[i] = c.TF_NewTensor(
                    c.TF_FLOAT, values[i].dims, values[i].rank, values[i].data, values[i].nbytes,
                    keep, NULL,
                )
            c.TF_SessionRun(
                session, options, feed_ports, feeds, feed_count, fetch_port, &result, 1,
                NULL, 0, NULL, status,
            )
            for i in range(feed_count):
                c.TF_DeleteTensor(feeds[i])
            c.TF_DeleteTensor(result)
    message = c.TF_Message(status).decode()
    c.TF_DeleteStatus(status)
    assert not message, message
