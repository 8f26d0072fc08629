# cython: boundscheck=False, wraparound=False
"""Reads the tensors of a plain request straight from its bytes.

A request is plain if it is spelled as protobuf's own writers spell it, and each of its tensors has
elements and lists them all. Nothing here reports an error: any other request is left to protobuf.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy.serving.protocols.rpc.element_types cimport (
    BY_CODE,
    BY_DATATYPE,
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
    read_varint,
)

from tfcy.serving.protocols import tensors

cnp.import_array()


cdef enum:
    MAX_RANK = 32
    MAX_ELEMENTS = 1 << 24
    MAX_STRINGS = 1 << 12  # More of them are made on a thread.
    MAX_ADDRESS_BYTES = 2048
    FIELDS = 32  # No field of a plain request has so high a number.


cdef enum:  # the numbers of fields
    PREDICT_INPUTS = 2
    PREDICT_CLIENT_ID = 6
    INFER_RAW_INPUTS = 7
    ITEM_CONTENTS = 5
    TENSOR_STRINGS = 8
    CONTENTS_STRINGS = 8


cdef Py_ssize_t STRING_BYTES = tensors.STRING_BYTES


cdef struct Shape:
    int rank
    int64_t count
    cnp.npy_intp sizes[MAX_RANK]


class _NotPlain(Exception):
    pass


cdef PlainRequest read_plain(bytes data, bint is_predict):
    """Return the content of a `PredictRequest` or a `ModelInferRequest`, or None."""
    cdef PlainRequest request = PlainRequest.__new__(PlainRequest)
    cdef const uint8_t* start = data
    try:
        if is_predict:
            request.read_predict(Span(start, start + len(data)))
        else:
            request.read_infer(Span(start, start + len(data)))
    except (_NotPlain, UnicodeDecodeError):
        return None
    return request


@cython.final
cdef class PlainRequest:
    """The inputs of a request, and the `nbytes` that they count for in the budget.

    `address` has the bytes of all other fields but the id, unchecked. They name the model, the
    signature and the outputs, and so are the same from one request to the next.
    """

    def __cinit__(self):
        self.address, self.id, self.inputs = b"", "", {}

    cdef int read_predict(self, Span message) except -1:
        cdef Span value, whole
        cdef Span entry[FIELDS]
        cdef int number
        while message.at < message.end:
            whole.at = message.at
            number = take_field(&message, &value)
            whole.end = message.at
            if number == PREDICT_INPUTS:
                require(split(value, entry) == bit(ENTRY_KEY) | bit(ENTRY_VALUE))
                self.add(entry[ENTRY_KEY], self.read_tensor(entry[ENTRY_VALUE]))
            elif number != PREDICT_CLIENT_ID:
                self.extend_address(whole)
        return 0

    cdef cnp.ndarray read_tensor(self, Span message):
        cdef Span fields[FIELDS]
        fields[TENSOR_SHAPE] = Span(NULL, NULL)
        cdef uint32_t found = split(message, fields, TENSOR_DTYPE, TENSOR_STRINGS)
        require(found & bit(TENSOR_DTYPE))
        cdef ElementType element = known(BY_CODE, take_varint(&fields[TENSOR_DTYPE]))
        cdef Shape shape
        read_dims(&shape, fields[TENSOR_SHAPE])
        found &= ~(bit(TENSOR_DTYPE) | bit(TENSOR_SHAPE))
        cdef int number = element.tensor_field
        if element.listing == STRINGS:
            require(found == bit(number))
            self.nbytes += shape.count * STRING_BYTES
            return listed_strings(element, &shape, message, number, &self.nbytes)
        self.nbytes += shape.count * element.itemsize
        if found == bit(TENSOR_CONTENT):
            return raw_numbers(element, &shape, fields[TENSOR_CONTENT])
        require(found == bit(number))
        return listed_numbers(element, &shape, fields[number])

    cdef int read_infer(self, Span message) except -1:
        cdef Span value, whole, raw
        cdef Span rest = message, raw_inputs = message
        cdef Py_ssize_t raw_count = 0
        cdef int number
        while rest.at < rest.end:
            whole.at = rest.at
            number = take_field(&rest, &value)
            whole.end = rest.at
            if number == INFER_RAW_INPUTS:
                raw_count += 1
            elif number == INFER_ID:
                self.id = text_of(value)
            elif number != INFER_TENSORS:
                self.extend_address(whole)
        while find_field(&message, INFER_TENSORS, &value):
            require(not raw_count or find_field(&raw_inputs, INFER_RAW_INPUTS, &raw))
            self.read_item(value, &raw if raw_count else NULL)
        require(not raw_count or raw_count == len(self.inputs))
        return 0

    cdef int read_item(self, Span message, const Span* raw) except -1:
        cdef Span fields[FIELDS]
        fields[ITEM_SHAPE] = Span(NULL, NULL)
        cdef uint32_t found = split(message, fields), needed = bit(ITEM_NAME) | bit(ITEM_DATATYPE)
        require(found & ~bit(ITEM_SHAPE) == needed | (bit(ITEM_CONTENTS) if raw == NULL else 0))
        cdef ElementType element = known(BY_DATATYPE, bytes_of(fields[ITEM_DATATYPE]))
        cdef Shape shape
        read_sizes(&shape, fields[ITEM_SHAPE])
        self.nbytes += shape.count * (
            STRING_BYTES if element.listing == STRINGS else element.itemsize
        )
        if raw == NULL:
            array = read_contents(element, &shape, fields[ITEM_CONTENTS])
        elif element.listing == STRINGS:
            self.nbytes += length(raw[0])
            array = raw_strings(element, &shape, raw[0])
        else:
            array = raw_numbers(element, &shape, raw[0])
        return self.add(fields[ITEM_NAME], array)

    cdef int add(self, Span name, array) except -1:
        key = text_of(name)
        require(key not in self.inputs)
        self.inputs[key] = array
        return 0

    cdef int extend_address(self, Span field) except -1:
        require(len(self.address) + length(field) <= MAX_ADDRESS_BYTES)
        self.address += bytes_of(field)
        return 0


cdef int read_dims(Shape* shape, Span message) except -1:
    cdef Span dim, size
    shape.rank, shape.count = 0, 1
    while message.at < message.end:
        require(take_field(&message, &dim) == SHAPE_DIM)
        require(take_field(&dim, &size, DIM_SIZE) == DIM_SIZE and dim.at == dim.end)
        add_axis(shape, take_varint(&size))
    return 0


cdef int read_sizes(Shape* shape, Span sizes) except -1:
    shape.rank, shape.count = 0, 1
    while sizes.at < sizes.end:
        add_axis(shape, take_varint(&sizes))
    return 0


cdef int add_axis(Shape* shape, uint64_t size) except -1:
    require(shape.rank < MAX_RANK and 0 < size <= MAX_ELEMENTS)
    shape.sizes[shape.rank] = size
    shape.rank += 1
    shape.count *= size
    return require(shape.count <= MAX_ELEMENTS)


cdef cnp.ndarray read_contents(ElementType element, Shape* shape, Span message):
    cdef Span fields[FIELDS]
    cdef int number = element.contents_field
    cdef Py_ssize_t uncounted = 0
    require(split(message, fields, 0, CONTENTS_STRINGS) == bit(number))
    if element.listing == STRINGS:
        return listed_strings(element, shape, message, number, &uncounted)
    return listed_numbers(element, shape, fields[number])


cdef cnp.ndarray raw_numbers(ElementType element, Shape* shape, Span raw):
    require(length(raw) == shape.count * element.itemsize)
    cdef cnp.ndarray array = new_array(element, shape)
    memcpy(cnp.PyArray_DATA(array), raw.at, length(raw))
    return array


cdef cnp.ndarray listed_numbers(ElementType element, Shape* shape, Span packed):
    if element.listing == RAW:
        return raw_numbers(element, shape, packed)
    require(shape.count <= length(packed))
    cdef cnp.ndarray array = new_array(element, shape)
    cdef char* items = <char*>cnp.PyArray_DATA(array)
    cdef int64_t i, value
    for i in range(shape.count):
        value = <int64_t>take_varint(&packed)
        require(element.lowest <= value <= element.highest)
        memcpy(items + i * element.itemsize, &value, element.itemsize)
    require(packed.at == packed.end)
    return array


cdef cnp.ndarray raw_strings(ElementType element, Shape* shape, Span raw):
    """Read strings, each of which follows its length in four bytes."""
    require(shape.count <= MAX_STRINGS)
    cdef cnp.ndarray array = new_array(element, shape)
    cdef uint32_t size
    cdef Span value
    cdef int64_t i
    for i in range(shape.count):
        take_bytes(&raw, &value, sizeof(size))
        memcpy(&size, value.at, sizeof(size))
        take_bytes(&raw, &value, size)
        set_string(array, i, value)
    require(raw.at == raw.end)
    return array


cdef cnp.ndarray listed_strings(
    ElementType element, Shape* shape, Span message, int number, Py_ssize_t* nbytes
):
    """Read the strings in the field `number`, and add their lengths to `nbytes`."""
    require(shape.count <= MAX_STRINGS)
    cdef cnp.ndarray array = new_array(element, shape)
    cdef Span value
    cdef int64_t i = 0
    while message.at < message.end:
        if take_field(&message, &value, TENSOR_DTYPE) == number:
            require(i < shape.count)
            set_string(array, i, value)
            nbytes[0] += length(value)
            i += 1
    require(i == shape.count)
    return array


cdef int set_string(cnp.ndarray array, int64_t i, Span value) except -1:
    cdef char* item = <char*>cnp.PyArray_DATA(array) + i * sizeof(void*)
    return cnp.PyArray_SETITEM(array, item, bytes_of(value))


cdef cnp.ndarray new_array(ElementType element, Shape* shape):
    return cnp.PyArray_EMPTY(shape.rank, shape.sizes, element.dtype.type_num, 0)


cdef ElementType known(dict elements, key):
    element = elements.get(key)
    require(element is not None)
    return <ElementType>element


cdef uint32_t split(Span message, Span* fields, int varint=0, int repeated=0) except? 1:
    """Store each field's value by its number, and return a bit for each that is there.

    Only the field `repeated` may occur twice.
    """
    cdef uint32_t found = 0
    cdef Span value
    cdef int number
    while message.at < message.end:
        number = take_field(&message, &value, varint)
        require(number == repeated or not found & bit(number))
        fields[number] = value
        found |= bit(number)
    return found


cdef bint find_field(Span* message, int number, Span* value) except -1:
    """Take fields up to the next with this number, and tell whether there was one."""
    while message.at < message.end:
        if take_field(message, value) == number:
            return True
    return False


cdef int take_field(Span* message, Span* value, int varint=0) except -1:
    """Take a field, and return its number. It must be delimited, unless that is `varint`."""
    cdef uint64_t tag = take_varint(message), number = tag >> 3
    require(0 < number < FIELDS)
    if <int>number == varint:
        require(tag & 7 == WIRE_VARINT)
        value.at = message.at
        take_varint(message)
        value.end = message.at
    else:
        require(tag & 7 == WIRE_DELIMITED)
        take_bytes(message, value, take_varint(message))
    return number


cdef inline int take_bytes(Span* span, Span* taken, uint64_t count) except -1:
    require(count <= <uint64_t>length(span[0]))
    taken[0] = Span(span.at, span.at + count)
    span.at += count
    return 0


cdef inline uint64_t take_varint(Span* span) except? 0xBAD:
    """Take a varint that is complete, fits 64 bits and has no more bytes than it needs."""
    require(span.at < span.end)
    cdef const uint8_t* start = span.at
    cdef uint64_t value = read_varint(&span.at, span.end)
    cdef Py_ssize_t size = span.at - start
    cdef uint8_t last = start[size - 1]
    require((size == 1 or last > 0) and last < (2 if size == MAX_VARINT_BYTES else 128))
    return value


cdef inline int require(bint condition) except -1:
    if not condition:
        raise _NotPlain
    return 0


cdef inline uint32_t bit(int number) noexcept:
    return <uint32_t>1 << number


cdef inline Py_ssize_t length(Span span) noexcept:
    return span.end - span.at


cdef inline bytes bytes_of(Span span):
    return span.at[:length(span)]


cdef inline str text_of(Span span):
    return (<const char*>span.at)[:length(span)].decode("utf-8")
