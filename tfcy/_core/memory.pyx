"""Aligned blocks of memory: fresh ones, reused staging ones, and those that NumPy asks for."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport SIZE_MAX, uint8_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memmove, memset, strcpy

cimport numpy as cnp

from tfcy._capi cimport TF_TString
from tfcy._core.tstrings cimport free_strings
from tfcy._platform.pages cimport forbid_access, prefer_huge_pages, return_free_pages
from tfcy._platform.stats cimport staging_bytes
from tfcy._platform.sync cimport (
    atomic_add,
    pthread_atfork,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)

cnp.import_array()


cdef extern from "numpy/ndarraytypes.h":
    ctypedef struct PyDataMemAllocator:
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)


cdef enum:
    HUGE_PAGE_BYTES = 4 << 20  # where NumPy's own allocator starts to ask for huge pages
    STAGING_LIMIT_BYTES = 256 << 20
    STAGING_SLOTS = 32


cdef enum Kind:  # what releasing a block involves
    PLAIN
    STAGED  # it is kept for reuse
    STRINGS  # its elements have memory of their own


cdef struct Header:  # stands right before a block's data
    size_t capacity
    int offset  # of the data in its allocation
    Kind kind


# Room for the header and the alignment, since malloc itself aligns to the header's 16 bytes.
cdef size_t PADDING = ALIGNMENT


cdef inline Header* header_of(void* data) noexcept nogil:
    return <Header*>data - 1


cdef inline void* allocation_of(void* data) noexcept nogil:
    return <char*>data - header_of(data).offset


cdef inline char* data_in(void* allocation) noexcept nogil:
    return <char*>((<uintptr_t>allocation + PADDING) & ~<uintptr_t>(ALIGNMENT - 1))


cdef void* make_block(void* allocation, size_t nbytes) noexcept nogil:
    """Turn an allocation of `nbytes + PADDING` into a block, and return its aligned data."""
    if allocation == NULL:
        return NULL
    cdef void* data = data_in(allocation)
    if nbytes >= HUGE_PAGE_BYTES:
        prefer_huge_pages(data, nbytes)
    header_of(data)[0] = Header(nbytes, <char*>data - <char*>allocation, PLAIN)
    forbid_access(<char*>data + nbytes, <char*>allocation + PADDING - <char*>data)
    return data


cdef void* block_new(size_t nbytes) noexcept nogil:
    """Return aligned memory, or NULL. `block_release` frees it, on any thread."""
    return NULL if nbytes > SIZE_MAX - PADDING else make_block(malloc(nbytes + PADDING), nbytes)


cdef void* block_of_strings(size_t count) noexcept nogil:
    """Return a block of empty strings, or NULL. Releasing it also frees the strings."""
    cdef void* data = block_new(count * sizeof(TF_TString))
    if data != NULL:
        memset(data, 0, count * sizeof(TF_TString))
        header_of(data).kind = STRINGS
    return data


# Touching fresh pages costs several times more than the copy into them. So a large block that was
# needed for one run, a staging block, is kept in `idle` for the next. The oldest is first.

cdef pthread_mutex_t staging_lock
cdef void* idle[STAGING_SLOTS]
cdef int idle_count = 0


cdef void lock_staging() noexcept nogil:
    pthread_mutex_lock(&staging_lock)


cdef void unlock_staging() noexcept nogil:
    pthread_mutex_unlock(&staging_lock)


pthread_mutex_init(&staging_lock, NULL)
pthread_atfork(lock_staging, unlock_staging, unlock_staging)


cdef void* take_idle(int slot) noexcept nogil:
    """Remove a block from `idle` and return it. The caller holds the lock."""
    global idle_count
    cdef void* data = idle[slot]
    idle_count -= 1
    memmove(&idle[slot], &idle[slot + 1], (idle_count - slot) * sizeof(void*))
    atomic_add(&staging_bytes, -<Py_ssize_t>header_of(data).capacity)
    return data


cdef void* block_staged(size_t nbytes) noexcept nogil:
    """Return a block for use during one run: the smallest idle one that fits, or a new one."""
    if nbytes < LARGE_BYTES or nbytes > STAGING_LIMIT_BYTES:
        return block_new(nbytes)
    cdef void* data = NULL
    cdef int slot, best = -1
    cdef size_t capacity, best_capacity = SIZE_MAX
    lock_staging()
    for slot in range(idle_count):
        capacity = header_of(idle[slot]).capacity
        if nbytes <= capacity <= best_capacity:
            best, best_capacity = slot, capacity
    # If none fits, one is freed, so that calls of growing sizes leave only one block behind.
    cdef void* outgrown = NULL
    if best >= 0:
        data = take_idle(best)
    elif idle_count:
        outgrown = take_idle(idle_count - 1)
    unlock_staging()
    if outgrown != NULL:
        header_of(outgrown).kind = PLAIN
        block_release(outgrown)
    if data == NULL:
        data = block_new(nbytes)
        if data != NULL:
            header_of(data).kind = STAGED
    return data


cdef void block_release(void* data) noexcept nogil:
    """Free a block, or keep it for reuse if it is a staging block."""
    global idle_count
    cdef Header* header = header_of(data)
    if header.kind == STRINGS:
        free_strings(<TF_TString*>data, header.capacity // sizeof(TF_TString))
    if header.kind != STAGED:
        free(allocation_of(data))
        return
    lock_staging()
    while (
        idle_count == STAGING_SLOTS
        or staging_bytes + header.capacity > STAGING_LIMIT_BYTES
    ):
        free(allocation_of(take_idle(0)))
    idle[idle_count] = data
    idle_count += 1
    atomic_add(&staging_bytes, header.capacity)
    unlock_staging()


# NumPy's allocator interface (NEP 49).

cdef void* numpy_malloc(void* context, size_t nbytes) noexcept nogil:
    return block_new(nbytes)


cdef void* numpy_calloc(void* context, size_t count, size_t itemsize) noexcept nogil:
    if itemsize and count > (SIZE_MAX - PADDING) // itemsize:
        return NULL
    return make_block(calloc(1, count * itemsize + PADDING), count * itemsize)


cdef void* numpy_realloc(void* context, void* data, size_t nbytes) noexcept nogil:
    if data == NULL or nbytes > SIZE_MAX - PADDING:
        return block_new(nbytes)
    cdef Header old = header_of(data)[0]
    cdef char* allocation = <char*>realloc(allocation_of(data), nbytes + PADDING)
    if allocation != NULL and data_in(allocation) != allocation + old.offset:
        memmove(data_in(allocation), allocation + old.offset, min(old.capacity, nbytes))
    return make_block(allocation, nbytes)


cdef void numpy_free(void* context, void* data, size_t nbytes) noexcept nogil:
    if data != NULL:
        block_release(data)


cdef PyDataMem_Handler handler
strcpy(handler.name, b"tfcy_aligned")
handler.version = 1
handler.allocator.malloc = numpy_malloc
handler.allocator.calloc = numpy_calloc
handler.allocator.realloc = numpy_realloc
handler.allocator.free = numpy_free

ALIGNED_HANDLER = PyCapsule_New(&handler, b"mem_handler", NULL)


def set_numpy_handler(capsule):
    """Make NumPy allocate with `capsule` in this thread or task. Return the previous handler."""
    return PyDataMem_SetHandler(capsule)


def trim_heap():
    """Give the system the pages that malloc keeps after large blocks have been freed."""
    with nogil:
        return_free_pages()
