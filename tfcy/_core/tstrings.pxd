# The elements of a string tensor, read and written without the library.
#
# Their layout is part of the C API (tsl/platform/ctstring_internal.h). The first field holds the
# size times 4, plus the kind of storage. That is its little-endian form. All zeros is "".

from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tfcy._capi cimport (
    TF_TSTR_LARGE,
    TF_TSTR_OFFSET,
    TF_TSTR_SMALL,
    TF_TSTR_TYPE_MASK,
    TF_TString,
    TF_TString_Large,
    TF_TString_SmallCapacity,
)


cdef inline int storage_of(const TF_TString* string) noexcept nogil:
    return string.u.raw.raw[0] & TF_TSTR_TYPE_MASK


cdef inline size_t string_size(const TF_TString* string) noexcept nogil:
    if storage_of(string) == TF_TSTR_SMALL:
        return string.u.smll.size >> 2
    if storage_of(string) == TF_TSTR_OFFSET:
        return string.u.offset.size >> 2
    return string.u.large.size >> 2  # a view has its size in the same place


cdef inline const char* string_data(const TF_TString* string) noexcept nogil:
    if storage_of(string) == TF_TSTR_SMALL:
        return &string.u.smll.str[0]
    if storage_of(string) == TF_TSTR_OFFSET:
        return <const char*>string + string.u.offset.offset
    if storage_of(string) == TF_TSTR_LARGE:
        return string.u.large.ptr
    return string.u.view.ptr


cdef inline void copy_short(char* target, const char* data, size_t size) noexcept nogil:
    """Copy up to 32 bytes in pieces that may overlap. A call of memcpy would take longer."""
    if size >= 16:
        memcpy(target, data, 16)
        memcpy(target + size - 16, data + size - 16, 16)
    elif size >= 8:
        memcpy(target, data, 8)
        memcpy(target + size - 8, data + size - 8, 8)
    elif size >= 4:
        memcpy(target, data, 4)
        memcpy(target + size - 4, data + size - 4, 4)
    elif size:
        target[0], target[size // 2], target[size - 1] = data[0], data[size // 2], data[size - 1]


cdef inline bint set_string(TF_TString* empty, const char* data, size_t size) noexcept nogil:
    """Copy `data` into a string that is all zeros. Return False if memory ran out."""
    if size <= TF_TString_SmallCapacity:
        empty.u.smll.size = size << 2 | TF_TSTR_SMALL
        copy_short(&empty.u.smll.str[0], data, size)
        return True
    cdef char* copy = <char*>malloc(size + 1)
    if copy == NULL:
        return False
    memcpy(copy, data, size)
    copy[size] = 0
    empty.u.large = TF_TString_Large(size << 2 | TF_TSTR_LARGE, size, copy)
    return True


cdef inline void free_strings(TF_TString* strings, size_t count) noexcept nogil:
    """Free what `set_string` has allocated."""
    cdef size_t i
    for i in range(count):
        if storage_of(&strings[i]) == TF_TSTR_LARGE:
            free(strings[i].u.large.ptr)
