"""`Mapping`: a part of a file in memory. Unlike Python's `mmap`, it holds no descriptor."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t, uintptr_t
from posix.mman cimport (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_PRIVATE,
    MAP_SHARED,
    PROT_NONE,
    PROT_READ,
    madvise,
    mmap,
    munmap,
)


cdef enum:
    HUGE_PAGE = 2 << 20
    MADV_COLLAPSE = 25  # Older C libraries lack the name, and kernels before 6.1 refuse the value.

HUGE_PAGE_BYTES = HUGE_PAGE


@cython.final
cdef class Mapping:
    """A read-only buffer with `size` bytes of a file, which must never be cut below them."""

    cdef void* room
    cdef char* data
    cdef size_t size, room_size
    cdef object __weakref__

    def __cinit__(self, int descriptor, int64_t offset, size_t size):
        cdef size_t alignment = HUGE_PAGE if size >= HUGE_PAGE else 1
        self.size, self.room_size = size, size + alignment
        cdef void* room = mmap(NULL, self.room_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
        if room == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.room, self.data = room, <char*>room + -<uintptr_t>room % alignment
        cdef int flags = MAP_SHARED | MAP_FIXED
        if mmap(self.data, size, PROT_READ, flags, descriptor, offset) == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        # Kernels stream through weights faster on huge pages, which shared memory rarely has.
        with nogil:
            madvise(self.data, size - size % HUGE_PAGE, MADV_COLLAPSE)

    def __dealloc__(self):
        if self.room != NULL:
            munmap(self.room, self.room_size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, True, flags)
