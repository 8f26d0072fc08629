# cython: cdivision=True, infer_types=True
"""Copies the rows of several prepared requests into one tensor, or lists where they are.

An input without rows, such as a scalar setting, must be equal in all of them. `padding` has, for
each input, NULL or the element that fills short rows.
"""

from libc.stdint cimport uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy

from tfcy._capi cimport TF_BOOL, TF_STRING, TF_DataType, TF_TString
from tfcy._core.tstrings cimport set_string, string_data, string_size
from tfcy._platform.stats cimport count_copy
from tfcy._values.feed cimport INLINE_RANK, copy_bools, open_uninitialized
from tfcy._values.ownership cimport MAX_RANK


cdef enum:
    HASHED_BYTES = 64


cdef inline int64_t elements(const int64_t* dims, int rank) noexcept nogil:
    cdef int64_t count = 1
    for axis in range(rank):
        count *= dims[axis]
    return count


cdef int64_t count_rows(const Feed* feeds, int feed_count) noexcept nogil:
    """Return the number of rows that the inputs share, or -1 if they differ or have none."""
    cdef int64_t rows = -1
    for i in range(feed_count):
        if feeds[i].has_rows:
            if rows >= 0 and rows != feeds[i].layout.dims[0]:
                return -1
            rows = feeds[i].layout.dims[0]
    return rows


cdef inline uint64_t mix(uint64_t key, uint64_t value) noexcept nogil:
    return (key ^ value) * 0x100000001B3ULL + 1


cdef uint64_t shape_key(const Feed* feeds, int feed_count, const void** padding) noexcept nogil:
    """Return a hash that is equal for requests that `can_join`."""
    cdef uint64_t key = 0
    cdef const Feed* feed
    cdef const char* data
    cdef size_t size
    for i in range(feed_count):
        feed = &feeds[i]
        key = mix(key, feed.layout.rank)
        if not feed.has_rows:
            data, size = <const char*>feed.data, feed.layout.nbytes
            if size and feed.layout.dtype == TF_STRING:
                data = string_data(<TF_TString*>feed.data)
                size = string_size(<TF_TString*>feed.data)
            for byte in range(min(size, <size_t>HASHED_BYTES)):
                key = mix(key, data[byte])
        elif padding == NULL or padding[i] == NULL:
            for axis in range(1, feed.layout.rank):
                key = mix(key, feed.layout.dims[axis])
    return key


cdef bint can_join(const Feed* a, const Feed* b, int count, const void** padding) noexcept nogil:
    """Tell whether the feeds of two requests can be concatenated."""
    cdef int axis, first_axis
    for i in range(count):
        if a[i].layout.rank != b[i].layout.rank:
            return False
        if a[i].has_rows and padding != NULL and padding[i] != NULL:
            continue
        first_axis = 1 if a[i].has_rows else 0
        for axis in range(first_axis, a[i].layout.rank):
            if a[i].layout.dims[axis] != b[i].layout.dims[axis]:
                return False
        if not a[i].has_rows and not have_equal_values(&a[i], &b[i]):
            return False
    return True


