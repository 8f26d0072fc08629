# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Turns serialized `tf.Example` messages into columns of lists, without the GIL."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

import numpy as np


cdef enum:  # protobuf's wire types
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5

cdef enum:  # the fields of a Feature
    BYTES_LIST = 1
    FLOAT_LIST = 2
    INT64_LIST = 3

cdef enum Outcome:
    GOOD
    MALFORMED
    OTHER_KIND

_FIELDS = {"bytes_list": BYTES_LIST, "float_list": FLOAT_LIST, "int64_list": INT64_LIST}


cdef struct Span:
    const uint8_t* start
    const uint8_t* end


cdef struct Field:
    uint64_t number
    int wire_type
    Span content


cdef struct Values:  # Where a column's values go. Without `data`, they are only counted.
    uint8_t* data
    int32_t* ends  # of each string in `data`
    int64_t count
    int64_t nbytes


cdef inline bint take_varint(Span* rest, uint64_t* value) noexcept nogil:
    cdef int shift = 0
    cdef uint8_t byte
    value[0] = 0
    while rest.start < rest.end and shift < 64:
        byte = rest.start[0]
        rest.start += 1
        value[0] |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return True
        shift += 7
    return False


cdef inline bint take_field(Span* rest, Field* field) noexcept nogil:
    cdef uint64_t tag, size
    if not take_varint(rest, &tag) or tag < 8:
        return False
    field.number, field.wire_type, field.content.start = tag >> 3, tag & 7, rest.start
    if field.wire_type == VARINT:
        if not take_varint(rest, &size):
            return False
    else:
        if field.wire_type == FIXED32 or field.wire_type == FIXED64:
            size = 4 if field.wire_type == FIXED32 else 8
        elif field.wire_type != DELIMITED or not take_varint(rest, &size):
            return False
        if size > <uint64_t>(rest.end - rest.start):
            return False
        field.content.start = rest.start
        rest.start += size
    field.content.end = rest.start
    return True


cdef inline int compare(Span a, Span b) noexcept nogil:
    """Order names by their length, and then by their bytes."""
    cdef Py_ssize_t size = a.end - a.start, other = b.end - b.start
    if size != other:
        return -1 if size < other else 1
    return memcmp(a.start, b.start, size) if size else 0


cdef bint note_entry(Span entry, const Span* names, Py_ssize_t count, Span* found) noexcept nogil:
    """If an entry of the map of features has one of the sorted `names`, put it into `found`."""
    cdef Span name = Span(NULL, NULL), feature = Span(NULL, NULL)
    cdef Field field
    while entry.start < entry.end:
        if not take_field(&entry, &field) or (field.number <= 2 and field.wire_type != DELIMITED):
            return False
        if field.number == 1:
            name = field.content
        elif field.number == 2:
            feature = field.content
    cdef Py_ssize_t low = 0, high = count, middle
    cdef int order
    while low < high:
        middle = (low + high) >> 1
        order = compare(name, names[middle])
        if order == 0:
            found[middle] = feature  # Of two features with one name, the last counts.
            break
        low, high = (low, middle) if order < 0 else (middle + 1, high)
    return True


cdef bint find_features(
    Span example, const Span* names, Py_ssize_t count, Span* found
) noexcept nogil:
    cdef Field features, entry
    while example.start < example.end:
        if not take_field(&example, &features):
            return False
        if features.number != 1 or features.wire_type != DELIMITED:
            continue
        while features.content.start < features.content.end:
            if not take_field(&features.content, &entry):
                return False
            if entry.number != 1 or entry.wire_type != DELIMITED:
                return False
            if not note_entry(entry.content, names, count, found):
                return False
    return True


cdef inline void append(
    Values* values, const void* start, int64_t nbytes, int64_t count
) noexcept nogil:
    if values.data != NULL and nbytes:
        memcpy(values.data + values.nbytes, start, nbytes)
    values.nbytes += nbytes
    values.count += count


cdef inline bint add_item(Field item, int kind, Values* values) noexcept nogil:
    """Add one field of a list, which holds a value or a packed run of numbers."""
    cdef int64_t size = item.content.end - item.content.start
    cdef uint64_t number
    if kind == BYTES_LIST:
        append(values, item.content.start, size, 1)
        if values.ends != NULL:
            values.ends[values.count] = <int32_t>values.nbytes
        return item.wire_type == DELIMITED
    if kind == FLOAT_LIST:
        append(values, item.content.start, size, size >> 2)
        return (item.wire_type == DELIMITED or item.wire_type == FIXED32) and not size & 3
    while item.content.start < item.content.end:
        if not take_varint(&item.content, &number):
            return False
        append(values, &number, sizeof(number), 1)
    return item.wire_type == DELIMITED or item.wire_type == VARINT


