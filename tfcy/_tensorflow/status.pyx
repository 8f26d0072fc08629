"""Owners of small C objects, and the one place where a status becomes an exception."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

from tfcy._capi cimport (
    TF_DeleteBuffer,
    TF_DeleteStatus,
    TF_GetCode,
    TF_Message,
    TF_NewBuffer,
    TF_NewStatus,
    TSL_OK,
)
from tfcy._tensorflow.runtime cimport ensure_runtime

from tfcy.errors import InvalidArgumentError, _from_status


cdef object error_from(const TF_Status* status):
    """Return the exception for a status that is not OK."""
    return _from_status(<int>TF_GetCode(status), TF_Message(status).decode("utf-8", "replace"))


cdef bytes c_string(text, str what):
    """Encode `text` for a C function, which would silently cut it at a NUL."""
    if not isinstance(text, str):
        raise InvalidArgumentError(f"{what} must be a str, got {type(text).__name__}")
    if "\0" in text:
        raise InvalidArgumentError(f"{what} {text!r} holds a NUL character")
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{what} {text!r} is not valid Unicode") from None


@cython.final
cdef class Status:
    """Owns a `TF_Status`. `check` raises its error, if it has one."""

    def __cinit__(self):
        ensure_runtime()
        self.ptr = TF_NewStatus()

    def __dealloc__(self):
        if self.ptr != NULL:
            TF_DeleteStatus(self.ptr)

    cdef int check(self) except -1:
        if TF_GetCode(self.ptr) != TSL_OK:
            raise error_from(self.ptr)
        return 0


@cython.final
cdef class Buffer:
    """An empty buffer for TensorFlow to fill."""

    def __cinit__(self):
        ensure_runtime()
        self.ptr = TF_NewBuffer()

    def __dealloc__(self):
        if self.ptr != NULL:
            TF_DeleteBuffer(self.ptr)

    cdef bytes read(self):
        return PyBytes_FromStringAndSize(<const char*>self.ptr.data, self.ptr.length)
