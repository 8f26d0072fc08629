from libc.stdlib cimport free


cdef enum:  # the codes that tfcy sets itself, which are numbered as TensorFlow's are
    CODE_OK = 0
    CODE_CANCELLED = 1
    CODE_DEADLINE_EXCEEDED = 4
    CODE_RESOURCE_EXHAUSTED = 8


cdef struct Status:  # why a run failed. It starts zeroed, and needs `clear_status` at the end.
    int code
    char* message  # NULL if the code is OK, or if there was no memory for the text


cdef void set_status(Status* status, int code, const char* message) noexcept nogil
cdef object status_error(const Status* status)


cdef inline void clear_status(Status* status) noexcept nogil:
    if status.code != CODE_OK:
        free(status.message)
        status[0] = Status(CODE_OK, NULL)


cdef inline bint was_interrupted(const Status* status) noexcept nogil:
    return status.code in (CODE_CANCELLED, CODE_DEADLINE_EXCEEDED)
