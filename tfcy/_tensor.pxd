from tfcy._capi cimport TF_Tensor
from tfcy._values.feed cimport TensorHolder
from tfcy._values.ownership cimport Layout


cdef class Tensor(TensorHolder):
    cdef bint writable
    cdef readonly object dtype
    """The NumPy dtype of the elements."""
    cdef readonly tuple shape
    """The size of each dimension, as a tuple."""
    cdef object __weakref__

    cdef int describe(self, const Layout* layout, void* data) except -1


cdef Tensor adopt(TF_Tensor** exclusive)
