"""`Tensor`: a value in memory that TensorFlow can use as it is."""

from cpython.buffer cimport PyObject_GetBuffer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memset

cimport numpy as cnp

from tfcy._capi cimport TF_STRING, TF_Tensor, TF_TensorData
from tfcy._core.memory cimport LARGE_BYTES
from tfcy._values.feed cimport (
    AS_LONG_AS_NEEDED,
    Feed,
    FeedSpec,
    copy_reason,
    discard,
    prepare,
    settle,
)
from tfcy._values.fetch cimport rank_error
from tfcy._values.ownership cimport (
    MAX_RANK,
    Layout,
    TensorHandle,
    array_on,
    own,
    own_array,
    read_layout,
)
from tfcy._values.strings cimport decode_strings, holds_strings

import math

import numpy as np

from tfcy._tables.columns.containers import was_gathered
from tfcy._values import dlpack
from tfcy._values.convert import as_array, is_python_value, view_as
from tfcy._values.operators import Operand
from tfcy.dtypes import _from_code, _name, _to_code
from tfcy.errors import InvalidArgumentError

cnp.import_array()

# `adopt` passes this as the value, to get a Tensor that holds nothing yet.
cdef object ADOPTED = object()
# These are in the order of CPython's codes, from Py_LT to Py_GE.
cdef tuple COMPARISONS = ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__")


cdef class Tensor(TensorHolder, Operand):
    """Tensor(value, dtype=None, copy=None)

    An array in memory that TensorFlow can use without a copy.

    A tensor is aligned and C-contiguous. Make one to convert a value once and feed it many times.
    Making one does not load TensorFlow. Ops that run outside a graph also return tensors.

    Python's operators on a tensor run TensorFlow's ops. NumPy and other libraries can read its
    memory through `__array__`, the buffer protocol or DLPack.

    Parameters
    ----------
    value : array-like
        Anything that can be fed to a model, such as an array, a nested list or a scalar.
    dtype : dtype-like, optional
        The type of the elements. The default is the dtype that NumPy gives `value`.
    copy : bool, optional
        By default, the tensor shares the memory of `value` where it can. True always copies, and
        False never does.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If `value` cannot be converted to `dtype`, or if `copy` is False and a copy is needed. The
        message gives the reason.

    Examples
    --------
    >>> tensor = tfcy.Tensor([[1, 2], [3, 4]], np.float32)
    >>> tensor
    <tfcy.Tensor shape=(2, 2) dtype=float32>
    >>> (tensor * 2).numpy()
    array([[2., 4.],
           [6., 8.]], dtype=float32)

    An aligned array is shared, not copied:

    >>> array = tfcy.zeros(1000)
    >>> np.shares_memory(tfcy.Tensor(array, copy=False).numpy(), array)
    True
    """

    def __cinit__(self, value, dtype=None, copy=None):
        if value is ADOPTED:
            return
        source = value
        if dtype is None:
            if holds_strings(value):
                dtype = object
            elif isinstance(value, Tensor):
                dtype = value.dtype
            else:
                value = as_array(value, None)
                dtype = value.dtype
                if dtype.kind in "SU" and is_python_value(source):
                    value = source  # NumPy has turned any numbers among the strings into text.
                elif dtype == object and value.size and isinstance(value.flat[0], int):
                    dtype = np.int64
        cdef FeedSpec spec = FeedSpec("Tensor", _to_code(dtype), None, bool(copy))
        if not copy:
            spec.memory_use = AS_LONG_AS_NEEDED
        if spec.code != TF_STRING:
            value = view_as(as_array(value, spec.dtype), spec.dtype)
        if copy is not None and not copy:
            check_no_copy(source, value, spec)

        hold(self, value, spec)
        # Only memory that is shared with a read-only array is read-only.
        self.writable = (
            spec.code == TF_STRING
            or self.owner.nbytes == 0
            or cnp.PyArray_ISWRITEABLE(value)
            or cnp.PyArray_DATA(value) != self.data
        )

    cdef int describe(self, const Layout* layout, void* data) except -1:
        """Record what the memory of `owner` holds."""
        self.code, self.data = layout.dtype, data
        self.dtype = _from_code(<int>layout.dtype)
        self.shape = self.dims = tuple([layout.dims[axis] for axis in range(layout.rank)])
        return 0

    def numpy(self):
        """Return the tensor as a NumPy array.

        Returns
        -------
        numpy.ndarray
            A view of the tensor's memory, which keeps the tensor alive. Strings are copied into
            a new array of `bytes` objects.

        Examples
        --------
        >>> tfcy.Tensor(["a", "bc"]).numpy()
        array([b'a', b'bc'], dtype=object)
        """
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        self.read_layout(&layout, dims)
        if layout.nbytes == 0:
            return array_on(&layout, NULL, True)
        if layout.dtype == TF_STRING:
            return decode_strings(self.data, &layout)
        array = array_on(&layout, self.data, self.writable)
        Py_INCREF(self)
        cnp.PyArray_SetBaseObject(array, self)
        return array

    def _lend(self):
        """Return a handle that borrows the `TF_Tensor`, and keeps this tensor alive."""
        cdef TensorHandle handle = TensorHandle()
        handle.ptr = self.tensor()
        handle.lender = self
        return handle

    @property
    def ndim(self):
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self):
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self):
        if not self.shape:
            raise TypeError("a scalar tensor has no len()")
        return self.shape[0]

    def __richcmp__(self, other, int kind):
        # An extension type does not inherit comparisons from its second base.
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


cdef Tensor adopt(TF_Tensor** exclusive):
    """Wrap a result that has passed through `make_exclusive`, and set `exclusive[0]` to NULL."""
    cdef Tensor tensor = Tensor.__new__(Tensor, ADOPTED)
    cdef TF_Tensor* result = exclusive[0]
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    cdef bint fits = read_layout(result, &layout, dims)
    exclusive[0] = NULL
    tensor.owner = own(result, layout.nbytes)
    if not fits:
        raise rank_error(layout.rank)
    tensor.describe(&layout, TF_TensorData(result) if layout.nbytes else NULL)
    tensor.writable = True
    return tensor


cdef int check_no_copy(source, value, FeedSpec spec) except -1:
    """Raise unless a tensor can share the memory of `source`. `value` is `source` as an array."""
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


cdef int hold(Tensor tensor, value, FeedSpec spec) except -1:
    """Give `tensor` the memory of `value`, or a copy that is made in the same way as a feed's."""
    cdef Feed feed
    cdef void* block
    cdef bint had_memory
    memset(&feed, 0, sizeof(Feed))
    try:
        prepare(&feed, value, spec)
        if feed.layout.nbytes < LARGE_BYTES:
            had_memory = settle(&feed)
        else:
            with nogil:
                had_memory = settle(&feed)
        if not had_memory:
            raise MemoryError(f"no memory for a tensor of {feed.layout.nbytes} bytes")
        if feed.block == NULL:
            tensor.owner = own_array(feed.source, feed.layout.nbytes)
        else:
            block, feed.block = feed.block, NULL
            tensor.owner = own(NULL, feed.layout.nbytes, block)
        return tensor.describe(&feed.layout, feed.data)
    finally:
        discard(&feed)
