/* Routines for ragged values. */
#include <math.h>

#include "items.h"

static int64_t last_of(const Array *splits) { return index_at(splits, splits->count - 1); }

static int64_t longest_split(const Array *splits) {
    int64_t longest = 0;
    for (int64_t i = 1; i < splits->count; i++) {
        int64_t length = index_at(splits, i) - index_at(splits, i - 1);
        if (length > longest) longest = length;
    }
    return longest;
}

static int64_t longest_run(const Array *ids) {
    int64_t longest = 0;
    for (int64_t i = 0, length = 0; i < ids->count; i++) {
        length = i && index_at(ids, i) == index_at(ids, i - 1) ? length + 1 : 1;
        if (length > longest) longest = length;
    }
    return longest;
}

/* The rows of one ragged axis, and where each goes in a dense result. */
typedef struct {
    int64_t count;
    const int64_t *places; /* -1 for a row that is cut off, or NULL for the outermost rows */
    int64_t kept;          /* how many of the outermost rows are not cut off */
} Rows;

static int64_t place_of(Rows rows, int64_t row) {
    if (rows.places) return rows.places[row];
    return row < rows.kept ? row : -1;
}

/* Replaces `rows` by their items, of which each row keeps `width`. */
static bool descend(Invocation *call, Rows *rows, const Array *partition, bool is_splits,
                    int64_t width) {
    const int64_t count = is_splits ? last_of(partition) : partition->count;
    if (is_splits && partition->count - 1 > rows->count)
        return INVALID("the row splits are for %" PRId64 " rows, but there are %" PRId64,
                       partition->count - 1, rows->count);
    int64_t *places = scratch(call, count, sizeof *places);
    if (!places) return false;
    for (int64_t row = 0; is_splits && row + 1 < partition->count; row++) {
        const int64_t start = index_at(partition, row), place = place_of(*rows, row);
        for (int64_t i = 0, length = index_at(partition, row + 1) - start; i < length; i++)
            places[start + i] = place >= 0 && i < width ? place * width + i : -1;
    }
    for (int64_t i = 0, column = 0, previous = 0; !is_splits && i < count; i++) {
        const int64_t row = index_at(partition, i);
        if (row < previous || row >= rows->count)
            return INVALID("value_rowids[%" PRId64 "] = %" PRId64 " is not in [%" PRId64
                           ", %" PRId64 ")",
                           i, row, previous, rows->count);
        if (row != previous) column = 0, previous = row;
        const int64_t place = place_of(*rows, row);
        places[i] = place >= 0 && column < width ? place * width + column : -1;
        column++;
    }
    *rows = (Rows){count, places, 0};
    return true;
}

/* Takes a matrix of values, a row to pad with, and a partition for each ragged axis. Its parameters
 * are the number of rows, whether each partition is row splits and not row ids, and the size of the
 * first axis and of each ragged one. It finds the sizes that are negative there. */
ROUTINE(ragged_to_dense) {
    const Array *values = &call->inputs[0], *partitions = &call->inputs[2];
    const int64_t depth = call->input_count - 2, width = values->dims[1];
    const int64_t *is_splits = call->parameters + 1, *wanted = is_splits + depth;
    int64_t sizes[MAX_LOOPS], items = 1, found = 0;
    for (int64_t level = 0; level < depth; level++) {
        if (!is_splits[level]) continue;
        if (!check_splits(call, &partitions[level])) return false;
        const bool is_last = level + 1 == depth;
        const int64_t end = last_of(&partitions[level]),
                      below = is_last ? values->dims[0]
                                      : partitions[level + 1].count - is_splits[level + 1];
        if (is_last ? end > below : is_splits[level + 1] && end != below)
            return INVALID("the row splits end with %" PRId64 ", but there are %" PRId64 " items",
                           end, below);
    }
    for (int64_t axis = 0; axis <= depth; axis++) {
        if (wanted[axis] >= 0) {
            sizes[axis] = wanted[axis];
        } else if (axis) {
            sizes[axis] =
                (is_splits[axis - 1] ? longest_split : longest_run)(&partitions[axis - 1]);
        } else {
            sizes[axis] = call->parameters[0];
        }
        if (call->outputs->dims[axis] < 0) call->found[found++] = sizes[axis];
        items = size_product(items, sizes[axis]);
    }
    char *dense = output(call, 0, size_product(items, width));
    if (!dense || !items) return dense != NULL;
    Rows rows = {call->parameters[0], NULL, sizes[0]};
    for (int64_t level = 0; level < depth; level++) {
        if (!descend(call, &rows, &partitions[level], is_splits[level], sizes[level + 1]))
            return false;
    }
    if (rows.count > values->dims[0])
        return INVALID("the rows have %" PRId64 " items, but there are %" PRId64 " values",
                       rows.count, values->dims[0]);
    const int64_t bytes = width * values->itemsize;
    fill_items(dense, items, call->inputs[1].data, bytes);
    for (int64_t i = 0; i < rows.count; i++) {
        if (rows.places[i] >= 0) copy_item(dense, rows.places[i], values->data, i, bytes);
    }
    return true;
}

