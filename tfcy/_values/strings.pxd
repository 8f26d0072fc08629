cimport numpy as cnp

from tfcy._core.string_views cimport StringViews
from tfcy._values.ownership cimport Layout


cdef bint holds_strings(value) except -1
cdef tuple flatten_strings(value)
cdef void* encode_strings(tuple shape, list items) except NULL
cdef void* encode_views(StringViews source) except NULL
cdef cnp.ndarray decode_strings(const void* data, const Layout* layout)
