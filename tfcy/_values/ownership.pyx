"""Keeps the memory of a value alive exactly as long as tfcy or TensorFlow needs it.

A value is in a block, in an array or in a `TF_Tensor`, and only the last needs the library. Each
constructor returns NULL when memory runs out. A value counts as one live tensor until it is
deleted, whichever form it has by then.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._capi cimport (
    TF_STRING,
    TF_Dim,
    TF_NewTensor,
    TF_NumDims,
    TF_TensorByteSize,
    TF_TensorData,
    TF_TensorMaybeMove,
    TF_TensorType,
    TF_TString,
)
from tfcy._core.memory cimport LARGE_BYTES, block_new, block_of_strings
from tfcy._core.tstrings cimport set_string, string_data, string_size
from tfcy._platform.pages cimport discard_pages
from tfcy._platform.stats cimport count_copy, count_pins
from tfcy._platform.sync cimport (
    atomic_load_pointer,
    atomic_replace_pointer,
    atomic_swap_pointer,
)

from tfcy.dtypes import _from_code

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype stolen_descr, int rank, const cnp.npy_intp* dims,
        const cnp.npy_intp* strides, void* data, int flags, PyObject* prototype,
    )


cdef extern from "tfcy/_values/ownership.h":
    PyObject* unpinning "tfcy_unpinning"


cdef struct Pin:  # a reference to an array that was kept alive for a tensor on its memory
    PyObject* array
    void* next


# A stack of the arrays that TensorFlow no longer uses. Its deallocators run on any thread and at
# any time, even after the interpreter has gone, so they may not take the GIL. They only push here,
# and `release_arrays` drops the references later.
cdef void* released_pins = NULL


cdef void release_array(void* data, size_t nbytes, void* array) noexcept nogil:
    """The deallocator of a tensor on an array's memory."""
    global unpinning
    if array == unpinning:
        unpinning = NULL
        return
    cdef Pin* pin = <Pin*>malloc(sizeof(Pin))
    if pin == NULL:
        return  # the array stays alive, which is all that can be done here
    pin[0] = Pin(<PyObject*>array, atomic_load_pointer(&released_pins))
    while not atomic_replace_pointer(&released_pins, &pin.next, pin):
        pass


cdef bint delete_and_unpin(TF_Tensor* tensor, PyObject* array) noexcept nogil:
    """Delete a tensor on the memory of `array`.

    Return True if nothing else held its buffer. The reference to `array` is then the caller's.
    """
    global unpinning
    unpinning = array
    delete_tensor(tensor)
    if unpinning != NULL:
        unpinning = NULL
        return False
    count_pins(-1)
    return True


cpdef void release_arrays() noexcept:
    """Drop the references to arrays that TensorFlow no longer uses."""
    if atomic_load_pointer(&released_pins) == NULL:
        return
    cdef Pin* pin = <Pin*>atomic_swap_pointer(&released_pins, NULL)
    cdef Pin done
    cdef int64_t count = 0
    while pin != NULL:
        done = pin[0]
        free(pin)
        Py_XDECREF(done.array)
        pin = <Pin*>done.next
        count += 1
    count_pins(-count)


cdef void release_block(void* data, size_t nbytes, void* unused) noexcept nogil:
    """The deallocator of a tensor on a block."""
    block_release(data)


cdef inline TF_Tensor* counted(TF_Tensor* tensor) noexcept nogil:
    if tensor != NULL:
        count_tensors(1)
    return tensor


cdef TF_Tensor* tensor_on_block(const Layout* layout, void* block) noexcept nogil:
    """Wrap a counted block, which the tensor takes over even if making it fails."""
    if block == NULL:
        return NULL
    cdef TF_Tensor* tensor = TF_NewTensor(
        layout.dtype, layout.dims, layout.rank, block, layout.nbytes, release_block, NULL
    )
    if tensor == NULL:
        count_tensors(-1)
    return tensor


cdef TF_Tensor* tensor_on_array(const Layout* layout, void* data, PyObject* array) noexcept nogil:
    """Wrap an array's aligned memory. The tensor takes over the caller's reference."""
    count_pins(1)
    return counted(TF_NewTensor(
        layout.dtype, layout.dims, layout.rank, data, layout.nbytes, release_array, array
    ))


cdef bint read_layout(const TF_Tensor* tensor, Layout* layout, int64_t* dims) noexcept nogil:
    """Describe `tensor`. `dims` must have room for MAX_RANK. False: its rank is above that."""
    layout[0] = Layout(TF_TensorType(tensor), TF_NumDims(tensor), dims, 0)
    if layout.rank > MAX_RANK:
        return False
    cdef bint empty = False
    cdef int axis
    for axis in range(layout.rank):
        dims[axis] = TF_Dim(tensor, axis)
        empty |= dims[axis] == 0
    if not empty:  # an empty tensor may have no buffer to ask
        layout.nbytes = TF_TensorByteSize(tensor)
    return True


cdef TF_Tensor* copy_tensor(const TF_Tensor* tensor) noexcept nogil:
    """Return a tensor with the same values and memory of its own."""
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    if not read_layout(tensor, &layout, dims):
        return NULL
    cdef void* data = TF_TensorData(tensor) if layout.nbytes else NULL
    return tensor_on_block(&layout, copy_block(&layout, data))


