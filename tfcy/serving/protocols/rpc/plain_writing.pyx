# cython: boundscheck=False, wraparound=False
"""Writes small, dense outputs as the fields of an answer, with the bytes that protobuf would."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy.serving.protocols.rpc.element_types cimport (
    BY_DTYPE,
    DIM_SIZE,
    ENTRY_KEY,
    ENTRY_VALUE,
    INFER_ID,
    INFER_TENSORS,
    ITEM_DATATYPE,
    ITEM_NAME,
    ITEM_SHAPE,
    MAX_VARINT_BYTES,
    RAW,
    SHAPE_DIM,
    STRINGS,
    TENSOR_CONTENT,
    TENSOR_DTYPE,
    TENSOR_SHAPE,
    WIRE_DELIMITED,
    WIRE_VARINT,
    ElementType,
    write_varint,
)

from tfcy.serving import work_threads
from tfcy.serving.protocols.request import size_in_bytes

cnp.import_array()


cdef enum:  # the numbers of fields
    PREDICT_OUTPUTS = 1
    INFER_RAW_OUTPUTS = 6


cdef Py_ssize_t LARGE_BYTES = work_threads.LARGE_BYTES


cdef bytes predict_outputs(dict outputs, bint as_content):
    """Return the outputs of a `PredictResponse`, or None if they are not plain."""
    if not are_plain(outputs):
        return None
    pieces = []
    for key, array in outputs.items():
        entry = field(ENTRY_KEY, (<str?>key).encode())
        entry += field(ENTRY_VALUE, tensor_proto(array, as_content))
        pieces.append(field(PREDICT_OUTPUTS, entry))
    return b"".join(pieces)


cdef bytes infer_outputs(dict outputs, str request_id):
    """Return the id and the outputs of a `ModelInferResponse`, or None if they are not plain."""
    if not are_plain(outputs):
        return None
    cdef cnp.ndarray array
    cdef ElementType element
    pieces, raw = [unless_empty(INFER_ID, request_id.encode())], []
    for key, array in outputs.items():
        element = BY_DTYPE[array.descr]
        sizes = varints(<char*>array.shape, array.ndim, sizeof(cnp.npy_intp), True)
        item = unless_empty(ITEM_NAME, (<str?>key).encode())
        item += field(ITEM_DATATYPE, element.datatype) + unless_empty(ITEM_SHAPE, sizes)
        pieces.append(field(INFER_TENSORS, item))
        content = raw_strings(array) if element.listing == STRINGS else raw_numbers(array)
        raw.append(field(INFER_RAW_OUTPUTS, content))
    return b"".join(pieces + raw)


cdef bint are_plain(dict outputs) except -1:
    cdef Py_ssize_t nbytes = 0
    cdef bint has_strings = False
    for array in outputs.values():
        if not cnp.PyArray_CheckExact(array) or (<cnp.ndarray>array).descr not in BY_DTYPE:
            return False
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):
            return False
        nbytes += cnp.PyArray_NBYTES(array)
        has_strings |= cnp.PyArray_ISOBJECT(array)
    return (<Py_ssize_t>size_in_bytes(outputs) if has_strings else nbytes) < LARGE_BYTES


cdef bytes tensor_proto(cnp.ndarray array, bint as_content):
    cdef ElementType element = BY_DTYPE[array.descr]
    cdef bytes dims = b"", values
    cdef int axis, number = element.tensor_field
    for axis in range(array.ndim):
        dims += field(SHAPE_DIM, varint_field(DIM_SIZE, array.shape[axis]))
    if element.listing == STRINGS:
        values = b"".join([field(number, <bytes?>item) for item in array.flat])
    elif as_content or element.listing == RAW:
        values = unless_empty(TENSOR_CONTENT if as_content else number, raw_numbers(array))
    else:
        if cnp.PyArray_ISBOOL(array):  # Any byte but 0 is true.
            array = array.view("u1").astype(bool)
        items, count = <char*>cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array)
        values = unless_empty(number, varints(items, count, element.itemsize, element.lowest < 0))
    return varint_field(TENSOR_DTYPE, element.code) + field(TENSOR_SHAPE, dims) + values


cdef bytes raw_numbers(cnp.ndarray array):
    return PyBytes_FromStringAndSize(<char*>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


cdef bytes raw_strings(cnp.ndarray array):
    cdef uint32_t size
    pieces = []
    for item in array.flat:
        size = len(<bytes?>item)
        pieces += (<char*>&size)[:sizeof(size)], item
    return b"".join(pieces)


cdef bytes varints(const char* items, Py_ssize_t count, int itemsize, bint is_signed):
    cdef bytes room = PyBytes_FromStringAndSize(NULL, count * MAX_VARINT_BYTES)
    cdef uint8_t* start = room
    cdef uint8_t* at = start
    cdef int spare_bits = 64 - 8 * itemsize
    cdef uint64_t value
    cdef Py_ssize_t i
    for i in range(count):
        value = 0
        memcpy(&value, items + i * itemsize, itemsize)
        if is_signed:
            value = <int64_t>(value << spare_bits) >> spare_bits
        at = write_varint(at, value)
    return start[:at - start]


cdef bytes field(int number, bytes content):
    return tagged(number << 3 | WIRE_DELIMITED, len(content)) + content


cdef bytes unless_empty(int number, bytes content):
    return field(number, content) if content else b""


cdef bytes varint_field(int number, uint64_t value):
    return tagged(number << 3 | WIRE_VARINT, value) if value else b""


cdef bytes tagged(uint64_t tag, uint64_t value):
    cdef uint8_t room[2 * MAX_VARINT_BYTES]
    return room[:write_varint(write_varint(room, tag), value) - room]
