/* Routines for permutations, ranks, and searches in sorted rows. */
#include <inttypes.h>

#include "tfcy/_cpu/routines/routine.h"

ROUTINE(invert_permutation) {
    const Array *order = call->inputs;
    void *inverse = output(call, 0, order->count);
    bool *is_taken = zeroed_scratch(call, order->count, sizeof *is_taken);
    if (!inverse || !is_taken) return false;
    for (int64_t i = 0; i < order->count; i++) {
        int64_t place = index_at(order, i);
        if (place < 0 || place >= order->count)
            return INVALID("%" PRId64 " is not between 0 and %" PRId64, place, order->count);
        if (is_taken[place]) return INVALID("%" PRId64 " is duplicated in the input.", place);
        is_taken[place] = true;
        set_index(call->outputs, place, i);
    }
    return true;
}

#define FOR_REAL_DTYPE(dtype, ACTION)                                              \
    switch (dtype) {                                                               \
        case DT_FLOAT:                                                             \
            ACTION(float) break;                                                   \
        case DT_DOUBLE:                                                            \
            ACTION(double) break;                                                  \
        case DT_INT8:                                                              \
            ACTION(int8_t) break;                                                  \
        case DT_INT16:                                                             \
            ACTION(int16_t) break;                                                 \
        case DT_INT32:                                                             \
            ACTION(int32_t) break;                                                 \
        case DT_INT64:                                                             \
            ACTION(int64_t) break;                                                 \
        case DT_UINT8:                                                             \
            ACTION(uint8_t) break;                                                 \
        case DT_UINT16:                                                            \
            ACTION(uint16_t) break;                                                \
        case DT_UINT32:                                                            \
            ACTION(uint32_t) break;                                                \
        case DT_UINT64:                                                            \
            ACTION(uint64_t) break;                                                \
        default:                                                                   \
            return fail(call, ERROR_DECLINED, "it does not work on real numbers"); \
    }

/* It halves as C++'s library does, so that rows which are not sorted give TensorFlow's answer. */
#define SEARCH(T)                                                                                \
    for (int64_t i = 0; i < values->count; i++) {                                                \
        const T *row = (const T *)sorted->data + i / values->dims[1] * length;                   \
        const T value = ((const T *)values->data)[i];                                            \
        int64_t first = 0;                                                                       \
        for (int64_t left = length; left > 0;) {                                                 \
            int64_t half = left / 2;                                                             \
            bool is_after = is_upper ? !(value < row[first + half]) : row[first + half] < value; \
            first += is_after ? half + 1 : 0;                                                    \
            left = is_after ? left - half - 1 : half;                                            \
        }                                                                                        \
        set_index(call->outputs, i, first);                                                      \
    }

/* Finds where each value belongs in its row of a matrix. The parameter says whether that is after
 * the elements that are equal to it. */
ROUTINE(search_sorted) {
    const Array *sorted = &call->inputs[0], *values = &call->inputs[1];
    const int64_t length = sorted->dims[1];
    const bool is_upper = call->parameters[0];
    if (!output(call, 0, values->count)) return false;
    FOR_REAL_DTYPE(sorted->dtype, SEARCH)
    return true;
}

/* Keeps the elements on one side of a pivot, until the pivot is the answer. The pivots are random,
 * so that no input is slow. TensorFlow leaves it to chance where a NaN goes. Here it goes last. */
#define SELECT(T)                                                                     \
    for (int64_t row = 0; row < rows; row++) {                                        \
        const T *from = (const T *)x->data + row * length;                            \
        for (int64_t left = length, n = call->parameters[0];;) {                      \
            random = random * UINT64_C(6364136223846793005) + 1;                      \
            const T pivot = from[(random >> 16) % left];                              \
            int64_t less = 0, more = 0, kept = 0;                                     \
            for (int64_t i = 0; i < left; i++)                                        \
                less += IS_BEFORE(from[i], pivot), more += IS_BEFORE(pivot, from[i]); \
            if (n >= less && n < left - more) {                                       \
                ((T *)result)[row] = pivot;                                           \
                break;                                                                \
            }                                                                         \
            for (int64_t i = 0; i < left; i++) {                                      \
                const T item = ((T *)room)[kept] = from[i];                           \
                kept += n < less ? IS_BEFORE(item, pivot) : IS_BEFORE(pivot, item);   \
            }                                                                         \
            if (n >= less) n -= left - more;                                          \
            from = room, left = kept;                                                 \
        }                                                                             \
    }
#define IS_BEFORE(a, b) (((a) < (b)) | (((b) != (b)) & ((a) == (a))))

/* Gives the element of each row that sorting would put at the place in the parameter. */
ROUTINE(nth_element) {
    const Array *x = call->inputs;
    const int64_t rows = x->dims[0], length = x->dims[1];
    void *result = output(call, 0, rows), *room = scratch(call, rows ? length : 0, x->itemsize);
    if (!result || !room) return false;
    uint64_t random = (uintptr_t)room;
    FOR_REAL_DTYPE(x->dtype, SELECT)
    return true;
}
