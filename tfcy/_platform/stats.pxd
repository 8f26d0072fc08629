from libc.stdint cimport int64_t

from tfcy._platform.sync cimport atomic_add


cdef struct Counters:
    int64_t bytes_copied
    int64_t live_tensors
    int64_t pinned_arrays
    int64_t live_handles
    int64_t staging_bytes


cdef Counters counters


cdef inline void count_copy(size_t nbytes) noexcept nogil:
    atomic_add(&counters.bytes_copied, nbytes)


cdef inline void count_tensors(int64_t change) noexcept nogil:
    atomic_add(&counters.live_tensors, change)


cdef inline void count_handles(int64_t change) noexcept nogil:
    atomic_add(&counters.live_handles, change)
