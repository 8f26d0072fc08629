from tfcy._run.plan cimport Plan


cdef class CallableBase(Plan):
    cdef readonly object traits
    cdef void* vectorcall
    cdef object __weakref__
