"""Estimates what parsing a request would take, in bytes beyond the request's own.

Two bytes can stand for an object that takes a hundred, and a parser holds the GIL while it makes
them. So a request is measured first, and refused if it has too many.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free


cdef extern from "tfcy/serving/protocols/parsed_size.h" nogil:
    enum: FIELDS, NUMBER_BYTES, STRING_COPY_BYTES

    ctypedef struct Field:
        short extra_bytes, message_type
        uint8_t varint_bytes
        bint is_map

    int64_t count_commas(const char* text, int64_t length)
    int64_t json_parsed_size(const char* text, int64_t length)
    int64_t message_parsed_size(
        const uint8_t* at, const uint8_t* end, const Field* schema, int type, int depth
    )


cdef enum:
    LONG_INPUT = 1 << 22  # An input of this length is measured without the GIL.


def of_json(bytes text not None):
    """Return the estimate for a JSON text that becomes one Python object for each value."""
    cdef const char* start = text
    cdef int64_t size, length = len(text)
    if length < LONG_INPUT:
        return json_parsed_size(start, length)
    with nogil:
        size = json_parsed_size(start, length)
    return size


def of_json_arrays(bytes text not None):
    """Return the estimate for the numbers that `json_arrays.extract` may take from a text."""
    return count_commas(text, len(text)) * sizeof(double)


@cython.final
cdef class MessageSchema:
    """The fields of one type of protobuf message, and of the types inside it."""

    cdef Field* fields

    def __cinit__(self, descriptor):
        types = [descriptor]
        for message in types:  # The list grows as more types are found.
            inner = {field.message_type for field in message.fields} - {None}
            types += inner.difference(types)
        self.fields = <Field*>calloc(len(types) * FIELDS, sizeof(Field))
        if self.fields == NULL:
            raise MemoryError()
        for index, message in enumerate(types):
            for field in message.fields:
                assert field.number < FIELDS
                self.fields[index * FIELDS + field.number] = describe(field, types)

    def __dealloc__(self):
        free(self.fields)

    def parsed_size(self, bytes data not None):
        """Return the estimate for a serialized message of this type."""
        cdef const uint8_t* start = data
        cdef int64_t size, length = len(data)
        if length < LONG_INPUT:
            return message_parsed_size(start, start + length, self.fields, 0, 0)
        with nogil:
            size = message_parsed_size(start, start + length, self.fields, 0, 0)
        return size


cdef Field describe(field, list types) except *:
    cdef Field entry = Field(0, 0, 0, False)
    message = field.message_type
    if message is not None:
        entry.message_type, entry.is_map = types.index(message), message.GetOptions().map_entry
        if entry.is_map:  # Its value is made even if the entry leaves it out.
            message = message.fields_by_name["value"].message_type or message
        entry.extra_bytes = 16 * max(len(message.fields) - 4, 0)  # An ordinary one has four slots.
    elif field.type == field.TYPE_BYTES:
        entry.extra_bytes = STRING_COPY_BYTES
    elif field.type not in (field.TYPE_STRING, field.TYPE_FLOAT, field.TYPE_DOUBLE):
        is_wide = field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64)
        entry.varint_bytes = NUMBER_BYTES if is_wide else NUMBER_BYTES // 2
    return entry
