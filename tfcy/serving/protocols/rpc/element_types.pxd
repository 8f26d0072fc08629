cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

cimport numpy as cnp


cdef extern from "tfcy/serving/protocols/wire.h" nogil:
    enum: WIRE_VARINT, WIRE_DELIMITED, MAX_VARINT_BYTES

    uint64_t read_varint(const uint8_t** at, const uint8_t* end)
    uint8_t* write_varint(uint8_t* at, uint64_t value)


cdef enum:  # the numbers of fields
    ENTRY_KEY = 1
    ENTRY_VALUE = 2
    TENSOR_DTYPE = 1
    TENSOR_SHAPE = 2
    TENSOR_CONTENT = 4
    SHAPE_DIM = 2
    DIM_SIZE = 1
    INFER_ID = 3  # This and the next four are the same in a request and in its answer.
    INFER_TENSORS = 5
    ITEM_NAME = 1
    ITEM_DATATYPE = 2
    ITEM_SHAPE = 3


cdef enum Listing:  # how a typed field holds its elements
    RAW
    VARINTS
    STRINGS


@cython.final
cdef class ElementType:
    cdef cnp.dtype dtype
    cdef int itemsize, code
    cdef bytes datatype
    cdef Listing listing
    cdef int tensor_field, contents_field  # The second is 0 if there is none.
    cdef int64_t lowest, highest  # of a varint, read as a signed number


cdef dict BY_CODE, BY_DATATYPE, BY_DTYPE
