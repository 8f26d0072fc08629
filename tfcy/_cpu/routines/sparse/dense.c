/* Routines that make dense tensors of sparse ones. */
#include "items.h"

/* Stores the values of `sparse_to_dense`, and returns how many come before the first bad place. */
static inline __attribute__((always_inline)) int64_t store_values(const Invocation *call,
                                                                  int64_t rank, int64_t bytes) {
    const int64_t *restrict shape = call->outputs->dims, *place = call->inputs[0].data;
    const int64_t count = call->inputs[0].dims[0], step = call->inputs[1].rank;
    const void *values = call->inputs[1].data;
    void *restrict dense = call->outputs->data;
    const bool is_ordered = call->parameters[0];
    for (int64_t i = 0, previous = -1; i < count; i++, place += rank) {
        int64_t offset = 0;
        for (int64_t axis = 0; axis < rank; axis++) {
            if ((uint64_t)place[axis] >= (uint64_t)shape[axis]) return i;
            offset = offset * shape[axis] + place[axis];
        }
        if (is_ordered && offset <= previous) return i;
        copy_item(dense, previous = offset, values, i * step, bytes);
    }
    return count;
}

/* Takes coordinates, their values and a default. The parameter says if they must be in order. */
ROUTINE(sparse_to_dense) {
    const Array *indices = &call->inputs[0];
    const Output *dense = call->outputs;
    const int64_t rank = dense->rank, bytes = dense->itemsize, *places = indices->data;
    fill_items(dense->data, dense->count, call->inputs[2].data, bytes);
    const int64_t stored = !dense->count             ? 0
                           : rank == 2 && bytes == 4 ? store_values(call, 2, 4)
                           : rank == 2 && bytes == 8 ? store_values(call, 2, 8)
                                                     : store_values(call, rank, bytes);
    if (stored == indices->dims[0]) return true;
    if (!check_places(call, indices, dense->dims)) return false;
    return bad_place(call, indices, stored,
                     compare_places(places + stored * rank, places + (stored - 1) * rank, rank)
                         ? "is out of order. `tf.sparse.reorder` sorts a sparse tensor"
                         : "is repeated");
}

/* Takes coordinates and their shape, and as parameters a shape that broadcasts to that. It gives
 * where each place is in a dense tensor of that second shape. */
ROUTINE(sparse_offsets) {
    const Array *indices = &call->inputs[0];
    const int64_t rank = indices->dims[1], *shape = call->parameters, *place = indices->data;
    int64_t *offsets = call->outputs->data;
    if (!check_places(call, indices, call->inputs[1].data)) return false;
    for (int64_t i = 0; i < indices->dims[0]; i++, place += rank) {
        uint64_t offset = 0;
        for (int64_t axis = 0; axis < rank; axis++) {
            if (shape[axis] == 1) continue;
            if (place[axis] >= shape[axis]) return bad_place(call, indices, i, "is out of bounds");
            offset = offset * shape[axis] + place[axis];
        }
        offsets[i] = offset;
    }
    return true;
}

/* Takes bins, their weights or none, and perhaps the row of each, which must be valid. Its
 * parameters say whether it only marks bins with 1, and whether it passes over negative ones. */
ROUTINE(count_bins) {
    const Array *bins = &call->inputs[0], *weights = &call->inputs[1];
    const int64_t *rows = call->input_count > 2 ? call->inputs[2].data : NULL;
    const Output *counts = call->outputs;
    const int64_t size = counts->dims[counts->rank - 1];
    const bool only_marks = call->parameters[0], is_weighted = weights->count && !only_marks;
    if (is_weighted && weights->count != bins->count)
        return INVALID("there are %" PRId64 " weights for %" PRId64 " values", weights->count,
                       bins->count);
    if (counts->count) memset(counts->data, 0, counts->count * counts->itemsize);
    for (int64_t i = 0; i < bins->count; i++) {
        const int64_t bin = index_at(bins, i);
        if (bin < 0 && !call->parameters[1])
            return INVALID("Input must be non-negative, but has %" PRId64, bin);
        if (!is_within(bin, size)) continue;
        const int64_t at = (rows ? rows[i] * size : 0) + bin;
        switch (counts->dtype) {
#define CASE(dtype, type, wrapping)                                               \
    case dtype: {                                                                 \
        wrapping *count = (wrapping *)counts->data + at;                          \
        wrapping weight = is_weighted ? ((const wrapping *)weights->data)[i] : 1; \
        *count = only_marks ? 1 : *count + weight;                                \
    } break;
            FOR_NUMBERS(CASE)
#undef CASE
        }
    }
    return true;
}

/* Adds values to a dense tensor, at offsets that are valid. */
ROUTINE(add_at_offsets) {
    const Array *dense = &call->inputs[0], *values = &call->inputs[2];
    const int64_t *offsets = call->inputs[1].data;
    void *sums = call->outputs->data;
    copy_item(sums, 0, dense->data, 0, dense->count * dense->itemsize);
    switch (dense->dtype) {
#define CASE(dtype, type, wrapping)                                                \
    case dtype:                                                                    \
        for (int64_t i = 0; i < values->count; i++)                                \
            ((wrapping *)sums)[offsets[i]] += ((const wrapping *)values->data)[i]; \
        break;
        FOR_NUMBERS(CASE)
#undef CASE
    }
    return true;
}
