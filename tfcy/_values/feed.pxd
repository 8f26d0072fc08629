cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

cimport numpy as cnp

from tfcy._capi cimport TF_DataType, TF_Tensor
from tfcy._values.ownership cimport MAX_RANK, Layout, TensorOwner


cdef enum:
    INLINE_RANK = 5


cdef enum MemoryUse:  # how long TensorFlow uses a value's memory, which may force a copy
    FOR_ONE_RUN  # the run only reads the value: share it, or copy it to a staging buffer
    AS_LONG_AS_NEEDED  # a `Tensor` holds it: share it, or copy it to memory of its own
    PRIVATE  # TensorFlow may keep or overwrite it: always copy


cdef struct Spare:  # a small block that is reused from run to run
    TF_Tensor* tensor  # NULL until TensorFlow first reads the block. Then it owns the block.
    void* data
    int rank
    int64_t dims[INLINE_RANK]


cdef struct Feed:  # one input's value for one run
    TF_Tensor* tensor  # `open_feed` makes it
    void* block  # a counted block with the feed's own copy, until `tensor` takes it over
    PyObject* source  # a reference to what holds the memory
    PyObject* pinned  # the same, while `tensor` owns that reference
    void* data  # the elements, once prepared
    size_t itemsize
    bint has_rows  # its first dimension may have any size
    Spare* spare  # in place of `block`. It also owns `tensor`.
    void** spare_slot  # where the spare is kept between runs
    MemoryUse memory_use
    bint is_uncounted  # a copy is left out of the statistics
    bint borrowed  # `tensor` belongs to `source`
    Layout layout
    int64_t inline_dims[INLINE_RANK]


cdef class TensorHolder:
    cdef TensorOwner owner
    cdef void* data
    cdef TF_DataType code
    cdef tuple dims

    cdef void read_layout(self, Layout* layout, int64_t* dims) noexcept
    cdef TF_Tensor* tensor(self) except NULL
    cdef TF_Tensor* tensor_if_loaded(self) except? NULL


@cython.final
cdef class VariantTensor(TensorHolder):
    pass


@cython.final
cdef class FeedSpec:
    cdef readonly str label
    cdef readonly cnp.dtype dtype
    cdef readonly tuple shape
    cdef TF_DataType code
    cdef MemoryUse memory_use
    cdef size_t itemsize
    cdef bint takes_rows, is_counted
    cdef void* spare
    cdef int rank
    cdef int64_t dims[MAX_RANK]


cdef int prepare(Feed* feed, value, FeedSpec spec) except -1
cdef bint settle(Feed* feed) noexcept nogil
cdef bint open_feed(Feed* feed) noexcept nogil
cdef void close_feed(Feed* feed) noexcept nogil
cdef void discard(Feed* feed) noexcept
cdef int detach(Feed* feed) except -1
cdef bint open_uninitialized(Feed* feed, const Feed* like, const int64_t* dims) noexcept nogil
cdef void free_feed(Feed* feed) noexcept nogil
cdef void copy_bools(uint8_t* target, const uint8_t* source, size_t count) noexcept nogil
cdef str copy_reason(cnp.ndarray array, FeedSpec spec)
