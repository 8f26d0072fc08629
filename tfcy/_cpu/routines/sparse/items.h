/* What the routines on sparse and ragged values share. */
#pragma once

#include <inttypes.h>

#include "tfcy/_cpu/routines/routine.h"

/* Applies `CASE(dtype, type, wrapping)` to each dtype that these routines compute in. Sums and
 * products are made in the type `wrapping`, so that integers wrap around. */
#define FOR_NUMBERS(CASE)             \
    CASE(DT_FLOAT, float, float)      \
    CASE(DT_DOUBLE, double, double)   \
    CASE(DT_INT32, int32_t, uint32_t) \
    CASE(DT_INT64, int64_t, uint64_t)

static inline bool is_within(int64_t index, int64_t size) { return index >= 0 && index < size; }

/* Copies an item, which is most often one number. */
static inline void copy_item(void *target, int64_t to, const void *source, int64_t from,
                             int64_t bytes) {
    if (bytes == 4) {
        memcpy((char *)target + to * 4, (const char *)source + from * 4, 4);
    } else if (bytes == 8) {
        memcpy((char *)target + to * 8, (const char *)source + from * 8, 8);
    } else if (bytes) {
        memcpy((char *)target + to * bytes, (const char *)source + from * bytes, bytes);
    }
}

/* Makes `count` copies of an item. */
static inline void fill_items(void *target, int64_t count, const void *item, int64_t bytes) {
    if (!count || !bytes) return;
    memcpy(target, item, bytes);
    for (int64_t done = 1, more; done < count; done += more) {
        more = count - done < done ? count - done : done;
        memcpy((char *)target + done * bytes, target, more * bytes);
    }
}

/* Compares two rows of coordinates, as `memcmp` does bytes. */
static inline int compare_places(const int64_t *a, const int64_t *b, int64_t rank) {
    for (int64_t axis = 0; axis < rank; axis++) {
        if (a[axis] != b[axis]) return a[axis] < b[axis] ? -1 : 1;
    }
    return 0;
}

/* Checks that row splits are not empty, start at 0 and never decrease. */
bool check_splits(Invocation *call, const Array *splits);

/* Checks that each row of a matrix of int64 is a place in a shape. */
bool check_places(Invocation *call, const Array *indices, const int64_t *shape);

/* Records that a row of a matrix of int64 has a fault, such as "is repeated", and returns false. */
bool bad_place(Invocation *call, const Array *indices, int64_t row, const char *fault);