cdef Outcome add_feature(Span feature, int kind, Values* values) noexcept nogil:
    cdef Field listed, item
    while feature.start < feature.end:
        if not take_field(&feature, &listed):
            return MALFORMED
        if listed.number > INT64_LIST or listed.wire_type != DELIMITED:
            return MALFORMED
        if listed.number != <uint64_t>kind:
            return OTHER_KIND
        while listed.content.start < listed.content.end:
            if not take_field(&listed.content, &item):
                return MALFORMED
            if item.number != 1 or not add_item(item, kind, values):
                return MALFORMED
    return GOOD


cdef Span span_of(bytes data):
    cdef const uint8_t* start = data
    return Span(start, start + len(data))


cdef class _Spans:
    """An array of spans, which are empty at first."""

    cdef object owner
    cdef Span* items

    def __cinit__(self, Py_ssize_t count):
        cdef size_t[::1] words = np.zeros(2 * count + 1, np.uintp)
        self.owner, self.items = words, <Span*>&words[0]


def parse_examples(records, kinds):
    """Read the features that `kinds` maps to 'bytes_list', 'float_list' or 'int64_list'.

    Return their columns by name, and for each bad record's row what is wrong with it. Such a row
    is empty. A column is the rows' splits, the values' bytes, and the strings' offsets or None.
    """
    cdef tuple held = tuple(records)
    cdef list keys = sorted([(len(name.encode()), name.encode(), name) for name in kinds])
    cdef Py_ssize_t rows = len(held), count = len(keys), row, i
    cdef _Spans examples = _Spans(rows), names = _Spans(count), found = _Spans(rows * count)
    for row in range(rows):
        examples.items[row] = span_of(held[row])
    for i in range(count):
        names.items[i] = span_of(keys[i][1])
    cdef int[::1] fields = np.array([_FIELDS[kinds[key[2]]] for key in keys], np.intc)
    cdef int64_t[:, ::1] totals = np.zeros((count, 2), np.int64)
    cdef dict problems = {}
    cdef Outcome outcome
    cdef Values counted
    cdef Span* features
    with nogil:
        for row in range(rows):
            features, i = found.items + row * count, 0
            outcome = GOOD
            if not find_features(examples.items[row], names.items, count, features):
                outcome = MALFORMED
            while outcome == GOOD and i < count:
                counted = Values(NULL, NULL, 0, 0)
                outcome = add_feature(features[i], fields[i], &counted)
                totals[i, 0] += counted.count
                totals[i, 1] += counted.nbytes
                i += 1
            if outcome != GOOD:
                with gil:
                    problems[row] = (
                        f"its feature {keys[i - 1][2]!r} is no {kinds[keys[i - 1][2]]}"
                        if outcome == OTHER_KIND else "it cannot be parsed"
                    )
                for i in range(count):
                    features[i] = Span(NULL, NULL)
    cdef dict columns = {}
    for i in range(count):
        if max(totals[i, 0], totals[i, 1] if fields[i] == BYTES_LIST else 0) >> 31:
            raise MemoryError(f"the feature {keys[i][2]!r} is too large for one batch")
        columns[keys[i][2]] = read_column(
            found.items + i, rows, count, fields[i], totals[i, 0], totals[i, 1]
        )
    return columns, problems


cdef tuple read_column(
    const Span* features, Py_ssize_t rows, Py_ssize_t stride, int kind, int64_t count,
    int64_t nbytes,
):
    """Read one good feature of each row. They have at most `count` values, in `nbytes`."""
    splits, data = np.zeros(rows + 1, np.int32), np.empty(nbytes + 1, np.uint8)
    offsets = np.zeros(count + 1 if kind == BYTES_LIST else 1, np.int32)
    cdef int32_t[::1] row_ends = splits, string_ends = offsets
    cdef uint8_t[::1] room = data
    cdef Values values = Values(NULL, NULL, 0, 0)
    values.data = &room[0]
    if kind == BYTES_LIST:
        values.ends = &string_ends[0]
    cdef Py_ssize_t row
    with nogil:
        for row in range(rows):
            add_feature(features[row * stride], kind, &values)
            row_ends[row + 1] = <int32_t>values.count
    return splits, data[:values.nbytes], offsets[:values.count + 1] if kind == BYTES_LIST else None
