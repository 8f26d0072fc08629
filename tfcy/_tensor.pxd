from tfcy._feed cimport TensorHolder


cdef class Tensor(TensorHolder):
    cdef bint writable
    cdef readonly object dtype
    cdef readonly tuple shape
    cdef object __weakref__