cdef void* copy_block(const Layout* layout, const void* data) noexcept nogil:
    """Return a counted block with a copy of the elements."""
    if layout.dtype == TF_STRING:
        return copy_strings(<const TF_TString*>data, layout.nbytes // sizeof(TF_TString))
    cdef void* block = counted_block(block_new(layout.nbytes))
    if block != NULL and layout.nbytes:
        memcpy(block, data, layout.nbytes)
        count_copy(layout.nbytes)
    return block


cdef void* copy_strings(const TF_TString* source, size_t count) noexcept nogil:
    cdef size_t i, size, total = 0
    cdef TF_TString* target = <TF_TString*>counted_block(block_of_strings(count))
    if target == NULL:
        return NULL
    for i in range(count):
        size = string_size(&source[i])
        if not set_string(&target[i], string_data(&source[i]), size):
            delete_block(target)
            return NULL
        total += size
    count_copy(total)
    return target


cdef PyObject* descriptors[100]  # by TF_DataType, whose reference types start at 100


cdef cnp.ndarray array_on(const Layout* layout, void* data, bint writable):
    """Return an array that views `data` without owning it, or a new array if `data` is NULL."""
    cdef unsigned int code = <unsigned int>layout.dtype % 100
    if descriptors[code] == NULL:
        descriptor = _from_code(code)
        Py_INCREF(descriptor)
        descriptors[code] = <PyObject*>descriptor
    descriptor = <object>descriptors[code]
    cdef int flags = 0
    if data != NULL:
        flags = cnp.NPY_ARRAY_CARRAY if writable else cnp.NPY_ARRAY_CARRAY_RO
    Py_INCREF(descriptor)
    return <cnp.ndarray>PyArray_NewFromDescr(
        cnp.ndarray, <cnp.dtype>descriptor, layout.rank, <const cnp.npy_intp*>layout.dims,
        NULL, data, flags, NULL,
    )


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class TensorOwner:
    """Owns the memory of one value. It is the `base` of the arrays that a run returns."""

    def __init__(self):
        raise TypeError("a TensorOwner comes only from tfcy")

    def __dealloc__(self):
        if self.nbytes < LARGE_BYTES * 16:
            delete_tensor(self.ptr)
            delete_block(self.block)
        else:
            with nogil:  # returning this many pages to the system takes a while
                delete_tensor(self.ptr)
                delete_block(self.block)
        if self.array != NULL:
            count_tensors(-1)
            count_pins(-1)
            Py_XDECREF(self.array)
        release_arrays()

    cdef TF_Tensor* tensor(self, const Layout* layout, void* data) except NULL:
        """Return a `TF_Tensor` on the memory, which stays where it is. The library must be loaded.

        The first call makes it, and hands it the memory, since TensorFlow may hold that for longer.
        """
        with cython.critical_section(self):
            if self.block != NULL:
                self.ptr, self.block = tensor_on_block(layout, self.block), NULL
            elif self.array != NULL:
                self.ptr, self.array = tensor_on_array(layout, data, self.array), NULL
                count_tensors(-1)
                count_pins(-1)
        if self.ptr == NULL:
            raise MemoryError("no memory for a tensor")
        return self.ptr

    def discard_contents(self):
        """Give a tensor's pages to the system, if nothing else holds it. Nothing may read it again.

        With oneDNN, TensorFlow would keep them in a pool for good.
        """
        if self.ptr != NULL and self.nbytes and TF_TensorType(self.ptr) != TF_STRING:
            if TF_TensorMaybeMove(self.ptr) != NULL:
                discard_pages(TF_TensorData(self.ptr), self.nbytes)

    def __getbuffer__(self, Py_buffer* view, int flags):
        # NumPy asks the base for a writable buffer before it makes an array writable again.
        if self.nbytes == 0 or (self.ptr != NULL and TF_TensorType(self.ptr) == TF_STRING):
            raise BufferError("this tensor has no plain bytes")
        cdef void* data = self.block if self.ptr == NULL else TF_TensorData(self.ptr)
        PyBuffer_FillInfo(view, self, data, self.nbytes, False, flags)


cdef TensorOwner own(TF_Tensor* tensor, size_t nbytes, void* block=NULL):
    """Return an owner for `tensor` or `block`. If that fails, delete them and raise."""
    cdef TensorOwner owner
    try:
        owner = TensorOwner.__new__(TensorOwner)
    except MemoryError:
        delete_tensor(tensor)
        delete_block(block)
        raise
    owner.ptr, owner.block, owner.nbytes = tensor, block, nbytes
    return owner


cdef TensorOwner own_array(PyObject* array, size_t nbytes):
    """Return an owner that keeps `array` alive."""
    cdef TensorOwner owner = own(NULL, nbytes)
    Py_INCREF(<object>array)
    owner.array = array
    count_tensors(1)
    count_pins(1)
    return owner


@cython.final
cdef class TensorHandle:
    """Carries a `TF_Tensor` to or from a graph or a checkpoint, through Python code.

    It owns the tensor, unless `lender` is set to the object that does.
    """

    def __dealloc__(self):
        if self.ptr != NULL and self.lender is None:
            TF_DeleteTensor(self.ptr)
