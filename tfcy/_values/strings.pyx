"""String tensors to and from Python's bytes, with every byte kept."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.unicode cimport PyUnicode_AsUTF8String, PyUnicode_DATA, PyUnicode_GET_LENGTH

cimport numpy as cnp

from tfcy._capi cimport TF_TString
from tfcy._core.memory cimport LARGE_BYTES, block_of_strings
from tfcy._core.string_views cimport StringView, StringViews
from tfcy._core.tstrings cimport set_string, string_data, string_size
from tfcy._platform.stats cimport count_copy
from tfcy._values.ownership cimport MAX_RANK, array_on, counted_block, delete_block

import math

import numpy as np

from tfcy._tables.columns import nested
from tfcy._tables.columns.containers import without_nulls
from tfcy._tables.columns.plain import is_plain
from tfcy._values.convert import as_array
from tfcy.errors import InvalidArgumentError

cnp.import_array()


cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    STRINGS_AHEAD = 32

cdef Py_ssize_t MANY_STRINGS = 8192  # copying fewer takes less time than taking the GIL back


cdef bint holds_strings(value) except -1:
    """Tell from its first element whether `value` is text, or lists of it."""
    for _ in range(MAX_RANK):
        if not isinstance(value, (list, tuple)) or not value:
            break
        value = value[0]
    return isinstance(value, (bytes, str))


cdef tuple flatten_strings(value):
    """Return the shape of `value` and its elements in C order.

    Lists do not pass through NumPy, whose fixed-width types drop trailing NULs.
    """
    if cnp.PyArray_CheckExact(value):
        flat = flatten_objects(<cnp.ndarray>value)
        if flat is not None:
            return flat
    if isinstance(value, (bytes, str, bytearray)):
        return (), [value]
    if not isinstance(value, (list, tuple)):
        array = as_array(value, None)
        if array.size and array.dtype.kind not in "SUTO":
            raise InvalidArgumentError(f"expected dtype string, got {array.dtype}")
        return array.shape, array.ravel().tolist()
    return flatten_lists(value if is_plain(value) else without_nulls(value))


cdef tuple flatten_lists(value):
    """Return the shape and the elements of nested lists, which must be regular."""
    cdef list shape = [len(value)]
    cdef list level = list(value)
    cdef list below
    while level and isinstance(level[0], (list, tuple, np.ndarray)):
        if len(shape) == MAX_RANK:
            raise InvalidArgumentError(f"the lists are nested deeper than {MAX_RANK}")
        level = [row.tolist() if isinstance(row, np.ndarray) else row for row in level]
        if not isinstance(level[0], (list, tuple)):
            break
        shape.append(len(level[0]))
        below = []
        for row in level:
            if not isinstance(row, (list, tuple)) or len(row) != shape[-1]:
                raise InvalidArgumentError(
                    f"the rows do not form a regular array: not all have {shape[-1]} elements"
                )
            below.extend(row)
        level = below
    return tuple(shape), level


cdef tuple flatten_objects(cnp.ndarray array):
    """Return the shape and the elements of a contiguous array of bytes and str, or else None.

    A model may have dozens of inputs of one string each, so this calls no method of NumPy's.
    """
    if not cnp.PyArray_ISOBJECT(array) or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        return None
    cdef char* data = <char*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t i
    cdef list items = []
    for i in range(cnp.PyArray_SIZE(array)):
        item = cnp.PyArray_GETITEM(array, data + i * sizeof(void*))
        if not isinstance(item, (bytes, str)):
            return None
        items.append(item)
    return tuple([array.shape[i] for i in range(array.ndim)]), items


cdef bytes encode_item(item, Py_ssize_t position, tuple shape):
    if isinstance(item, str):
        try:
            return PyUnicode_AsUTF8String(item)
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(f"element {position} is not valid text: {error}") from None
    if isinstance(item, (bytes, bytearray, memoryview)):
        return memoryview(item).tobytes()
    if shape and isinstance(item, float) and item != item:  # what pandas has for a missing string
        nested.refuse([position // math.prod(shape[1:])], nested.IS_NULL)
    raise InvalidArgumentError(
        f"expected dtype string (bytes or str), got {type(item).__name__} at element {position}"
    )


cdef TF_TString* new_strings(size_t count) except NULL:
    cdef void* block = counted_block(block_of_strings(count))
    if block == NULL:
        raise MemoryError(f"no memory for {count} strings")
    return <TF_TString*>block


cdef void* encode_strings(tuple shape, list items) except NULL:
    """Return a counted block for what `flatten_strings` gave."""
    cdef Py_ssize_t i, size, total = 0
    cdef const char* data
    cdef bint is_set
    cdef TF_TString* strings = new_strings(len(items))
    try:
        for i in range(len(items)):
            item = items[i]
            if type(item) is str and PyUnicode_IS_COMPACT_ASCII(item):  # it is UTF-8 as it is
                data, size = <const char*>PyUnicode_DATA(item), PyUnicode_GET_LENGTH(item)
            else:
                if type(item) is not bytes:
                    item = encode_item(item, i, shape)
                data, size = PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item)
            total += size
            if size < LARGE_BYTES:
                is_set = set_string(&strings[i], data, size)
            else:
                with nogil:
                    is_set = set_string(&strings[i], data, size)
            if not is_set:
                raise MemoryError(f"no memory for a copy of {total} bytes of strings")
    except BaseException:
        delete_block(strings)
        raise
    count_copy(total)
    return strings


cdef void* encode_views(StringViews source) except NULL:
    """Return a counted block with a copy of each string."""
    cdef cnp.ndarray flat = cnp.PyArray_GETCONTIGUOUS(source.views)
    cdef const StringView* views = <StringView*>cnp.PyArray_DATA(flat)
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(flat)
    cdef size_t total = 0
    cdef bint is_set
    cdef TF_TString* strings = new_strings(count)
    for i in range(count):
        total += views[i].size
    if count < MANY_STRINGS and total < LARGE_BYTES:
        is_set = copy_views(strings, views, count)
    else:
        with nogil:
            is_set = copy_views(strings, views, count)
    if not is_set:
        delete_block(strings)
        raise MemoryError(f"no memory for a copy of {total} bytes of strings")
    count_copy(total)
    return strings


cdef bint copy_views(TF_TString* strings, const StringView* views, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if i + STRINGS_AHEAD < count:  # those of a categorical column lie far apart
            prefetch(views[i + STRINGS_AHEAD].data)
        if views[i].size and not set_string(&strings[i], views[i].data, views[i].size):
            return False
    return True


cdef cnp.ndarray decode_strings(const void* data, const Layout* layout):
    """Return an object array of bytes. The strings may be the model's, so they are only read."""
    cdef cnp.ndarray array = array_on(layout, NULL, True)
    if layout.nbytes == 0:
        return array
    cdef PyObject** slots = <PyObject**>cnp.PyArray_DATA(array)
    cdef const TF_TString* strings = <const TF_TString*>data
    cdef size_t size, total = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(array)):
        size = string_size(&strings[i])
        item = PyBytes_FromStringAndSize(string_data(&strings[i]), size)
        Py_INCREF(item)
        Py_XDECREF(slots[i])
        slots[i] = <PyObject*>item
        total += size
    count_copy(total)
    return array
