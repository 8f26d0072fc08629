cdef int ensure_runtime() except -1
cpdef int require(str function) except -1