/* Takes nested row splits, and as parameters the shape of their values. It gives the coordinates of
 * each element, and the size of each ragged axis. */
ROUTINE(ragged_coordinates) {
    const Array *splits = call->inputs;
    const int64_t depth = call->input_count, *shape = call->parameters;
    const int64_t count = call->outputs->dims[0], rank = call->outputs->dims[1];
    int64_t *coordinates = call->outputs[0].data, *longest = call->outputs[1].data;
    for (int64_t level = 0; level < depth; level++) {
        if (!check_splits(call, &splits[level])) return false;
        int64_t below = level + 1 < depth ? splits[level + 1].count - 1 : shape[0];
        if (last_of(&splits[level]) != below)
            return INVALID("the row splits end with %" PRId64 ", but there are %" PRId64 " items",
                           last_of(&splits[level]), below);
        longest[level] = longest_split(&splits[level]);
    }
    int64_t *rows = zeroed_scratch(call, depth, sizeof *rows);
    int64_t *place = zeroed_scratch(call, rank, sizeof *place);
    if (!rows || !place) return false;
    for (int64_t item = 0, each = count ? count / shape[0] : 0; each && item < shape[0]; item++) {
        int64_t inner = item;
        for (int64_t level = depth - 1; level >= 0; inner = rows[level--]) {
            while (index_at(&splits[level], rows[level] + 1) <= inner) rows[level]++;
            place[level + 1] = inner - index_at(&splits[level], rows[level]);
        }
        place[0] = inner;
        for (int64_t i = 0; i < each; i++) {
            for (int64_t axis = 0; axis < rank; axis++) *coordinates++ = place[axis];
            for (int64_t axis = rank - 1; axis > depth && ++place[axis] == shape[axis - depth];)
                place[axis--] = 0;
        }
    }
    return true;
}

/* Gives the row of each value from the row splits. */
ROUTINE(ragged_row_ids) {
    const Array *splits = &call->inputs[0];
    int64_t *ids = call->outputs->data;
    if (!check_splits(call, splits)) return false;
    if (last_of(splits) != call->outputs->count)
        return INVALID("the row splits end with %" PRId64 ", but there are %" PRId64 " values",
                       last_of(splits), call->outputs->count);
    for (int64_t row = 0, i = 0; row + 1 < splits->count; row++) {
        for (int64_t end = index_at(splits, row + 1); i < end; i++) ids[i] = row;
    }
    return true;
}