cdef bint have_equal_values(const Feed* a, const Feed* b) noexcept nogil:
    if a.data == b.data or a.layout.nbytes == 0:
        return True
    if a.layout.dtype != TF_STRING:
        return memcmp(a.data, b.data, a.layout.nbytes) == 0
    cdef const TF_TString* first = <TF_TString*>a.data
    cdef const TF_TString* second = <TF_TString*>b.data
    cdef size_t size
    for i in range(a.layout.nbytes // sizeof(TF_TString)):
        size = string_size(&first[i])
        if size != string_size(&second[i]) or memcmp(
            string_data(&first[i]), string_data(&second[i]), size
        ):
            return False
    return True


cdef struct Writer:  # appends elements to a tensor
    char* end
    TF_DataType dtype
    size_t itemsize
    const void* padding
    bint had_memory  # False once a string could not be allocated


cdef void append(Writer* writer, const void* source, int64_t count) noexcept nogil:
    cdef const TF_TString* strings = <const TF_TString*>source
    if writer.dtype == TF_STRING:
        for i in range(count):
            writer.had_memory &= set_string(
                <TF_TString*>writer.end + i, string_data(&strings[i]), string_size(&strings[i])
            )
    elif writer.dtype == TF_BOOL:
        copy_bools(<uint8_t*>writer.end, <const uint8_t*>source, count)
    elif count:
        memcpy(writer.end, source, count * writer.itemsize)
    writer.end += count * writer.itemsize


cdef void append_padded(
    Writer* writer, const char* source, const int64_t* dims, const int64_t* full, int rank
) noexcept nogil:
    """Append an array of shape `dims` as one of shape `full`."""
    cdef size_t stride = elements(dims + 1, rank - 1) * writer.itemsize
    if rank == 1:
        append(writer, source, dims[0])
    else:
        for i in range(dims[0]):
            append_padded(writer, source + i * stride, dims + 1, full + 1, rank - 1)
    for _ in range((full[0] - dims[0]) * elements(full + 1, rank - 1)):
        append(writer, writer.padding, 1)


cdef bint gather(
    Feed* target, int position, Slice** slices, int count, int64_t rows, const void* padding
) noexcept nogil:
    """Give `target` new memory with `rows` rows of the input at `position`.

    If `slices` have fewer rows, the rest repeat the first row, which the model is known to accept.
    Return False if memory ran out.
    """
    cdef const Feed* feed = &slices[0].feeds[position]
    cdef int i, axis, rank = feed.layout.rank
    cdef int64_t dims[MAX_RANK]
    memcpy(dims, feed.layout.dims, rank * sizeof(int64_t))
    if feed.has_rows:
        dims[0] = rows
    if feed.has_rows and padding != NULL:
        for i in range(count):
            for axis in range(1, rank):
                dims[axis] = max(dims[axis], slices[i].feeds[position].layout.dims[axis])
    if not open_uninitialized(target, feed, dims):
        return False
    count_copy(target.layout.nbytes)
    cdef Writer writer = Writer(<char*>target.data, feed.layout.dtype, feed.itemsize, padding, True)
    if not feed.has_rows:
        append(&writer, feed.data, elements(dims, rank))
        return writer.had_memory

    cdef int64_t row, taken, own_size, row_size = elements(&dims[1], rank - 1)
    cdef const char* source
    for i in range(count):
        feed = &slices[i].feeds[position]
        taken = min(slices[i].count, rows)
        own_size = elements(feed.layout.dims + 1, rank - 1)
        source = <const char*>feed.data + slices[i].first * own_size * feed.itemsize
        if own_size == row_size:
            append(&writer, source, taken * row_size)
        else:
            for row in range(taken):
                append_padded(
                    &writer, source + row * own_size * feed.itemsize,
                    feed.layout.dims + 1, &dims[1], rank - 1,
                )
        rows -= taken
    for _ in range(rows):
        append(&writer, target.data, row_size)
    return writer.had_memory


cdef Feed* locate_rows(
    int feed_count, Slice** slices, int count, int64_t rows, const char**** addresses
) noexcept nogil:
    """Describe the feeds that `gather` would make, and list their rows' addresses without a copy.

    `addresses` gets a table for each input with rows. The tables are in the same allocation as the
    feeds, so the caller frees only those. Return NULL if the rows need padding, or if memory ran
    out.
    """
    cdef size_t bytes_per_feed = sizeof(Feed) + (1 + rows) * sizeof(void*)
    cdef Feed* feeds = <Feed*>malloc(feed_count * bytes_per_feed)
    if feeds == NULL:
        return NULL
    addresses[0] = <const char***>(feeds + feed_count)
    cdef const char** table = <const char**>(addresses[0] + feed_count)
    cdef int i
    for i in range(feed_count):
        feeds[i] = slices[0].feeds[i]
        addresses[0][i] = NULL
        if feeds[i].has_rows:
            addresses[0][i] = table + i * rows
            if not list_rows(&feeds[i], i, slices, count, rows, addresses[0][i]):
                free(feeds)
                return NULL
    return feeds


cdef bint list_rows(
    Feed* joined, int position, Slice** slices, int count, int64_t rows, const char** table
) noexcept nogil:
    """Fill `table` with the address of each row of one input. False: that cannot be done."""
    cdef int i, axis, rank = joined.layout.rank
    if rank > INLINE_RANK:
        return False
    joined.inline_dims[0] = rows
    joined.layout.dims = joined.inline_dims
    cdef size_t row_bytes = elements(&joined.inline_dims[1], rank - 1) * joined.itemsize
    cdef int64_t row, listed = 0
    cdef const Feed* feed
    for i in range(count):
        feed = &slices[i].feeds[position]
        for axis in range(1, rank):
            if feed.layout.dims[axis] != joined.inline_dims[axis]:
                return False
        for row in range(slices[i].first, slices[i].first + min(slices[i].count, rows - listed)):
            table[listed] = <const char*>feed.data + row * row_bytes
            listed += 1
    for row in range(listed, rows):
        table[row] = table[0]
    return True
