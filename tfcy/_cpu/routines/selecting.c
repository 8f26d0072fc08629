/* Routines for masks, distinct values and partitions. */
#include <inttypes.h>

#include "routine.h"

/* Gives the coordinates of each bool that is true. */
ROUTINE(where) {
    const Array *mask = &call->inputs[0];
    const uint8_t *flags = mask->data;
    int64_t count = 0, rank = mask->rank, place[MAX_LOOPS] = {0};
    for (int64_t i = 0; i < mask->count; i++) count += flags[i] != 0;
    int64_t *found = output(call, 0, count * rank);
    if (!found) return false;
    call->found[0] = count;
    for (int64_t i = 0; i < mask->count; i++) {
        if (flags[i]) {
            for (int64_t axis = 0; axis < rank; axis++) *found++ = place[axis];
        }
        for (int64_t axis = rank - 1; axis >= 0 && ++place[axis] == mask->dims[axis]; axis--)
            place[axis] = 0;
    }
    return true;
}

static uint64_t mixed(uint64_t hash, uint64_t word) {
    __uint128_t product = (__uint128_t)(hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Mixes an element into a hash. The two zeros hash alike, and each NaN in its own way. */
static uint64_t hash_element(uint64_t hash, const Array *x, int64_t i) {
    uint64_t word = 0;
    if (x->dtype == DT_STRING) {
        Text text = text_at(x, i);
        for (; text.size >= 8; text.data += 8, text.size -= 8)
            hash = mixed(hash, *(uint64_t *)memcpy(&word, text.data, 8));
        word = (uint64_t)text.size << 56;
        memcpy(&word, text.data, text.size);
    } else if (x->dtype == DT_FLOAT || x->dtype == DT_DOUBLE) {
        double number = x->itemsize == 4 ? ((float *)x->data)[i] : ((double *)x->data)[i];
        if (number != 0) memcpy(&word, &number, sizeof word);
        if (number != number) word = i;
    } else {
        memcpy(&word, (const char *)x->data + i * x->itemsize, x->itemsize);
    }
    return mixed(hash, word);
}

static bool are_equal(const Array *x, int64_t i, int64_t j) {
    if (x->dtype == DT_FLOAT) return ((float *)x->data)[i] == ((float *)x->data)[j];
    if (x->dtype == DT_DOUBLE) return ((double *)x->data)[i] == ((double *)x->data)[j];
    if (x->dtype != DT_STRING)
        return !memcmp((char *)x->data + i * x->itemsize, (char *)x->data + j * x->itemsize,
                       x->itemsize);
    Text a = text_at(x, i), b = text_at(x, j);
    return a.size == b.size && !memcmp(a.data, b.data, a.size);
}

static bool are_rows_equal(const Array *x, int64_t a, int64_t b) {
    const int64_t width = x->dims[1];
    int64_t i = 0;
    while (i < width && are_equal(x, a * width + i, b * width + i)) i++;
    return i == width;
}

/* Numbers the distinct rows of a matrix in the order in which they first appear. It gives where
 * that is, the number of each row, and how often each occurs. */
ROUTINE(unique) {
    const Array *x = &call->inputs[0];
    const int64_t rows = x->dims[0], width = x->dims[1];
    int64_t capacity = 16, distinct = 0;
    while (capacity < 2 * rows) capacity *= 2;
    int64_t *table = zeroed_scratch(call, capacity, sizeof *table); /* each number, plus 1 */
    int64_t *counts = zeroed_scratch(call, rows, sizeof *counts), *firsts = output(call, 0, rows);
    if (!table || !counts || !firsts) return false;
    for (int64_t row = 0; row < rows; row++) {
        uint64_t hash = (uintptr_t)table; /* so that no input can be made to collide */
        for (int64_t i = 0; i < width; i++) {
            hash = hash_element(hash, x, row * width + i);
            if (x->dtype == DT_STRING && !may_work_on(call, text_at(x, row * width + i).size))
                return false;
        }
        int64_t at = mixed(hash, 0) & (capacity - 1);
        while (table[at] && !are_rows_equal(x, firsts[table[at] - 1], row))
            at = (at + 1) & (capacity - 1);
        if (!table[at]) firsts[distinct++] = row, table[at] = distinct;
        set_index(&call->outputs[1], row, table[at] - 1);
        counts[table[at] - 1]++;
    }
    if (!output(call, 0, distinct) || !output(call, 2, distinct)) return false;
    for (int64_t i = 0; i < distinct; i++) set_index(&call->outputs[2], i, counts[i]);
    call->found[0] = distinct;
    return true;
}

/* Puts each row of a matrix into the result that an int32 names. */
ROUTINE(partition) {
    const Array *x = &call->inputs[0];
    const int32_t *parts = call->inputs[1].data;
    const int64_t rows = x->dims[0], bytes = x->dims[1] * x->itemsize, count = call->output_count;
    char **ends = scratch(call, count, sizeof *ends);
    if (!ends) return false;
    memset(call->found, 0, count * sizeof *call->found);
    for (int64_t row = 0; row < rows; row++) {
        if (parts[row] < 0 || parts[row] >= count)
            return INVALID("partitions[%" PRId64 "] = %d is not in [0, %" PRId64 ")", row,
                           parts[row], count);
        call->found[parts[row]]++;
    }
    for (int64_t i = 0; i < count; i++) {
        if (!(ends[i] = output(call, i, call->found[i] * x->dims[1]))) return false;
    }
    for (int64_t row = 0; row < rows; row++) {
        memcpy(ends[parts[row]], (const char *)x->data + row * bytes, bytes);
        ends[parts[row]] += bytes;
    }
    return true;
}

/* Takes some arrays of int32, and as many of rows, whose width is the parameter. It puts each row
 * where its index says. A later row wins, and one that no index names is zeros. */
ROUTINE(stitch) {
    const int64_t count = call->input_count / 2,
                  bytes = call->parameters[0] * call->outputs->itemsize;
    int64_t rows = 0;
    for (const Array *indices = call->inputs; indices < call->inputs + count; indices++) {
        for (int64_t i = 0; i < indices->count; i++) {
            int64_t index = index_at(indices, i);
            if (index < 0) return INVALID("indices[%" PRId64 "] is out of range", i);
            if (index >= rows) rows = index + 1;
        }
    }
    char *merged = output(call, 0, size_product(rows, call->parameters[0]));
    if (!merged) return false;
    memset(merged, 0, rows * bytes);
    for (const Array *indices = call->inputs; indices < call->inputs + count; indices++) {
        const char *row = indices[count].data;
        for (int64_t i = 0; i < indices->count; i++, row += bytes)
            memcpy(merged + index_at(indices, i) * bytes, row, bytes);
    }
    call->found[0] = rows;
    return true;
}
