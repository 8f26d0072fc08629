"""The one path from a tensor that TensorFlow returned to an array that the caller owns."""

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
from tfcy._values.ownership cimport (
    MAX_RANK,
    Layout,
    TensorOwner,
    array_on,
    copy_tensor,
    delete_tensor,
    own,
    read_layout,
)
from tfcy._platform.stats cimport count_tensors
from tfcy._libtf.status cimport TensorHandle
from tfcy._values.strings cimport decode_strings

from tfcy.errors import InvalidArgumentError, UnimplementedError

cnp.import_array()


cdef bint claim(TF_Tensor** result, Sharing sharing) noexcept nogil:
    """Replace `result[0]` by a copy if anything else holds its buffer. False: out of memory.

    Call it while the run's feeds still exist: without them, a slice of a caller's array would
    look like memory that nothing else holds.
    """
    cdef TF_Tensor* tensor = result[0]
    if sharing != READ_ONLY and TF_TensorMaybeMove(tensor) != NULL:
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


cdef cnp.ndarray to_array(TF_Tensor** result):
    """Turn a claimed tensor into an array. It takes over `result[0]`, and sets that to NULL."""
    cdef TF_Tensor* tensor = result[0]
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    cdef bint fits = read_layout(tensor, &layout, dims)
    result[0] = NULL
    cdef TensorOwner owner = own(tensor, layout.nbytes)
    if not fits:
        raise rank_error(layout.rank)
    return array_for(&layout, TF_TensorData(tensor) if layout.nbytes else NULL, owner)


cdef cnp.ndarray array_for(const Layout* layout, void* data, owner):
    """Return an array on part or all of a claimed tensor, which `owner` keeps alive."""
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
    """Take over a new tensor that came from somewhere other than a run."""
    if handle.ptr == NULL or handle.lender is not None:
        raise ValueError("the handle owns no tensor")
    cdef TF_Tensor* tensor = handle.ptr
    handle.ptr = NULL
    count_tensors(1)
    if TF_TensorElementCount(tensor):  # unlike a run's, an empty one has no buffer to ask about
        with nogil:
            claim(&tensor, MAYBE_SHARED)
    if tensor == NULL:
        raise MemoryError("no memory for a copy of the tensor")
    return to_array(&tensor)
