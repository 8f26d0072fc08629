#include "items.h"

#include <stdio.h>

bool check_splits(Invocation *call, const Array *splits) {
    if (!splits->count) return INVALID("the row splits are empty");
    if (index_at(splits, 0))
        return INVALID("the row splits must start with 0, not %" PRId64, index_at(splits, 0));
    for (int64_t i = 1; i < splits->count; i++) {
        if (index_at(splits, i) < index_at(splits, i - 1))
            return INVALID("the row splits decrease from %" PRId64 " to %" PRId64,
                           index_at(splits, i - 1), index_at(splits, i));
    }
    return true;
}

enum { LISTED_BYTES = 128 };

/* Writes the first numbers of a list, with commas between them. */
static const char *listed(char text[LISTED_BYTES], const int64_t *numbers, int64_t count) {
    text[0] = 0;
    for (int64_t i = 0, used = 0; i < count && used < LISTED_BYTES; i++)
        used += snprintf(text + used, LISTED_BYTES - used, "%s%" PRId64, i ? "," : "", numbers[i]);
    return text;
}

bool bad_place(Invocation *call, const Array *indices, int64_t row, const char *fault) {
    const int64_t rank = indices->dims[1], *place = (const int64_t *)indices->data + row * rank;
    char text[LISTED_BYTES];
    return INVALID("indices[%" PRId64 "] = [%s] %s", row, listed(text, place, rank), fault);
}

bool check_places(Invocation *call, const Array *indices, const int64_t *shape) {
    const int64_t rank = indices->dims[1], *place = indices->data;
    for (int64_t row = 0; row < indices->dims[0]; row++) {
        for (int64_t axis = 0; axis < rank; axis++) {
            if (is_within(*place++, shape[axis])) continue;
            char text[LISTED_BYTES], fault[2 * LISTED_BYTES];
            snprintf(fault, sizeof fault, "is out of bounds: need 0 <= index < [%s]",
                     listed(text, shape, rank));
            return bad_place(call, indices, row, fault);
        }
    }
    return true;
}
