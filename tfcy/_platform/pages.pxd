# Advice about memory, to the kernel, the allocator and AddressSanitizer.

cdef extern from "tfcy/_platform/pages.h" nogil:
    void prefer_huge_pages "tfcy_prefer_huge_pages"(void* start, size_t length)
    # The whole pages in a range go back to the system, and lose their contents.
    void discard_pages "tfcy_discard_pages"(void* start, size_t length)
    void return_free_pages "tfcy_return_free_pages"()
    # This does nothing unless the build has AddressSanitizer.
    void forbid_access "tfcy_forbid_access"(void* start, size_t length)
