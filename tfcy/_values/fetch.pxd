cimport numpy as cnp

from tfcy._capi cimport TF_Tensor
from tfcy._values.ownership cimport Layout


cdef enum Sharing:
    MAYBE_SHARED  # other tensors may hold the buffer, but none writes to it while we do
    MAYBE_MUTABLE  # a reference variable may hold it, and changes it in place
    READ_ONLY  # it may be a mapped file


cdef bint claim(TF_Tensor** result, Sharing sharing) noexcept nogil
cdef object rank_error(int rank)
cdef cnp.ndarray to_array(TF_Tensor** result)
cdef cnp.ndarray array_for(const Layout* layout, void* data, owner)
