"""The one path from a caller's value to a tensor that TensorFlow may read.

A zeroed `Feed` goes through `prepare`, which checks the value and does what needs Python, then
`open_feed` and `close_feed` around the run, without the GIL, and always through `discard`.
Plain copies wait for `open_feed`, so that a whole batch gets by with one staging buffer.
"""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._capi cimport TF_BOOL, TF_FLOAT, TF_INT32, TF_RESOURCE, TF_STRING, TF_VARIANT
from tfcy._memory cimport ALIGNMENT, LARGE_BYTES, block_new, block_staged
from tfcy._ownership cimport (
    array_on,
    copy_tensor,
    delete_and_unpin,
    delete_tensor,
    read_layout,
    tensor_on_array,
    tensor_on_block,
)
from tfcy._stats cimport count_copy, count_tensors
from tfcy._strings cimport encode_strings, flatten_strings
from tfcy._sync cimport atomic_swap_pointer

from tfcy._convert import as_array, check_cast, copy_into, view_as
from tfcy._messages import format_shape
from tfcy.dtypes import _from_code, _name
from tfcy.errors import InvalidArgumentError, _in_context

cnp.import_array()

# A broadcast array can claim any size. Below this, no size in bytes wraps around.
cdef size_t MAX_ELEMENTS = 2**56
cdef size_t SPARE_BYTES = 8192


cdef class TensorHolder:
    """The base of `Tensor`, which is made by this module's path and can also be fed through it."""


@cython.final
cdef class FeedSpec:
    """What one input must be. `label` names it in errors; `private` makes every value a copy."""

    def __cinit__(self, str label, int code, tuple shape, bint private):
        self.label = label
        self.dtype = _from_code(code)
        self.code = <TF_DataType>(code % 100)
        if self.code == TF_RESOURCE or self.code == TF_VARIANT:
            raise InvalidArgumentError(
                f"{label}: a {_name(self.dtype)} tensor cannot be made from an array"
            )
        self.custody = PRIVATE if private else FOR_ONE_RUN
        self.shape = shape
        self.rank = -1 if shape is None else len(shape)
        if self.rank > MAX_RANK:
            raise InvalidArgumentError(f"{label} has rank {self.rank}; the limit is {MAX_RANK}")
        for axis in range(self.rank):
            self.dims[axis] = -1 if shape[axis] is None else shape[axis]
        self.itemsize = self.dtype.itemsize

    def __dealloc__(self):
        delete_spare(<Spare*>self.spare)


cdef int prepare(Feed* feed, value, FeedSpec spec) except -1:
    if (
        cnp.PyArray_CheckExact(value)
        and <PyObject*>cnp.PyArray_DESCR(<cnp.ndarray>value) == <PyObject*>spec.dtype
        and spec.code != TF_STRING
        and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value)
        and has_shape(<cnp.ndarray>value, spec)
    ):
        return refer_to(feed, <cnp.ndarray>value, spec)
    try:
        if isinstance(value, TensorHolder):
            if spec.code == TF_STRING and value.dtype == spec.dtype:
                return prepare_string_tensor(feed, <TensorHolder>value, spec)
            value = value.numpy()
        if spec.code == TF_STRING:
            return prepare_strings(feed, value, spec)
        return prepare_numbers(feed, value, spec)
    except InvalidArgumentError as error:
        raise _in_context(error, spec.label) from error.__cause__


cdef inline bint has_dims(int rank, const int64_t* dims, FeedSpec spec) noexcept:
    cdef int axis
    if spec.rank < 0:
        return True
    if rank != spec.rank:
        return False
    for axis in range(rank):
        if dims[axis] != spec.dims[axis] and spec.dims[axis] >= 0:
            return False
    return True


cdef inline bint has_shape(cnp.ndarray array, FeedSpec spec) noexcept:
    return has_dims(cnp.PyArray_NDIM(array), <int64_t*>cnp.PyArray_DIMS(array), spec)


cdef object wrong_shape(tuple shape, FeedSpec spec):
    return InvalidArgumentError(f"expected shape {format_shape(spec.shape)}, got {shape}")


cdef int prepare_strings(Feed* feed, value, FeedSpec spec) except -1:
    cdef int64_t dims[MAX_RANK]
    shape, items = flatten_strings(value)
    for axis, size in enumerate(shape):
        dims[axis] = size
    if not has_dims(len(shape), dims, spec):
        raise wrong_shape(shape, spec)
    feed.tensor = encode_strings(shape, items)
    return 0


