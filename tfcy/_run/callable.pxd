from tfcy._run.plan cimport Plan


cdef class CallableBase(Plan):
    cdef void* vectorcall
    cdef object __weakref__
