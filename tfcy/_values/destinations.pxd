cimport cython

from tfcy._core.scratch cimport Scratch
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result, Target
from tfcy._values.nest cimport Nest


@cython.final
cdef class Destinations:
    cdef list arrays  # for each result, the caller's array or None
    cdef list labels
    cdef Scratch memory

    cdef const Target* targets(self, const Feed* feeds, int feed_count) noexcept
    cdef object pack(self, Nest nest, Result* results)
