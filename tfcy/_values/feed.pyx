# cython: cdivision=True
"""The one path from a caller's value to memory that a run may read.

A `Feed` starts zeroed. `prepare` checks the value and does the work that needs Python. A compiled
program can then read it. Only a run in TensorFlow needs a `TF_Tensor`, and so the library:
`open_feed` and `close_feed` stand around such a run, and need no GIL. `discard` always comes last.
A plain copy is put off until `open_feed`, so that a list of requests needs only one staging buffer.
"""

cimport cython
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._capi cimport (
    TF_BOOL,
    TF_FLOAT,
    TF_INT32,
    TF_RESOURCE,
    TF_STRING,
    TF_VARIANT,
    TF_NewTensor,
    TF_TString,
)
from tfcy._core.memory cimport (
    ALIGNMENT,
    LARGE_BYTES,
    block_new,
    block_of_strings,
    block_staged,
)
from tfcy._core.string_views cimport StringViews
from tfcy._platform.stats cimport count_copy, count_tensors
from tfcy._platform.sync cimport atomic_swap_pointer
from tfcy._values.ownership cimport (
    array_on,
    copy_block,
    counted_block,
    delete_and_unpin,
    delete_block,
    delete_tensor,
    tensor_on_array,
    tensor_on_block,
)
from tfcy._values.strings cimport encode_strings, encode_views, flatten_strings

from tfcy._messages import format_shape
from tfcy._tables.columns.containers import column_values
from tfcy._values.convert import as_array, check_cast, copy_into, view_as
from tfcy.dtypes import _from_code, _name
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, _in_context

cnp.import_array()

# A broadcast array can have any number of elements. Up to this many, no size in bytes overflows.
cdef size_t MAX_ELEMENTS = 2**56
cdef size_t SPARE_BYTES = 8192


cdef class TensorHolder:
    """The base of `Tensor`: an object that holds a value in the form that a run reads."""

    cdef void read_layout(self, Layout* layout, int64_t* dims) noexcept:
        """Describe the value. `dims` must have room for MAX_RANK."""
        cdef int axis, rank = len(self.dims)
        for axis in range(rank):
            dims[axis] = self.dims[axis]
        layout[0] = Layout(self.code, rank, dims, self.owner.nbytes)

    cdef TF_Tensor* tensor(self) except NULL:
        """Return the holder's `TF_Tensor`, which is made when it is first needed."""
        cdef TF_Tensor* tensor = self.tensor_if_loaded()
        if tensor == NULL:
            raise FailedPreconditionError("TensorFlow's library has not been loaded")
        return tensor

    cdef TF_Tensor* tensor_if_loaded(self) except? NULL:
        """Return the same as `tensor`, or NULL if the library has not been loaded."""
        if self.owner.ptr != NULL or TF_NewTensor == NULL:
            return self.owner.ptr
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        self.read_layout(&layout, dims)
        return self.owner.tensor(&layout, self.data)


@cython.final
cdef class VariantTensor(TensorHolder):
    """A scalar variant tensor from an eager op.

    A session cannot be fed a resource, so resource handles are fed inside one of these.
    """

    def __init__(self):
        raise TypeError("a VariantTensor comes only from an op")


@cython.final
cdef class FeedSpec:
    """The dtype and shape that one input requires.

    `label` names the input in errors. With `private`, every value is copied. With `takes_variant`,
    the input may be a variant, and takes a `VariantTensor`. Unless it `is_counted`, a plain copy
    is left out of `stats`.
    """

    def __cinit__(
        self, str label, int code, tuple shape, bint private, bint takes_variant=False,
        bint is_counted=True,
    ):
        self.label, self.is_counted = label, is_counted
        self.dtype = _from_code(code)
        self.code = <TF_DataType>(code % 100)
        if self.code == TF_RESOURCE or (self.code == TF_VARIANT and not takes_variant):
            raise InvalidArgumentError(
                f"{label}: a {_name(self.dtype)} tensor cannot be made from an array"
            )
        self.memory_use = PRIVATE if private else FOR_ONE_RUN
        self.shape = shape
        self.rank = -1 if shape is None else len(shape)
        if self.rank > MAX_RANK:
            raise InvalidArgumentError(f"{label} has rank {self.rank}; the limit is {MAX_RANK}")
        for axis in range(self.rank):
            self.dims[axis] = -1 if shape[axis] is None else shape[axis]
        self.itemsize = sizeof(TF_TString) if self.code == TF_STRING else self.dtype.itemsize
        self.takes_rows = self.rank < 0 or (self.rank > 0 and self.dims[0] < 0)

    def __dealloc__(self):
        delete_spare(<Spare*>self.spare)


