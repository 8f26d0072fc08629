"""The one path from the result of a run to an array that the caller owns."""

from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

cimport numpy as cnp

from tfcy._capi cimport (
    TF_RESOURCE,
    TF_STRING,
    TF_VARIANT,
    TF_TensorData,
    TF_TensorElementCount,
    TF_TensorMaybeMove,
)
from tfcy._platform.stats cimport count_tensors
from tfcy._values.ownership cimport (
    MAX_RANK,
    Layout,
    TensorHandle,
    TensorOwner,
    array_on,
    copy_tensor,
    delete_tensor,
    own,
    read_layout,
)
from tfcy._values.strings cimport decode_strings

from tfcy.errors import InvalidArgumentError, UnimplementedError

cnp.import_array()


cdef bint make_exclusive(TF_Tensor** result, Sharing sharing) noexcept nogil:
    """Replace `result[0]` by a copy if anything else holds its buffer. False: out of memory.

    Call it while the run's feeds still exist: without them, a slice of a caller's array would
    look like memory that nothing else holds.
    """
    cdef TF_Tensor* tensor = result[0]
    if sharing == BORROWED or (sharing != READ_ONLY and TF_TensorMaybeMove(tensor) != NULL):
        return True
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    if not read_layout(tensor, &layout, dims) or layout.nbytes == 0:
        return True
    if layout.dtype == TF_RESOURCE or layout.dtype == TF_VARIANT:
        return True
    if layout.dtype == TF_STRING and sharing != MAYBE_MUTABLE:
        return True  # `to_array` copies strings anyway
    result[0] = copy_tensor(tensor)
    delete_tensor(tensor)
    return result[0] != NULL


cdef object rank_error(int rank):
    return UnimplementedError(f"a result has rank {rank}; NumPy's limit is {<int>MAX_RANK}")


cdef void* read_result(const Result* result, Layout* layout, int64_t* dims) noexcept nogil:
    """Describe a result in `layout`, and return its data. `dims` must have room for MAX_RANK.

    Return NULL if the result is empty, or if its rank is above MAX_RANK.
    """
    if result.tensor != NULL:
        read_layout(result.tensor, layout, dims)
        return TF_TensorData(result.tensor) if layout.nbytes else NULL
    cdef int axis
    for axis in range(result.rank):
        dims[axis] = result.dims[axis]
    layout[0] = Layout(result.dtype, result.rank, dims, result.nbytes)
    return result.block if result.nbytes else NULL


cdef cnp.ndarray to_array(Result* result):
    """Turn an exclusive result into an array, which takes over its memory."""
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    cdef void* data = read_result(result, &layout, dims)
    cdef TF_Tensor* tensor = result.tensor
    cdef void* block = result.block
    result.tensor, result.block = NULL, NULL
    cdef TensorOwner owner = own(tensor, layout.nbytes, block)
    if layout.rank > MAX_RANK:
        raise rank_error(layout.rank)
    return array_for(&layout, data, owner)


cdef cnp.ndarray array_for(const Layout* layout, void* data, owner):
    """Return an array on part or all of an exclusive tensor, which `owner` keeps alive."""
    if layout.dtype == TF_RESOURCE or layout.dtype == TF_VARIANT:
        raise InvalidArgumentError("a resource or variant tensor has no value outside a graph")
    if layout.dtype == TF_STRING:
        return decode_strings(data, layout)
    cdef cnp.ndarray array = array_on(layout, data, True)
    if data != NULL:
        Py_INCREF(owner)
        cnp.PyArray_SetBaseObject(array, owner)
    return array


def take_array(TensorHandle handle not None):
    """Return an array that takes over a new tensor which did not come from a run."""
    if handle.ptr == NULL or handle.lender is not None:
        raise ValueError("the handle owns no tensor")
    cdef Result result
    result.tensor, result.block = handle.ptr, NULL
    handle.ptr = NULL
    count_tensors(1)
    if TF_TensorElementCount(result.tensor):  # unlike a run's, an empty one has no buffer
        with nogil:
            make_exclusive(&result.tensor, MAYBE_SHARED)
    if result.tensor == NULL:
        raise MemoryError("no memory for a copy of the tensor")
    return to_array(&result)
