from libc.stdint cimport int64_t

from tfcy._cpu.runner cimport Monitor


cdef extern from "tfcy/_cpu/routines/routine.h" nogil:
    ctypedef struct StoredString:
        pass

    ctypedef const StoredString* String

    ctypedef struct Text:
        const char* data
        int64_t size

    Text text_of(String string)


cdef const void* routine_table() noexcept
cdef tuple hold_strings(array)