cdef int prepare(Feed* feed, value, FeedSpec spec) except -1:
    """Check `value` against `spec`, convert it if necessary, and describe it in `feed`."""
    if (
        cnp.PyArray_CheckExact(value)
        and <PyObject*>cnp.PyArray_DESCR(<cnp.ndarray>value) == <PyObject*>spec.dtype
        and spec.code != TF_STRING
        and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value)
        and has_shape(<cnp.ndarray>value, spec)
    ):
        return refer_to(feed, <cnp.ndarray>value, spec)
    if spec.code == TF_VARIANT:
        borrow(feed, <VariantTensor?>value)
        feed.layout.dtype = TF_VARIANT
        return 0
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


cdef inline int borrow(Feed* feed, TensorHolder holder) except -1:
    """Make `feed` use the holder's own memory and tensor, and keep the holder alive."""
    feed.tensor = holder.tensor_if_loaded()
    feed.borrowed = feed.tensor != NULL
    Py_INCREF(holder)
    feed.source, feed.data = <PyObject*>holder, holder.data
    return 0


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
    if not cnp.PyArray_Check(value) and type(value) is not StringViews:
        value = column_values(value)
    if type(value) is StringViews:
        return prepare_string_views(feed, <StringViews>value, spec)
    shape, items = flatten_strings(value)
    for axis, size in enumerate(shape):
        dims[axis] = size
    if not has_dims(len(shape), dims, spec):
        raise wrong_shape(shape, spec)
    describe(feed, len(shape), dims, spec)
    feed.data = feed.block = encode_strings(shape, items)
    return 0


cdef int prepare_string_views(Feed* feed, StringViews strings, FeedSpec spec) except -1:
    if not has_shape(strings.views, spec):
        raise wrong_shape(strings.shape, spec)
    set_layout(feed, strings.views, spec)
    feed.data = feed.block = encode_views(strings)
    return 0


cdef int prepare_string_tensor(Feed* feed, TensorHolder holder, FeedSpec spec) except -1:
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    holder.read_layout(&layout, dims)
    if not has_dims(layout.rank, dims, spec):
        raise wrong_shape((<object>holder).shape, spec)
    describe(feed, layout.rank, dims, spec)
    if spec.memory_use == FOR_ONE_RUN:
        return borrow(feed, holder)
    with nogil:
        feed.data = feed.block = copy_block(&layout, holder.data)
    if feed.block == NULL:
        raise MemoryError(f"{spec.label}: no memory for a copy")
    return 0


cdef int prepare_numbers(Feed* feed, value, FeedSpec spec) except -1:
    """Refer to the value's memory if its dtype and layout are right, or else convert it now."""
    if not cnp.PyArray_CheckExact(value) or cnp.PyArray_ISOBJECT(<cnp.ndarray>value):
        value = as_array(value, spec.dtype)
    cdef cnp.ndarray array = value
    if not has_shape(array, spec):
        raise wrong_shape((<object>array).shape, spec)
    if spec.dtype.type_num == cnp.NPY_VOID:
        array = view_as(array, spec.dtype)
    cdef bint same_dtype = array.descr == spec.dtype
    if same_dtype and cnp.PyArray_IS_C_CONTIGUOUS(array):
        return refer_to(feed, array, spec)

    set_layout(feed, array, spec)
    cdef void* block = allocate(feed)
    if block == NULL:
        raise MemoryError(f"{spec.label}: no memory for a copy of {feed.layout.nbytes} bytes")
    feed.data = block
    if same_dtype:
        cnp.PyArray_CopyInto(array_on(&feed.layout, block, True), array)
        if spec.code == TF_BOOL:
            with nogil:
                copy_bools(<uint8_t*>block, <uint8_t*>block, feed.layout.nbytes)
    elif not (is_common_narrowing(array, spec) and narrow(block, array)):
        copy_into(array_on(&feed.layout, block, True), check_cast(array, spec.dtype))
    count_copy(feed.layout.nbytes)
    return 0


