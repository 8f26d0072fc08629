"""`StringViews`: an array of strings that stay in the memory of an Arrow column."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

cimport numpy as cnp

import numpy as np

cnp.import_array()

# A `StringView` is stored in NumPy as a complex128, which has its size. Nothing computes with it.
cdef int VIEW_TYPE = cnp.NPY_COMPLEX128
cdef object OBJECT = np.dtype(object)


@cython.final
cdef class StringViews:
    """An array of the addresses and sizes of strings, which `owner` keeps alive.

    It has those of NumPy's array methods that only rearrange items.
    """

    def __init__(self):
        raise TypeError("StringViews come only from an Arrow column")

    cdef StringViews with_views(self, cnp.ndarray views):
        cdef StringViews other = StringViews.__new__(StringViews)
        other.views, other.owner, other.is_text = views, self.owner, self.is_text
        return other

    @property
    def shape(self):
        return (<object>self.views).shape

    @property
    def ndim(self):
        return self.views.ndim

    @property
    def size(self):
        return cnp.PyArray_SIZE(self.views)

    @property
    def dtype(self):
        return OBJECT

    @property
    def nbytes(self):
        """The total size of the strings."""
        cdef cnp.ndarray flat = cnp.PyArray_GETCONTIGUOUS(self.views)
        cdef const StringView* views = <StringView*>cnp.PyArray_DATA(flat)
        cdef size_t total = 0
        cdef Py_ssize_t i
        for i in range(cnp.PyArray_SIZE(flat)):
            total += views[i].size
        return total

    def __len__(self):
        return len(self.views)

    def __getitem__(self, index):
        part = self.views[index]
        return self.with_views(part if cnp.PyArray_Check(part) else np.asarray(part))

    def reshape(self, shape):
        return self.with_views(self.views.reshape(shape))

    def transpose(self, axes):
        return self.with_views(self.views.transpose(axes))

    def __array__(self, dtype=None, copy=None):
        cdef cnp.ndarray flat = cnp.PyArray_GETCONTIGUOUS(self.views)
        cdef const StringView* views = <StringView*>cnp.PyArray_DATA(flat)
        items = [PyBytes_FromStringAndSize(views[i].data, views[i].size) for i in range(self.size)]
        if self.is_text:
            items = [item.decode(errors="surrogateescape") for item in items]
        return np.fromiter(items, object, len(items)).reshape(self.shape)


cdef StringViews new_views(cnp.npy_intp count, owner, bint is_text):
    """Return `count` uninitialized views, all of which the caller must set."""
    cdef StringViews strings = StringViews.__new__(StringViews)
    strings.views = cnp.PyArray_EMPTY(1, &count, VIEW_TYPE, 0)
    strings.owner, strings.is_text = owner, is_text
    return strings


def as_views(strings):
    """Return views of an array of `bytes` and `str`."""
    if isinstance(strings, StringViews):
        return strings
    cdef list items = [item.encode() if isinstance(item, str) else item for item in strings.flat]
    cdef StringViews made = new_views(len(items), items, False)
    cdef StringView* views = <StringView*>cnp.PyArray_DATA(made.views)
    for i, item in enumerate(items):
        views[i] = StringView(PyBytes_AS_STRING(<bytes?>item), len(item))
    return made.reshape(strings.shape)


def concatenate_views(parts, int axis):
    """Concatenate `StringViews` and arrays of strings, without copying the strings."""
    cdef list views = [as_views(part) for part in parts]
    cdef StringViews first = views[0]
    joined = first.with_views(np.concatenate([(<StringViews>part).views for part in views], axis))
    joined.owner = [(<StringViews>part).owner for part in views]
    joined.is_text = all([(<StringViews>part).is_text for part in views])
    return joined
