"""`Tensor`: a value in memory that TensorFlow can use as it is."""

from cpython.buffer cimport PyObject_GetBuffer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memset

cimport numpy as cnp

from tfcy._capi cimport TF_STRING, TF_Tensor, TF_TensorData
from tfcy._libtf.runtime cimport ensure_runtime
from tfcy._libtf.status cimport TensorHandle
from tfcy._values.feed cimport (
    AS_LONG_AS_NEEDED,
    Feed,
    FeedSpec,
    copy_reason,
    discard,
    open_feed,
    prepare,
)
from tfcy._values.fetch cimport rank_error
from tfcy._values.memory cimport LARGE_BYTES
from tfcy._values.ownership cimport MAX_RANK, Layout, array_on, own, read_layout
from tfcy._values.strings cimport decode_strings, holds_strings

import math

import numpy as np

from tfcy._values import dlpack
from tfcy._values.columns import was_gathered
from tfcy._values.convert import as_array, is_python_value, view_as
from tfcy._values.operators import Operand
from tfcy.dtypes import _from_code, _name, _to_code
from tfcy.errors import InvalidArgumentError

cnp.import_array()

cdef object ADOPTED = object()
cdef tuple COMPARISONS = ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__")


cdef class Tensor(TensorHolder, Operand):
    """Tensor(value, dtype=None, copy=None)

    An aligned, C-contiguous array that is owned through a `TF_Tensor`.

    `value` is anything that can be fed to a model. Without `dtype`, the tensor has the dtype that
    NumPy gives it. `copy=None` shares the memory of `value` where it can, `True` never does, and
    `False` raises an error with the reason where it cannot.
    """

    def __cinit__(self, value, dtype=None, copy=None):
        if value is ADOPTED:
            return
        ensure_runtime()
        source = value
        if dtype is None and holds_strings(value):
            dtype = object
        elif dtype is None and isinstance(value, Tensor):
            dtype = value.dtype
        elif dtype is None:
            value = as_array(value, None)
            dtype = value.dtype
            if dtype.kind in "SU" and is_python_value(source):
                value = source  # NumPy has turned numbers among the strings into text
            elif dtype == object and value.size and isinstance(value.flat[0], int):
                dtype = np.int64
        cdef FeedSpec spec = FeedSpec("Tensor", _to_code(dtype), None, bool(copy))
        if not copy:
            spec.custody = AS_LONG_AS_NEEDED
        if spec.code != TF_STRING:
            value = view_as(as_array(value, spec.dtype), spec.dtype)
        if copy is not None and not copy:
            refuse_to_copy(source, value, spec)

        self.hold(make_tensor(value, spec))
        self.writable = (
            spec.code == TF_STRING
            or self.owner.nbytes == 0
            or cnp.PyArray_ISWRITEABLE(value)
            or cnp.PyArray_DATA(value) != TF_TensorData(self.owner.ptr)
        )

    cdef int hold(self, TF_Tensor* tensor) except -1:
        """Take over `tensor`, even if this fails."""
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        cdef bint fits = read_layout(tensor, &layout, dims)
        self.owner = own(tensor, layout.nbytes)
        if not fits:
            raise rank_error(layout.rank)
        self.dtype = _from_code(<int>layout.dtype)
        self.shape = tuple([dims[axis] for axis in range(layout.rank)])
        return 0

    def numpy(self):
        """Return an array on the tensor's memory. Strings are copied into a new array of bytes."""
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        read_layout(self.owner.ptr, &layout, dims)
        if layout.nbytes == 0:
            return array_on(&layout, NULL, True)
        if layout.dtype == TF_STRING:
            return decode_strings(TF_TensorData(self.owner.ptr), &layout)
        array = array_on(&layout, TF_TensorData(self.owner.ptr), self.writable)
        Py_INCREF(self)
        cnp.PyArray_SetBaseObject(array, self)
        return array

    def _lend(self):
        cdef TensorHandle handle = TensorHandle()
        handle.ptr, handle.lender = self.owner.ptr, self
        return handle

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)

    def __len__(self):
        if not self.shape:
            raise TypeError("a scalar tensor has no len()")
        return self.shape[0]

    def __richcmp__(self, other, int kind):  # Python would not take these from a second base
        return getattr(Operand, COMPARISONS[kind])(self, other)

    def __format__(self, spec):
        return Operand.__format__(self, spec)

    def __hash__(self):
        return id(self) >> 4

    def __bool__(self):
        return bool(self.numpy())

    def __float__(self):
        return float(self.numpy())

    def __int__(self):
        return int(self.numpy())

    def __complex__(self):
        return complex(self.numpy())

    def __index__(self):
        return self.numpy().__index__()

    def __repr__(self):
        return f"<tfcy.Tensor shape={self.shape} dtype={_name(self.dtype)}>"

    def __str__(self):
        return f"Tensor({self.numpy()}, shape={self.shape}, dtype={_name(self.dtype)})"

    def __reduce__(self):
        return Tensor, (self.numpy(), self.dtype)

    def __array__(self, dtype=None, copy=None):
        converts = self.dtype == object or (dtype is not None and self.dtype != dtype)
        if converts and copy is not None and not copy:
            raise ValueError("this tensor cannot become such an array without a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __getbuffer__(self, Py_buffer* view, int flags):
        # Format codes cannot name these types, and NumPy would prefer a wrong one to __array__.
        if not issubclass(self.dtype.type, (np.number, np.bool_)):
            raise BufferError(f"the buffer protocol has no {_name(self.dtype)}; use .numpy()")
        PyObject_GetBuffer(self.numpy(), view, flags)

    def __dlpack__(self, **options):
        return dlpack.to_capsule(self.numpy(), options)

    def __dlpack_device__(self):
        return dlpack.CPU


cdef Tensor adopt(TF_Tensor** claimed):
    """Wrap a result that `claim` has seen. It takes over `claimed[0]`, and sets that to NULL."""
    cdef Tensor tensor = Tensor.__new__(Tensor, ADOPTED)
    cdef TF_Tensor* result = claimed[0]
    claimed[0] = NULL
    tensor.hold(result)
    tensor.writable = True
    return tensor


cdef int refuse_to_copy(source, value, FeedSpec spec) except -1:
    if spec.code == TF_STRING:
        reason = "TensorFlow stores strings in a layout of its own"
    elif is_python_value(source):
        reason = f"a {type(source).__name__} has no array memory to share"
    elif was_gathered(source, value):
        reason = "its rows or chunks are not in one piece of memory"
    else:
        reason = copy_reason(value, spec)
    if reason is not None:
        raise InvalidArgumentError(f"copy=False, but the value must be copied: {reason}")
    return 0


cdef TF_Tensor* make_tensor(value, FeedSpec spec) except NULL:
    cdef Feed feed
    cdef TF_Tensor* tensor
    memset(&feed, 0, sizeof(Feed))
    try:
        prepare(&feed, value, spec)
        if feed.layout.nbytes < LARGE_BYTES:
            open_feed(&feed)
        else:
            with nogil:
                open_feed(&feed)
        tensor, feed.tensor = feed.tensor, NULL
    finally:
        discard(&feed)
    if tensor == NULL:
        raise MemoryError(f"no memory for a tensor of {feed.layout.nbytes} bytes")
    return tensor