cdef inline int set_layout(Feed* feed, cnp.ndarray array, FeedSpec spec) except -1:
    return describe(feed, cnp.PyArray_NDIM(array), <int64_t*>cnp.PyArray_DIMS(array), spec)


cdef inline int describe(Feed* feed, int rank, const int64_t* dims, FeedSpec spec) except -1:
    """Fill in everything in `feed` except its data."""
    feed.itemsize = spec.itemsize
    feed.has_rows = spec.takes_rows and rank > 0
    feed.memory_use, feed.is_uncounted = spec.memory_use, not spec.is_counted
    feed.spare_slot = &spec.spare
    if not copy_layout(feed, spec.code, rank, dims):
        raise MemoryError(f"{spec.label}: no memory for that many elements")
    return 0


cdef inline bint copy_layout(
    Feed* feed, TF_DataType dtype, int rank, const int64_t* dims
) noexcept nogil:
    """Set the feed's layout. Return False if it has too many elements, or memory ran out."""
    # The dimensions are copied because another thread may reshape the array in place.
    cdef int64_t* own = feed.inline_dims
    cdef double count = 1
    cdef size_t nbytes = feed.itemsize
    cdef int axis
    if rank > INLINE_RANK:
        own = <int64_t*>malloc(rank * sizeof(int64_t))
        if own == NULL:
            return False
    for axis in range(rank):
        own[axis] = dims[axis]
        count *= dims[axis]
        nbytes *= dims[axis]
    feed.layout = Layout(dtype, rank, own, nbytes)
    return count <= MAX_ELEMENTS


cdef int refer_to(Feed* feed, cnp.ndarray array, FeedSpec spec) except -1:
    """Make `feed` refer to a contiguous array of the right dtype."""
    set_layout(feed, array, spec)
    Py_INCREF(array)
    feed.source = <PyObject*>array
    feed.data = cnp.PyArray_DATA(array)
    return 0


cdef void* allocate(Feed* feed) noexcept nogil:
    """Give `feed` memory of its own for numbers, and return that memory, or NULL."""
    cdef size_t nbytes = feed.layout.nbytes
    cdef bint for_one_run = feed.memory_use == FOR_ONE_RUN
    if for_one_run and nbytes <= SPARE_BYTES and feed.layout.rank <= INLINE_RANK:
        return take_spare(feed)
    feed.block = counted_block(block_staged(nbytes) if for_one_run else block_new(nbytes))
    return feed.block


cdef inline bint has_copy(const Feed* feed) noexcept nogil:
    return feed.block != NULL or feed.spare != NULL


# Making and deleting a tensor costs more than copying a small input into one. So each input keeps
# its last small block, with its tensor, for the next value of that shape. It is not counted as a
# live tensor.

cdef void* take_spare(Feed* feed) noexcept nogil:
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
    feed.spare = spare
    return spare.data


cdef Spare* new_spare(const Layout* layout) noexcept nogil:
    cdef Spare* spare = <Spare*>malloc(sizeof(Spare))
    if spare == NULL:
        return NULL
    spare.tensor, spare.data = NULL, block_new(layout.nbytes)
    if spare.data == NULL:
        free(spare)
        return NULL
    spare.rank = layout.rank
    memcpy(spare.dims, layout.dims, layout.rank * sizeof(int64_t))
    return spare


cdef TF_Tensor* spare_tensor(Feed* feed) noexcept nogil:
    cdef Spare* spare = feed.spare
    if spare.tensor == NULL:
        spare.tensor = tensor_on_block(&feed.layout, spare.data)
        if spare.tensor == NULL:  # the block is gone too
            count_tensors(1)
            free(spare)
            feed.spare = NULL
            return NULL
    return spare.tensor


cdef void delete_spare(Spare* spare) noexcept nogil:
    if spare == NULL:
        return
    count_tensors(1)
    if spare.tensor == NULL:
        delete_block(spare.data)
    else:
        delete_tensor(spare.tensor)
    free(spare)


cdef bint settle(Feed* feed) noexcept nogil:
    """Copy a prepared value unless TensorFlow can use it where it is. False: out of memory."""
    if has_copy(feed):
        return True
    cdef bint is_bool = feed.layout.dtype == TF_BOOL
    return (
        feed.memory_use != PRIVATE
        and is_aligned(feed.data)
        and not (is_bool and has_noncanonical_bools(<uint8_t*>feed.data, feed.layout.nbytes))
    ) or make_copy(feed)


