# cython: boundscheck=False, wraparound=False
"""Takes the arrays of numbers out of a JSON text, without a Python object for each number."""

from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset, strcspn, strncmp

cimport numpy as cnp

cnp.import_array()


cdef extern from "locale.h" nogil:
    ctypedef void* locale_t
    enum: LC_ALL_MASK
    locale_t newlocale(int mask, const char* name, locale_t base)


cdef extern from "tfcy/serving/protocols/json_arrays.h" nogil:
    ctypedef union JsonNumber:
        int64_t integer
        double real

    ctypedef struct JsonArray:
        const char* at
        JsonNumber* numbers
        int64_t count, capacity
        bint is_real
        int rank
        int64_t dims[1]
        locale_t locale

    const char* json_skip_spaces(const char* at)
    bint json_read_list(JsonArray* array, int axis)


cdef enum:
    LONG_TEXT = 1 << 16  # A text of this length is read without the GIL.
    ARRAYS_AT_ONCE = 1024


cdef struct Found:
    const char* start
    JsonArray array


cdef struct Search:
    const char* at  # It is NULL at the end.
    JsonNumber* room  # for the next numbers
    JsonNumber* end_of_room
    bint has_marks


MARK = "\0"
"""The start of the string that replaces an array. The array's number follows it."""

cdef double FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least value that rounds to infinity
cdef locale_t c_locale = newlocale(LC_ALL_MASK, b"C", NULL)


def extract(bytes text not None, on_many=None):
    """Take out each regular array of numbers that is the value of an object's key.

    Return the text with a mark in place of each, and the arrays. An array is int64 if all its
    numbers are integers, and otherwise float64. A text that already has a string like a mark is
    returned unchanged, with no arrays.

    If there are very many arrays, `on_many` is called now and then with their number so far.
    """
    cdef const char* copied = text
    cdef const char* end = copied + len(text)
    cdef list parts = [], arrays = []
    cdef cnp.npy_intp capacity = len(text) // 2 + 1
    # The arrays are views of this one, in which only the pages in use take memory.
    cdef cnp.ndarray numbers = cnp.PyArray_EMPTY(1, &capacity, cnp.NPY_FLOAT64, 0)
    cdef JsonNumber* room = <JsonNumber*>cnp.PyArray_DATA(numbers)
    cdef Search search = Search(copied, room, room + capacity, False)
    cdef Py_ssize_t i, count, most = min(capacity // 8 + 1, ARRAYS_AT_ONCE)
    cdef Found* found = <Found*>malloc(most * sizeof(Found))
    if found == NULL:
        raise MemoryError()
    try:
        while search.at != NULL:
            if end - search.at < LONG_TEXT:
                count = find_arrays(&search, found, most)
            else:
                with nogil:
                    count = find_arrays(&search, found, most)
            for i in range(count):
                parts += [copied[:found[i].start - copied], mark(len(arrays))]
                arrays.append(as_array(&found[i].array, numbers))
                copied = found[i].array.at
            if count == ARRAYS_AT_ONCE and on_many is not None:
                on_many(len(arrays))
    finally:
        free(found)
    if search.has_marks or not arrays:
        return text, []
    parts.append(copied[:end - copied])
    return b"".join(parts), arrays


cdef Py_ssize_t find_arrays(Search* search, Found* found, Py_ssize_t most) noexcept nogil:
    """Read up to `most` more arrays, and return their number."""
    cdef Py_ssize_t count = 0
    cdef JsonArray* array
    while count < most:
        search.at = next_list(search.at, &search.has_marks)
        if search.at == NULL:
            break
        array = &found[count].array
        memset(array, 0, sizeof(JsonArray))
        array.at, array.locale = search.at, c_locale
        array.numbers, array.capacity = search.room, search.end_of_room - search.room
        if json_read_list(array, 0):
            found[count].start, search.at = search.at, array.at
            search.room += array.count
            count += 1
    return count


cdef list first_marks = [b'"\\u0000%d"' % i for i in range(16)]


cdef bytes mark(Py_ssize_t number):
    return first_marks[number] if number < len(first_marks) else b'"\\u0000%d"' % number


cdef const char* next_list(const char* at, bint* has_marks) noexcept nogil:
    """Find the next opening bracket after a colon. A NUL ends the search, as in UTF-16."""
    while True:
        at += strcspn(at, b'":')
        if at[0] == b":":
            at = json_skip_spaces(at + 1)
            if at[0] == b"[":
                return at
            continue
        if at[0] == 0:
            return NULL
        has_marks[0] |= strncmp(at + 1, b"\\u0000", 6) == 0
        at += 1 + strcspn(at + 1, b'"\\')
        while at[0] == b"\\" and at[1] != 0:
            at += 2 + strcspn(at + 2, b'"\\')
        if at[0] != b'"':
            return NULL
        at += 1


cdef cnp.ndarray as_array(JsonArray* array, cnp.ndarray owner):
    cdef int kind = cnp.NPY_FLOAT64 if array.is_real else cnp.NPY_INT64
    cdef cnp.ndarray view = cnp.PyArray_SimpleNewFromData(
        array.rank, <cnp.npy_intp*>array.dims, kind, array.numbers
    )
    cnp.set_array_base(view, owner)
    return view


def overflow_as_float32(cnp.ndarray array not None):
    """Replace each float64 value that is too large for float32 by an infinity, in place.

    The array must be contiguous, as parsed ones are. One of another dtype is left alone.
    """
    cdef double* values = <double*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t i
    if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY(array):
        for i in range(cnp.PyArray_SIZE(array)):
            if fabs(values[i]) >= FLOAT32_OVERFLOW:
                values[i] = copysign(INFINITY, values[i])


def mixes_strings_and_numbers(item):
    """Tell whether a parsed value has a list, at any depth, with both kinds among its leaves."""
    return kinds_in(item) & MIXED != 0


cdef enum:
    STRINGS = 1
    NUMBERS = 2
    MIXED = 4


cdef int kinds_in(item) except -1:
    """Return the kinds of the leaves. The parsers have limited the depth."""
    cdef int kinds = 0
    if type(item) is list:
        for part in <list>item:
            kinds |= kinds_in(part)
        return kinds | MIXED if kinds == STRINGS | NUMBERS else kinds
    if type(item) is dict:
        for part in (<dict>item).values():
            kinds |= kinds_in(part) & MIXED
        return kinds
    return STRINGS if type(item) is str else 0 if item is None else NUMBERS