/* Returns how many steps of `delta` lead from `start` towards `limit`, or -1 if too many do. */
static int64_t range_length(const Array *bounds, int64_t row) {
    if (bounds->dtype == DT_INT32 || bounds->dtype == DT_INT64) {
        const int64_t start = index_at(&bounds[0], row), limit = index_at(&bounds[1], row),
                      delta = index_at(&bounds[2], row);
        if (delta > 0 ? limit <= start : limit >= start) return 0;
        const uint64_t span = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
        const uint64_t length = (span - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
        return length > INT64_MAX ? -1 : (int64_t)length;
    }
    double steps;
    if (bounds->dtype == DT_FLOAT) {
        const float *start = bounds[0].data, *limit = bounds[1].data, *delta = bounds[2].data;
        if (delta[row] > 0 ? limit[row] < start[row] : delta[row] < 0 && limit[row] > start[row])
            return 0;
        steps = (limit[row] - start[row]) / delta[row];
    } else {
        const double *start = bounds[0].data, *limit = bounds[1].data, *delta = bounds[2].data;
        if (delta[row] > 0 ? limit[row] < start[row] : delta[row] < 0 && limit[row] > start[row])
            return 0;
        steps = (limit[row] - start[row]) / delta[row];
    }
    return fabs(steps) < 0x1p63 ? (int64_t)ceil(fabs(steps)) : -1;
}

/* Takes vectors of starts, limits and deltas. It gives row splits, and the values of the ranges. */
ROUTINE(ragged_range) {
    const Array *bounds = call->inputs;
    Output *splits = &call->outputs[0];
    const int64_t rows = bounds->count, most = splits->itemsize == 4 ? INT32_MAX : INT64_MAX;
    int64_t *lengths = scratch(call, rows, sizeof *lengths), total = 0;
    if (!lengths) return false;
    set_index(splits, 0, 0);
    for (int64_t row = 0; row < rows; row++) {
        switch (bounds->dtype) {
#define CASE(dtype, type, wrapping)                                                          \
    case dtype:                                                                              \
        if (((const type *)bounds[2].data)[row] == 0) return INVALID("Requires delta != 0"); \
        break;
            FOR_NUMBERS(CASE)
#undef CASE
        }
        lengths[row] = range_length(bounds, row);
        if (lengths[row] < 0 || lengths[row] > most - total)
            return INVALID("the ranges have more than %" PRId64 " values", most);
        set_index(splits, row + 1, total += lengths[row]);
    }
    void *values = output(call, 1, call->found[0] = total);
    if (!values) return false;
    for (int64_t row = 0, at = 0; row < rows; row++) {
        switch (bounds->dtype) {
#define CASE(dtype, type, wrapping)                                 \
    case dtype: {                                                   \
        wrapping value = ((const type *)bounds[0].data)[row];       \
        const wrapping delta = ((const type *)bounds[2].data)[row]; \
        for (int64_t i = 0; i < lengths[row]; i++, value += delta)  \
            ((type *)values)[at++] = (type)value;                   \
    } break;
            FOR_NUMBERS(CASE)
#undef CASE
        }
    }
    return true;
}

/* Checks row splits as a gather does, which lets them show only a part of the items `below`. */
static bool check_window(Invocation *call, const Array *splits, int64_t below) {
    if (!splits->count) return INVALID("Ragged splits may not be empty");
    if (index_at(splits, 0) < 0) return INVALID("Ragged splits must be non-negative");
    if (last_of(splits) > below) return INVALID("Ragged splits must not point past values");
    for (int64_t i = 1; i < splits->count; i++) {
        if (index_at(splits, i) < index_at(splits, i - 1))
            return INVALID("Ragged splits must be sorted");
    }
    return true;
}

/* Takes indices of rows, a matrix of values and their nested row splits. It gives the nested row
 * splits and the values of those rows, and finds how many items each level has. */
ROUTINE(ragged_gather) {
    const Array *indices = &call->inputs[0], *values = &call->inputs[1], *splits = &call->inputs[2];
    const int64_t depth = call->input_count - 2, count = indices->count;
    int64_t *starts = scratch(call, count, sizeof *starts), *ends = scratch(call, count, 8);
    if (!starts || !ends) return false;
    for (int64_t i = 0; i < count; i++) {
        starts[i] = index_at(indices, i);
        if (!is_within(starts[i], splits->count - 1))
            return INVALID("indices[%" PRId64 "] = %" PRId64 " is not in [0, %" PRId64 ")", i,
                           starts[i], splits->count - 1);
        ends[i] = starts[i] + 1;
    }
    int64_t rows = count;
    for (int64_t level = 0; level < depth; level++, splits++) {
        Output *own = &call->outputs[level];
        int64_t total = 0, at = 0, most = own->itemsize == 4 ? INT32_MAX : INT64_MAX / 2;
        if (!check_window(call, splits, level + 1 < depth ? splits[1].count - 1 : values->dims[0]))
            return false;
        if (!output(call, level, rows + 1)) return false;
        set_index(own, at++, 0);
        for (int64_t i = 0; i < count; i++) {
            const int64_t first = index_at(splits, starts[i]), last = index_at(splits, ends[i]);
            if (last - first > most - total) return INVALID("the row splits overflow");
            for (int64_t row = starts[i]; row < ends[i]; row++)
                set_index(own, at++, total + (index_at(splits, row + 1) - first));
            starts[i] = first, ends[i] = last, total += last - first;
        }
        call->found[level] = (rows = total) + (level + 1 < depth);
    }
    const int64_t bytes = values->dims[1] * values->itemsize;
    char *chosen = output(call, depth, size_product(rows, values->dims[1]));
    if (!chosen) return false;
    for (int64_t i = 0; bytes && i < count; i++) {
        const int64_t size = (ends[i] - starts[i]) * bytes;
        if (size) memcpy(chosen, (const char *)values->data + starts[i] * bytes, size);
        chosen += size;
    }
    return true;
}
