cdef enum:
    ALIGNMENT = 64  # TF_NewTensor copies any buffer that starts elsewhere
    LARGE_BYTES = 65536  # from here on, a copy is worth a staging buffer and a release of the GIL


cdef void* block_new(size_t nbytes) noexcept nogil
cdef void* block_staged(size_t nbytes) noexcept nogil
cdef void* block_of_strings(size_t count) noexcept nogil
cdef void block_release(void* data) noexcept nogil
