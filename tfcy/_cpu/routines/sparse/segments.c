/* Routines that fold rows into segments. */
#include <math.h>

#include "items.h"

/* These are numbered as in rules/sparse/segments.py. */
typedef enum { SUM, PRODUCT, MAXIMUM, MINIMUM, MEAN, SQRT_N } Fold;

enum { ROWS_AHEAD = 8, ELEMENTS_BETWEEN_LOOKS = 1 << 20 };

/* The rows of a matrix, with the segment that each goes to. */
typedef struct {
    const Array *data, *ids, *chosen; /* `chosen` is NULL for all rows in turn */
    int64_t *counts;                  /* for each segment, the rows that it has so far */
    Fold fold;
} Segments;

/* Defines a function that folds some of the rows into `results`, and one that takes the means. */
#define CASE(dtype, type, wrapping)                                                              \
    static inline __attribute__((always_inline)) void fold_##type(                               \
        Segments s, type *results, int64_t from, int64_t to, int64_t width) {                    \
        const type *rows = s.data->data;                                                         \
        for (int64_t i = from; i < to; i++) {                                                    \
            const int64_t id = index_at(s.ids, i);                                               \
            if (id < 0) continue;                                                                \
            if (s.chosen && i + ROWS_AHEAD < to)                                                 \
                __builtin_prefetch(rows + index_at(s.chosen, i + ROWS_AHEAD) * width);           \
            const type *restrict x = rows + (s.chosen ? index_at(s.chosen, i) : i) * width;      \
            type *restrict y = results + id * width;                                             \
            if (s.counts && !s.counts[id]++) {                                                   \
                copy_item(y, 0, x, 0, width * sizeof *x);                                        \
            } else if (s.fold == PRODUCT) {                                                      \
                for (int64_t j = 0; j < width; j++) y[j] = (wrapping)y[j] * (wrapping)x[j];      \
            } else if (s.fold == MAXIMUM) {                                                      \
                for (int64_t j = 0; j < width; j++)                                              \
                    y[j] = x[j] > y[j] || isnan((double)x[j]) ? x[j] : y[j];                     \
            } else if (s.fold == MINIMUM) {                                                      \
                for (int64_t j = 0; j < width; j++)                                              \
                    y[j] = x[j] < y[j] || isnan((double)x[j]) ? x[j] : y[j];                     \
            } else {                                                                             \
                for (int64_t j = 0; j < width; j++) y[j] = (wrapping)y[j] + (wrapping)x[j];      \
            }                                                                                    \
        }                                                                                        \
    }                                                                                            \
    static void divide_##type(Segments s, type *y, int64_t count) {                              \
        const int64_t width = s.data->dims[1];                                                   \
        for (int64_t id = 0; id < count; id++, y += width) {                                     \
            if (s.counts[id] < 2) continue;                                                      \
            const type divisor = s.fold == MEAN ? (type)s.counts[id] : (type)sqrt(s.counts[id]); \
            for (int64_t j = 0; j < width; j++) y[j] /= divisor;                                 \
        }                                                                                        \
    }
FOR_NUMBERS(CASE)
#undef CASE

/* Checks the ids and the chosen rows, and returns the number of segments or -1. */
static int64_t checked_count(Invocation *call, Segments s, bool is_sorted) {
    int64_t count = call->outputs->dims[0], previous = 0;
    for (int64_t i = 0; i < s.ids->count; i++) {
        const int64_t id = index_at(s.ids, i);
        if (is_sorted && id < previous) {
            INVALID(id < 0 ? "segment ids must be >= 0" : "segment ids are not increasing");
            return -1;
        }
        if (id >= (count >= 0 ? count : s.ids->itemsize == 4 ? INT32_MAX : INT64_MAX)) {
            INVALID("segment_ids[%" PRId64 "] = %" PRId64 " is out of range", i, id);
            return -1;
        }
        if (s.chosen && !is_within(index_at(s.chosen, i), s.data->dims[0])) {
            INVALID("indices[%" PRId64 "] = %" PRId64 " is out of range [0, %" PRId64 ")", i,
                    index_at(s.chosen, i), s.data->dims[0]);
            return -1;
        }
        previous = id;
    }
    return count >= 0 ? count : (call->found[0] = s.ids->count ? previous + 1 : 0);
}

/* Takes a matrix, segment ids, the number that fills an empty segment, and perhaps the row that
 * each id stands for. Its parameters are the `Fold`, whether the ids must be sorted, and whether
 * each fold starts from that number. If they need not be sorted, a negative id drops its row. */
ROUTINE(reduce_segments) {
    Segments s = {&call->inputs[0], &call->inputs[1],
                  call->input_count > 3 ? &call->inputs[3] : NULL, NULL, call->parameters[0]};
    const int64_t count = checked_count(call, s, call->parameters[1]), width = s.data->dims[1];
    void *results = count < 0 ? NULL : output(call, 0, size_product(count, width));
    if (!results || !count || !width) return results != NULL;
    if (!call->parameters[2] && !(s.counts = zeroed_scratch(call, count, sizeof *s.counts)))
        return false;
    fill_items(results, count * width, call->inputs[2].data, s.data->itemsize);
    const int64_t block = ELEMENTS_BETWEEN_LOOKS / width + 1, total = s.ids->count;
    switch (s.data->dtype) {
#define CASE(dtype, type, wrapping)                                         \
    case dtype:                                                             \
        for (int64_t from = 0; from < total; from += block) {               \
            if (from && !may_go_on(call)) return false;                     \
            const int64_t to = total - from < block ? total : from + block; \
            if (width == 1) fold_##type(s, results, from, to, 1);           \
            if (width > 1) fold_##type(s, results, from, to, width);        \
        }                                                                   \
        if (s.fold >= MEAN) divide_##type(s, results, count);               \
        break;
        FOR_NUMBERS(CASE)
#undef CASE
    }
    return true;
}

/* Multiplies a sparse matrix by a dense one. The parameter says whether the first is transposed. */
ROUTINE(sparse_product) {
    const Array *values = &call->inputs[1], *right = &call->inputs[2];
    const Output *product = call->outputs;
    const int64_t *place = call->inputs[0].data, width = product->dims[1],
                  flip = call->parameters[0];
    if (!product->count) return true;
    memset(product->data, 0, product->count * product->itemsize);
    for (int64_t i = 0; right->count && i < values->count; i++, place += 2) {
        const int64_t row = place[flip], inner = place[1 - flip];
        if (!is_within(row, product->dims[0]) || !is_within(inner, right->dims[0]))
            return bad_place(call, &call->inputs[0], i, "is out of bounds");
        if (!may_work_on(call, width)) return false;
        switch (product->dtype) {
#define CASE(dtype, type, wrapping)                                                 \
    case dtype: {                                                                   \
        const wrapping *restrict x = (const wrapping *)right->data + inner * width; \
        wrapping *restrict y = (wrapping *)product->data + row * width;             \
        const wrapping factor = ((const wrapping *)values->data)[i];                \
        for (int64_t j = 0; j < width; j++) y[j] += factor * x[j];                  \
    } break;
            FOR_NUMBERS(CASE)
#undef CASE
        }
    }
    return true;
}
