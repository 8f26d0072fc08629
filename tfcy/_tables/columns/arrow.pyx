# cython: boundscheck=False, wraparound=False
"""Reads Arrow's C data interface, through which pyarrow, Polars and pandas share columns."""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._core.string_views cimport StringView, StringViews, new_views

import numpy as np

from tfcy.errors import InvalidArgumentError

cnp.import_array()


cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    ArrowSchema** children
    ArrowSchema* dictionary
    void (*release)(ArrowSchema*) noexcept nogil
    void* private_data


cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data


cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept nogil
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept nogil
    const char* (*get_last_error)(ArrowArrayStream*) noexcept nogil
    void (*release)(ArrowArrayStream*) noexcept nogil
    void* private_data


cdef struct BinaryView:  # a string of up to `INLINE_BYTES` replaces the last three fields
    int32_t size
    int32_t prefix
    int32_t buffer
    int32_t offset


cdef enum:
    INLINE_BYTES = 12

cdef dict NUMBER_TYPES = {
    code: np.dtype(name) for code, name in zip("cCsSiIlLefg", "bBhHiIlLefd", strict=True)
}
cdef frozenset STRING_FORMATS = frozenset(["u", "U", "z", "Z", "vu", "vz"])
cdef ArrowArray EMPTY  # stands for each array of a stream without chunks


@cython.final
@cython.no_gc
cdef class Chunk:
    """One Arrow array with its schema.

    A chunk from a stream owns its memory, and releases it. For any other, `owner` keeps the memory
    alive.
    """

    cdef ArrowSchema own_schema
    cdef ArrowArray own_array
    cdef const ArrowSchema* schema
    cdef const ArrowArray* array
    cdef object owner
    cdef readonly str format
    cdef readonly int64_t length, offset

    def __init__(self):
        raise TypeError("a Chunk comes only from import_chunks")

    def __dealloc__(self):
        if self.own_array.release != NULL:
            self.own_array.release(&self.own_array)
        if self.own_schema.release != NULL:
            self.own_schema.release(&self.own_schema)

    cdef Chunk attach(self, const ArrowSchema* schema, const ArrowArray* array, owner):
        self.schema, self.array, self.owner = schema, array, owner
        self.format = schema.format.decode()
        self.length, self.offset = array.length, array.offset
        return self

    cdef Chunk part(self, const ArrowSchema* schema, const ArrowArray* array):
        """Return a chunk for a child or a dictionary of this one."""
        return (<Chunk>Chunk.__new__(Chunk)).attach(schema, array, self)

    @property
    def children(self):
        cdef bint is_empty = self.array == &EMPTY
        return [
            self.part(self.schema.children[i], &EMPTY if is_empty else self.array.children[i])
            for i in range(self.schema.n_children)
        ]

    @property
    def dictionary(self):
        if self.schema.dictionary == NULL:
            return None
        cdef bint is_empty = self.array == &EMPTY
        return self.part(self.schema.dictionary, &EMPTY if is_empty else self.array.dictionary)

    @property
    def metadata(self):
        """The field's metadata, which names and describes an extension type."""
        cdef const char* position = self.schema.metadata
        cdef int32_t count = 0, size
        cdef list texts = []
        if position != NULL:
            memcpy(&count, position, sizeof(int32_t))
            position += sizeof(int32_t)
        for _ in range(2 * count):
            memcpy(&size, position, sizeof(int32_t))
            texts.append(position[sizeof(int32_t):sizeof(int32_t) + size])
            position += sizeof(int32_t) + size
        return dict(zip(texts[::2], texts[1::2]))

    cpdef cnp.ndarray buffer(self, int index, cnp.dtype dtype, int64_t start, int64_t count):
        """Return a read-only view of `count` items of a buffer."""
        if self.length == 0:  # its buffers may be missing
            return np.zeros(count, dtype)
        cdef cnp.npy_intp size = count
        Py_INCREF(dtype)
        cdef cnp.ndarray view = PyArray_NewFromDescr(
            <PyTypeObject*>cnp.ndarray, dtype, 1, &size, NULL,
            <char*>self.array.buffers[index] + start * dtype.itemsize, 0, None,
        )
        cnp.set_array_base(view, self)
        return view

    def bits(self, int index):
        """Return a buffer of bits as bools."""
        skipped = self.offset % 8
        count = (skipped + self.length + 7) // 8
        packed = self.buffer(index, NUMBER_TYPES["C"], self.offset // 8, count)
        return np.unpackbits(packed, bitorder="little")[skipped:skipped + self.length].view(bool)

    cdef bint may_have_nulls(self) noexcept:
        return self.array.null_count and self.array.n_buffers and self.array.buffers[0] != NULL

    def nulls(self):
        """Return which entries are null, or None if none is."""
        if not self.may_have_nulls():
            return None
        nulls = ~self.bits(0)
        return nulls if nulls.any() else None

    cpdef values(self):
        """Return its numbers or its strings in place, or None if it has another type."""
        dtype = NUMBER_TYPES.get(self.format)
        if dtype is not None:
            return self.buffer(1, dtype, self.offset, self.length)
        if self.format in STRING_FORMATS or self.format.startswith("w:"):
            return self.strings()
        return None

    cdef StringViews strings(self):
        cdef StringViews strings = new_views(self.length, self, self.format in ("u", "U", "vu"))
        cdef StringView* views = <StringView*>cnp.PyArray_DATA(strings.views)
        cdef const ArrowArray* array = self.array
        cdef const unsigned char* valid = NULL
        cdef int64_t i, at, width = int(self.format[2:]) if self.format.startswith("w:") else 0
        cdef char kind = self.schema.format[0]
        if self.may_have_nulls():
            valid = <const unsigned char*>array.buffers[0]
        for i in range(self.length):
            at = self.offset + i
            if valid != NULL and not valid[at >> 3] & (1 << (at & 7)):
                views[i] = StringView(NULL, 0)  # the data of a null entry is undefined
            else:
                views[i] = string_at(array, kind, width, at)
        return strings

    cdef StringViews decoded_strings(self):
        """Return the strings of a categorical column in the usual layout, or else None."""
        cdef Chunk known = self.dictionary
        if self.format != "i" or known.format not in ("u", "U", "z", "Z") or known.may_have_nulls():
            return None
        cdef StringViews strings = new_views(self.length, self, known.format in ("u", "U"))
        cdef StringView* views = <StringView*>cnp.PyArray_DATA(strings.views)
        cdef char kind = known.schema.format[0]
        cdef int64_t i, at
        for i in range(self.length):
            at = (<const int32_t*>self.array.buffers[1])[self.offset + i]
            if not 0 <= at < known.length:
                return None
            views[i] = string_at(known.array, kind, 0, known.offset + at)
        return strings


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype descr, int rank, const cnp.npy_intp* dims,
        const cnp.npy_intp* strides, void* data, int flags, object obj,
    )


