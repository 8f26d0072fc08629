from tfcy._capi cimport TF_Tensor
from tfcy._values.feed cimport TensorHolder


cdef class Tensor(TensorHolder):
    cdef bint writable
    cdef readonly object dtype
    cdef readonly tuple shape
    cdef object __weakref__

    cdef int hold(self, TF_Tensor* tensor) except -1


cdef Tensor adopt(TF_Tensor** claimed)
