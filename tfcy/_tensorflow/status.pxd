cimport cython

from tfcy._capi cimport TF_Buffer, TF_Status


cdef object error_from(const TF_Status* status)
cdef bytes c_string(text, str what)


cdef inline TF_Buffer borrow_buffer(bytes data) noexcept:
    """Return a buffer that is valid as long as `data` is."""
    return TF_Buffer(<const char*>data, len(data), NULL)


@cython.final
cdef class Status:
    cdef TF_Status* ptr
    cdef int check(self) except -1


@cython.final
cdef class Buffer:
    cdef TF_Buffer* ptr
    cdef bytes read(self)