cdef inline StringView string_at(
    const ArrowArray* array, char kind, int64_t width, int64_t at
) noexcept nogil:
    """Return the string at index `at`. `kind` is the first letter of the array's format."""
    cdef const BinaryView* view
    cdef int64_t start, stop
    if kind == b"w":
        return StringView(<const char*>array.buffers[1] + at * width, width)
    if kind == b"v":
        view = <const BinaryView*>array.buffers[1] + at
        if view.size <= INLINE_BYTES:
            return StringView(<const char*>&view.prefix, view.size)
        return StringView(<const char*>array.buffers[2 + view.buffer] + view.offset, view.size)
    if kind == b"u" or kind == b"z":
        start, stop = (<int32_t*>array.buffers[1])[at], (<int32_t*>array.buffers[1])[at + 1]
    else:
        start, stop = (<int64_t*>array.buffers[1])[at], (<int64_t*>array.buffers[1])[at + 1]
    return StringView(<const char*>array.buffers[2] + start, stop - start)


cpdef list import_chunks(column):
    """Return the chunks of a column that has the Arrow PyCapsule interface: at least one."""
    cdef Chunk first = Chunk.__new__(Chunk)
    cdef Chunk chunk = first
    if not hasattr(column, "__arrow_c_stream__"):
        capsules = column.__arrow_c_array__()
        chunk.attach(
            <ArrowSchema*>PyCapsule_GetPointer(capsules[0], "arrow_schema"),
            <ArrowArray*>PyCapsule_GetPointer(capsules[1], "arrow_array"),
            capsules,
        )
        return [chunk]
    capsule = column.__arrow_c_stream__()
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    check(stream, stream.get_schema(stream, &first.own_schema))
    cdef list chunks = []
    while True:
        check(stream, stream.get_next(stream, &chunk.own_array))
        if chunk.own_array.release == NULL:
            return chunks or [first.attach(&first.own_schema, &EMPTY, None)]
        owner = first if chunks else None  # the first chunk owns the schema
        chunks.append(chunk.attach(&first.own_schema, &chunk.own_array, owner))
        chunk = Chunk.__new__(Chunk)


cdef int check(ArrowArrayStream* stream, int code) except -1:
    if code == 0:
        return 0
    cdef const char* message = stream.get_last_error(stream)
    cause = f"error {code}" if message == NULL else message.decode(errors="replace")
    raise InvalidArgumentError(f"cannot read the Arrow column: {cause}")


cpdef plain_values(column):
    """Return a column's numbers or strings in place, if it is one chunk without nulls, or None."""
    cdef list chunks = import_chunks(column)
    cdef Chunk chunk = chunks[0]
    if len(chunks) > 1 or chunk.may_have_nulls():
        return None
    return chunk.values() if chunk.schema.dictionary == NULL else chunk.decoded_strings()