cdef int prepare_string_tensor(Feed* feed, TensorHolder holder, FeedSpec spec) except -1:
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    read_layout(holder.owner.ptr, &layout, dims)
    if not has_dims(layout.rank, dims, spec):
        raise wrong_shape((<object>holder).shape, spec)
    if spec.custody == FOR_ONE_RUN:
        Py_INCREF(holder)
        feed.source, feed.tensor, feed.borrowed = <PyObject*>holder, holder.owner.ptr, True
        return 0
    with nogil:
        feed.tensor = copy_tensor(holder.owner.ptr)
    if feed.tensor == NULL:
        raise MemoryError(f"{spec.label}: no memory for a copy")
    return 0


cdef int prepare_numbers(Feed* feed, value, FeedSpec spec) except -1:
    cdef cnp.ndarray array = value if cnp.PyArray_CheckExact(value) else as_array(value, spec.dtype)
    if not has_shape(array, spec):
        raise wrong_shape((<object>array).shape, spec)
    if spec.dtype.type_num == cnp.NPY_VOID:
        array = view_as(array, spec.dtype)
    cdef bint same_dtype = array.descr == spec.dtype
    if same_dtype and cnp.PyArray_IS_C_CONTIGUOUS(array):
        return refer_to(feed, array, spec)

    set_layout(feed, array, spec)
    cdef void* block = open_on_block(feed)
    if block == NULL:
        raise MemoryError(f"{spec.label}: no memory for a copy of {feed.layout.nbytes} bytes")
    if same_dtype:
        cnp.PyArray_CopyInto(array_on(&feed.layout, block, True), array)
        if spec.code == TF_BOOL:
            with nogil:
                copy_bools(<uint8_t*>block, <uint8_t*>block, feed.layout.nbytes)
    elif not (is_common_narrowing(array, spec) and narrow(block, array)):
        copy_into(array_on(&feed.layout, block, True), check_cast(array, spec.dtype))
    count_copy(feed.layout.nbytes)
    return 0


cdef int set_layout(Feed* feed, cnp.ndarray array, FeedSpec spec) except -1:
    # The dimensions are copied because another thread may reshape the array in place.
    cdef int axis, rank = cnp.PyArray_NDIM(array)
    cdef int64_t* dims = feed.inline_dims
    cdef size_t count = 1
    if rank > INLINE_RANK:
        dims = <int64_t*>malloc(rank * sizeof(int64_t))
        if dims == NULL:
            raise MemoryError()
    for axis in range(rank):
        dims[axis] = cnp.PyArray_DIM(array, axis)
        count *= dims[axis]
    feed.layout = Layout(spec.code, rank, dims, count * spec.itemsize)
    feed.custody = spec.custody
    feed.spare_slot = &spec.spare
    if count > MAX_ELEMENTS:
        raise MemoryError(f"{spec.label}: no memory for {count} elements")
    return 0


cdef int refer_to(Feed* feed, cnp.ndarray array, FeedSpec spec) except -1:
    set_layout(feed, array, spec)
    Py_INCREF(array)
    feed.source = <PyObject*>array
    feed.data = cnp.PyArray_DATA(array)
    return 0


cdef void* open_on_block(Feed* feed) noexcept nogil:
    """Give `feed` a tensor with memory of its own, and return that memory, or NULL."""
    cdef size_t nbytes = feed.layout.nbytes
    cdef bint for_one_run = feed.custody == FOR_ONE_RUN
    if for_one_run and nbytes <= SPARE_BYTES and feed.layout.rank <= INLINE_RANK:
        return open_on_spare(feed)
    cdef void* block = block_staged(nbytes) if for_one_run else block_new(nbytes)
    feed.tensor = tensor_on_block(&feed.layout, block)
    return block


# Making and deleting a tensor costs more than copying a small input into one. So each input keeps
# its last small tensor for the next value of that shape. It is not counted as a live tensor.

cdef void* open_on_spare(Feed* feed) noexcept nogil:
    cdef Spare* spare = <Spare*>atomic_swap_pointer(feed.spare_slot, NULL)
    cdef int axis
    cdef bint fits = spare != NULL and spare.rank == feed.layout.rank
    for axis in range(feed.layout.rank):
        fits = fits and spare.dims[axis] == feed.layout.dims[axis]
    if not fits:
        delete_spare(spare)
        spare = new_spare(&feed.layout)
        if spare == NULL:
            return NULL
    feed.spare, feed.tensor = spare, spare.tensor
    return spare.data


cdef Spare* new_spare(const Layout* layout) noexcept nogil:
    cdef Spare* spare = <Spare*>malloc(sizeof(Spare))
    if spare == NULL:
        return NULL
    spare.data = block_new(layout.nbytes)
    spare.tensor = tensor_on_block(layout, spare.data)
    if spare.tensor == NULL:
        free(spare)
        return NULL
    count_tensors(-1)
    spare.rank = layout.rank
    memcpy(spare.dims, layout.dims, layout.rank * sizeof(int64_t))
    return spare


