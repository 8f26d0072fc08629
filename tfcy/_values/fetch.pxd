from libc.stdint cimport int64_t

cimport numpy as cnp

from tfcy._capi cimport TF_DataType, TF_Dim, TF_NumDims, TF_Tensor
from tfcy._values.ownership cimport Layout, delete_block, delete_tensor


cdef enum Sharing:  # what else may use the buffer of a result
    MAYBE_SHARED  # other tensors may hold the buffer, but none writes to it while we do
    MAYBE_MUTABLE  # a reference variable may hold it, and changes it in place
    READ_ONLY  # it may be a mapped file
    BORROWED  # only tfcy will see it, and only to read it


cdef enum:
    MAX_BLOCK_RANK = 8


cdef struct Result:  # one value from a run, or none while both pointers are NULL
    TF_Tensor* tensor
    void* block  # from `memory`, in place of a tensor. The other fields describe it.
    size_t nbytes
    TF_DataType dtype
    int rank
    int64_t dims[MAX_BLOCK_RANK]


cdef struct Target:  # the caller's array for a result
    bint is_given
    char* data  # NULL if a run must not write there
    size_t nbytes
    int rank
    int64_t dims[MAX_BLOCK_RANK]


cdef bint make_exclusive(TF_Tensor** result, Sharing sharing) noexcept nogil
cdef void* read_result(const Result* result, Layout* layout, int64_t* dims) noexcept nogil
cdef object rank_error(int rank)
cdef cnp.ndarray to_array(Result* result)
cdef cnp.ndarray array_for(const Layout* layout, void* data, owner)


cdef inline int result_rank(const Result* result) noexcept nogil:
    return result.rank if result.tensor == NULL else TF_NumDims(result.tensor)


cdef inline int64_t result_dim(const Result* result, int axis) noexcept nogil:
    return result.dims[axis] if result.tensor == NULL else TF_Dim(result.tensor, axis)


cdef inline void release_result(Result* result) noexcept nogil:
    delete_tensor(result.tensor)
    delete_block(result.block)
    result.tensor, result.block = NULL, NULL
