"""The status of a run, which any back end can set without the GIL."""

from libc.string cimport strdup

from tfcy.errors import _from_status


cdef void set_status(Status* status, int code, const char* message) noexcept nogil:
    """Record a failure, with a copy of `message`."""
    clear_status(status)
    status[0] = Status(code, strdup(message))


cdef object status_error(const Status* status):
    """Return the exception for a status that is not OK."""
    message = b"there was no memory for the message" if status.message == NULL else status.message
    return _from_status(status.code, message.decode("utf-8", "replace"))