cdef void delete_spare(Spare* spare) noexcept nogil:
    if spare != NULL:
        count_tensors(1)
        delete_tensor(spare.tensor)
        free(spare)


cdef bint open_feed(Feed* feed) noexcept nogil:
    """Make sure that `feed.tensor` exists. False: out of memory."""
    if feed.tensor != NULL:
        return True
    cdef size_t nbytes = feed.layout.nbytes
    cdef bint is_bool = feed.layout.dtype == TF_BOOL
    if (
        feed.custody != PRIVATE
        and is_aligned(feed.data)
        and not (is_bool and has_odd_bools(<uint8_t*>feed.data, nbytes))
    ):
        feed.tensor = tensor_on_array(&feed.layout, feed.data, feed.source)
        feed.pinned, feed.source = feed.source, NULL
        return feed.tensor != NULL
    cdef void* block = open_on_block(feed)
    if block == NULL:
        return False
    if is_bool:
        copy_bools(<uint8_t*>block, <uint8_t*>feed.data, nbytes)
    else:
        memcpy(block, feed.data, nbytes)
    count_copy(nbytes)
    return True


cdef void close_feed(Feed* feed) noexcept nogil:
    if feed.tensor == NULL:
        return
    if feed.pinned != NULL:
        if delete_and_unpin(feed.tensor, feed.pinned):
            feed.source = feed.pinned
    elif feed.spare != NULL:
        delete_spare(<Spare*>atomic_swap_pointer(feed.spare_slot, feed.spare))
    elif not feed.borrowed:
        delete_tensor(feed.tensor)
    feed.tensor = NULL


cdef void discard(Feed* feed) noexcept:
    close_feed(feed)
    Py_XDECREF(feed.source)
    if feed.layout.rank > INLINE_RANK:
        free(<void*>feed.layout.dims)


cdef str copy_reason(cnp.ndarray array, FeedSpec spec):
    """Say why TensorFlow cannot use the memory of `array`. None: it can."""
    if array.descr != spec.dtype:
        return f"its dtype {_name(array.descr)} must be converted to {_name(spec.dtype)}"
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return "it is not C-contiguous"
    cdef void* data = cnp.PyArray_DATA(array)
    if cnp.PyArray_SIZE(array) and not is_aligned(data):
        return (
            f"its memory is not aligned to {<int>ALIGNMENT} bytes; allocate it with tfcy.empty, "
            "with tfcy.zeros or under tfcy.aligned_allocator()"
        )
    if spec.code == TF_BOOL and has_odd_bools(<uint8_t*>data, cnp.PyArray_SIZE(array)):
        return "it stores True as bytes other than 1"
    return None


cdef inline bint is_aligned(const void* data) noexcept nogil:
    return <uintptr_t>data % ALIGNMENT == 0


# NumPy takes any non-zero byte for True; TensorFlow's kernels give nonsense for those above 1.

cdef bint has_odd_bools(const uint8_t* data, size_t count) noexcept nogil:
    cdef uint8_t bits = 0
    cdef size_t i
    for i in range(count):
        bits |= data[i]
    return bits > 1


cdef void copy_bools(uint8_t* target, const uint8_t* source, size_t count) noexcept nogil:
    cdef size_t i
    for i in range(count):
        target[i] = source[i] != 0


# NumPy's default dtypes are wider than most models', so these two casts skip Python altogether.

cdef bint is_common_narrowing(cnp.ndarray array, FeedSpec spec) noexcept:
    cdef int source = cnp.PyArray_TYPE(array)
    return cnp.PyArray_ISCARRAY_RO(array) and (
        (source == cnp.NPY_FLOAT64 and spec.code == TF_FLOAT)
        or (source == cnp.NPY_INT64 and spec.code == TF_INT32)
    )


cdef bint narrow(void* target, cnp.ndarray array) noexcept:
    """Cast `array` into `target`. False: some value may not fit."""
    cdef size_t count = cnp.PyArray_SIZE(array)
    cdef const void* source = cnp.PyArray_DATA(array)
    cdef bint floats = cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64
    if count * 8 < LARGE_BYTES:
        return narrow_values(target, source, count, floats)
    with nogil:
        return narrow_values(target, source, count, floats)


cdef bint narrow_values(void* target, const void* source, size_t count, bint floats) noexcept nogil:
    cdef size_t i
    cdef double real
    cdef int64_t integer
    cdef int overflows = 0
    if floats:
        for i in range(count):
            real = (<const double*>source)[i]
            (<float*>target)[i] = <float>real
            overflows |= (fabs(real) > FLT_MAX) & (fabs(real) < INFINITY)
    else:
        for i in range(count):
            integer = (<const int64_t*>source)[i]
            (<int32_t*>target)[i] = <int32_t>integer
            overflows |= <int32_t>integer != integer
    return not overflows