cdef bint open_feed(Feed* feed) noexcept nogil:
    """Make sure that `feed.tensor` exists, sharing memory if possible. False: out of memory.

    The library must be loaded.
    """
    if feed.tensor != NULL:
        return True
    if not settle(feed):
        return False
    if feed.spare != NULL:
        feed.tensor = spare_tensor(feed)
    elif feed.block != NULL:
        feed.tensor, feed.block = tensor_on_block(&feed.layout, feed.block), NULL
    else:
        feed.tensor = tensor_on_array(&feed.layout, feed.data, feed.source)
        feed.pinned, feed.source = feed.source, NULL
    return feed.tensor != NULL


cdef inline bint make_copy(Feed* feed) noexcept nogil:
    cdef void* block = allocate(feed)
    if block == NULL:
        return False
    if feed.layout.dtype == TF_BOOL:
        copy_bools(<uint8_t*>block, <uint8_t*>feed.data, feed.layout.nbytes)
    else:
        memcpy(block, feed.data, feed.layout.nbytes)
    feed.data = block
    if not feed.is_uncounted:
        count_copy(feed.layout.nbytes)
    return True


cdef int detach(Feed* feed) except -1:
    """Copy a prepared value now, unless that has been done, so that its owner may change it."""
    if feed.tensor != NULL or has_copy(feed) or feed.layout.dtype == TF_STRING:
        return 0  # nothing can change the strings of a `Tensor`
    if feed.layout.nbytes < LARGE_BYTES:
        make_copy(feed)
    else:
        with nogil:
            make_copy(feed)
    if not has_copy(feed):
        raise MemoryError(f"no memory for a copy of {feed.layout.nbytes} bytes")
    Py_CLEAR(feed.source)
    return 0


cdef bint open_uninitialized(Feed* feed, const Feed* like, const int64_t* dims) noexcept nogil:
    """Give a zeroed `feed` memory for the same input as `like`. The caller then fills its `data`.

    It needs `free_feed` in place of `discard`. Return False if memory ran out.
    """
    feed.itemsize = like.itemsize
    feed.memory_use = like.memory_use
    feed.spare_slot = like.spare_slot
    if not copy_layout(feed, like.layout.dtype, like.layout.rank, dims):
        return False
    if feed.layout.dtype == TF_STRING:
        feed.block = counted_block(block_of_strings(feed.layout.nbytes // feed.itemsize))
        feed.data = feed.block
    else:
        feed.data = allocate(feed)
    return feed.data != NULL


cdef void free_feed(Feed* feed) noexcept nogil:
    """Close a feed, and free what it has allocated."""
    close_feed(feed)
    if feed.layout.rank > INLINE_RANK:
        free(<void*>feed.layout.dims)


cdef void close_feed(Feed* feed) noexcept nogil:
    """Release the feed's copy and its tensor after a run."""
    if feed.spare != NULL:
        delete_spare(<Spare*>atomic_swap_pointer(feed.spare_slot, feed.spare))
    elif feed.tensor == NULL:
        delete_block(feed.block)
    elif feed.pinned != NULL:
        if delete_and_unpin(feed.tensor, feed.pinned):
            feed.source = feed.pinned
    elif not feed.borrowed:
        delete_tensor(feed.tensor)
    feed.tensor, feed.block, feed.spare = NULL, NULL, NULL


cdef void discard(Feed* feed) noexcept:
    """Free a feed, and drop its reference to the caller's value."""
    free_feed(feed)
    Py_XDECREF(feed.source)


cdef str copy_reason(cnp.ndarray array, FeedSpec spec):
    """Return why TensorFlow cannot use the memory of `array`, or None if it can."""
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
    if spec.code == TF_BOOL and has_noncanonical_bools(<uint8_t*>data, cnp.PyArray_SIZE(array)):
        return "it stores True as bytes other than 1"
    return None


cdef inline bint is_aligned(const void* data) noexcept nogil:
    return <uintptr_t>data % ALIGNMENT == 0


# NumPy takes any non-zero byte for True; TensorFlow's kernels give nonsense for those above 1.

cdef bint has_noncanonical_bools(const uint8_t* data, size_t count) noexcept nogil:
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
