from tfcy._plan cimport Plan


cdef class Callable(Plan):
    cdef readonly object traits
    cdef void* vectorcall
    cdef object __weakref__
