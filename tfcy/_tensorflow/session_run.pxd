cimport cython

from tfcy._backends.executable cimport Executable
from tfcy._core.scratch cimport Scratch
from tfcy._session cimport Route
from tfcy._tensorflow.status cimport Buffer
from tfcy._values.fetch cimport Sharing


@cython.final
cdef class SessionRun(Executable):
    cdef readonly Route route
    cdef Scratch feed_ports, fetch_ports, echoes, targets
    cdef int fetch_count, target_count
    cdef Sharing sharing
    cdef tuple states  # keeps alive what the next two point to
    cdef Scratch written, by_rows
    cdef int written_count, by_rows_count
    cdef Buffer trace
    cdef void* idle_status  # a TF_Status that the next run may reuse, or NULL
