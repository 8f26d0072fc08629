cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport numpy as cnp

from tfcy._capi cimport TF_DataType, TF_DeleteTensor, TF_Tensor
from tfcy._core.memory cimport block_release
from tfcy._platform.stats cimport count_tensors


cdef enum:
    MAX_RANK = 64  # NumPy's limit; TensorFlow aborts at 255


ctypedef TF_DataType TypeCode  # an element type, by its number in a SavedModel


cdef struct Layout:
    TF_DataType dtype
    int rank
    const int64_t* dims
    size_t nbytes


cdef TF_Tensor* tensor_on_block(const Layout* layout, void* block) noexcept nogil
cdef TF_Tensor* tensor_on_array(const Layout* layout, void* data, PyObject* array) noexcept nogil
cdef bint delete_and_unpin(TF_Tensor* tensor, PyObject* array) noexcept nogil
cdef void* copy_block(const Layout* layout, const void* data) noexcept nogil
cdef TF_Tensor* copy_tensor(const TF_Tensor* tensor) noexcept nogil
cdef bint read_layout(const TF_Tensor* tensor, Layout* layout, int64_t* dims) noexcept nogil
cpdef void release_arrays() noexcept
cdef cnp.ndarray array_on(const Layout* layout, void* data, bint writable)


cdef inline void delete_tensor(TF_Tensor* tensor) noexcept nogil:
    if tensor != NULL:
        TF_DeleteTensor(tensor)
        count_tensors(-1)


cdef inline void* counted_block(void* block) noexcept nogil:
    """Count a new block that holds a value as a live tensor, until `delete_block`."""
    if block != NULL:
        count_tensors(1)
    return block


cdef inline void delete_block(void* block) noexcept nogil:
    if block != NULL:
        block_release(block)
        count_tensors(-1)


@cython.final
@cython.no_gc
cdef class TensorOwner:
    cdef TF_Tensor* ptr
    cdef void* block  # in place of `ptr`
    cdef PyObject* array  # in place of both: a reference to the array whose memory is shared
    cdef size_t nbytes

    cdef TF_Tensor* tensor(self, const Layout* layout, void* data) except NULL


@cython.final
cdef class TensorHandle:
    cdef TF_Tensor* ptr
    cdef object lender


cdef TensorOwner own_array(PyObject* array, size_t nbytes)
cdef TensorOwner own(TF_Tensor* tensor, size_t nbytes, void* block=*)
