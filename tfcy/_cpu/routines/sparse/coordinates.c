/* Routines that rearrange the items of sparse values. Their coordinates are matrices of int64. */
#include "items.h"

static inline void copy_place(int64_t *target, int64_t to, const int64_t *source, int64_t from,
                              int64_t rank) {
    for (int64_t axis = 0; axis < rank; axis++)
        target[to * rank + axis] = source[from * rank + axis];
}

/* Returns the number of elements in a shape, or -1. It leaves out the axis `skipped`. */
static int64_t elements_in(const Array *shape, int64_t skipped) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < shape->count; axis++) {
        if (axis != skipped) count = size_product(count, index_at(shape, axis));
    }
    return count;
}

/* Takes coordinates, their shape, and a new shape that may hold one -1. It gives both anew. */
ROUTINE(sparse_reshape) {
    const Array *indices = &call->inputs[0], *before = &call->inputs[1], *wanted = &call->inputs[2];
    const int64_t rank = before->count, new_rank = wanted->count, *shape = before->data;
    int64_t *new_places = call->outputs[0].data, *new_shape = call->outputs[1].data, open = -1;
    for (int64_t axis = 0; axis < new_rank; axis++) {
        if ((new_shape[axis] = index_at(wanted, axis)) == -1) open = axis;
    }
    const int64_t total = elements_in(before, -1), given = elements_in(wanted, open);
    if (total < 0 || given < 0)
        return INVALID("a shape overflows, or has a negative size other than one -1");
    if (open >= 0 && !given)
        return INVALID("reshape cannot infer the missing size unless all others are non-zero");
    if (open >= 0 ? total % given : total != given)
        return INVALID("Input to reshape is a tensor with %" PRId64
                       " dense values, but the requested shape has %s%" PRId64,
                       total, open >= 0 ? "a multiple of " : "", given);
    if (open >= 0) new_shape[open] = total / given;
    const int64_t count = indices->dims[0], *place = indices->data;
    if (rank == new_rank && !compare_places(shape, new_shape, rank)) {
        copy_item(new_places, 0, place, 0, indices->count * sizeof *place);
        return true;
    }
    if (count && !total) return INVALID("there are %" PRId64 " items in an empty shape", count);
    int64_t *strides = scratch(call, new_rank, sizeof *strides);
    if (!strides) return false;
    for (int64_t axis = new_rank - 1, stride = 1; count && axis >= 0; stride *= new_shape[axis--])
        strides[axis] = stride;
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0;
        for (int64_t axis = 0; axis < rank; axis++)
            offset = (uint64_t)offset * shape[axis] + *place++;
        for (int64_t axis = 0; axis < new_rank; axis++) {
            *new_places++ = strides[axis] == 1 ? offset : offset / strides[axis];
            offset = strides[axis] == 1 ? 0 : offset % strides[axis];
        }
    }
    return true;
}

/* Takes coordinates, values and a default, and puts the items in the order of their rows, with the
 * default in each row that has none. It also gives which rows those are, and where each item went.
 */
ROUTINE(fill_empty_rows) {
    const Array *indices = &call->inputs[0], *values = &call->inputs[1];
    const int64_t count = values->count, rank = indices->dims[1], *places = indices->data;
    const int64_t rows = call->outputs[2].count;
    uint8_t *is_empty = call->outputs[2].data;
    int64_t *moved = call->outputs[3].data, *next = zeroed_scratch(call, rows, sizeof *next);
    if (!next) return false;
    for (int64_t i = 0; i < count; i++) {
        if (!is_within(places[i * rank], rows))
            return bad_place(call, indices, i, "is in a row that does not exist");
        next[places[i * rank]]++;
    }
    int64_t total = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t length = (is_empty[row] = !next[row]) ? 1 : next[row];
        next[row] = total;
        total += length;
    }
    int64_t *new_places = output(call, 0, size_product(total, rank));
    void *new_values = new_places ? output(call, 1, call->found[0] = total) : NULL;
    if (!new_values) return false;
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = moved[i] = next[places[i * rank]]++;
        copy_place(new_places, at, places, i, rank);
        copy_item(new_values, at, values->data, i, values->itemsize);
    }
    for (int64_t row = 0; row < rows; row++) {
        if (!is_empty[row]) continue;
        for (int64_t axis = 0; axis < rank; axis++)
            new_places[next[row] * rank + axis] = axis ? 0 : row;
        copy_item(new_values, next[row], call->inputs[2].data, 0, values->itemsize);
    }
    return true;
}

/* Sorts the numbers of some places, and keeps equal ones in order. `spare` is as long as `order`.
 */
static void sort_places(const Array *indices, int64_t *order, int64_t *spare, int64_t count) {
    const int64_t rank = indices->dims[1], *places = indices->data, half = count / 2;
    if (!half) return;
    sort_places(indices, order, spare, half);
    sort_places(indices, order + half, spare, count - half);
    if (compare_places(places + order[half - 1] * rank, places + order[half] * rank, rank) <= 0)
        return;
    memcpy(spare, order, half * sizeof *order);
    for (int64_t left = 0, right = half, at = 0; left < half;) {
        const bool takes_right =
            right < count &&
            compare_places(places + order[right] * rank, places + spare[left] * rank, rank) < 0;
        order[at++] = takes_right ? order[right++] : spare[left++];
    }
}

/* Returns the number of each place, in row-major order, or NULL. */
static int64_t *order_of(Invocation *call, const Array *indices) {
    const int64_t count = indices->dims[0];
    int64_t *order = scratch(call, count + count / 2, sizeof *order);
    if (!order) return NULL;
    for (int64_t i = 0; i < count; i++) order[i] = i;
    sort_places(indices, order, order + count, count);
    return order;
}

/* Puts coordinates and their values in row-major order. */
ROUTINE(sparse_reorder) {
    const Array *indices = &call->inputs[0], *values = &call->inputs[1];
    const int64_t *order = order_of(call, indices);
    for (int64_t i = 0; order && i < values->count; i++) {
        copy_place(call->outputs[0].data, i, indices->data, order[i], indices->dims[1]);
        copy_item(call->outputs[1].data, i, values->data, order[i], values->itemsize);
    }
    return order != NULL;
}

/* Gives the distinct rows of coordinates in row-major order, and which of those each row is. If the
 * parameter is not negative, it drops each row whose last coordinate reaches that, and gives -1. */
ROUTINE(distinct_places) {
    const Array *indices = &call->inputs[0];
    const int64_t rank = indices->dims[1], *places = indices->data, limit = call->parameters[0];
    const int64_t *order = order_of(call, indices);
    int64_t *distinct = order ? output(call, 0, indices->count) : NULL, count = 0;
    int64_t *numbers = call->outputs[1].data;
    if (!distinct) return false;
    for (int64_t i = 0; i < indices->dims[0]; i++) {
        const int64_t *place = places + order[i] * rank;
        const bool is_kept = limit < 0 || place[rank - 1] < limit;
        if (is_kept && (!count || compare_places(place, distinct + (count - 1) * rank, rank)))
            copy_place(distinct, count++, place, 0, rank);
        numbers[order[i]] = is_kept ? count - 1 : -1;
    }
    return output(call, 0, (call->found[0] = count) * rank) != NULL;
}

/* Takes coordinates and values, and keeps those in a box. The parameters are its start and size. */
ROUTINE(sparse_slice) {
    const Array *indices = &call->inputs[0], *values = &call->inputs[1];
    const int64_t rank = indices->dims[1], *start = call->parameters, *size = start + rank;
    const int64_t *place = indices->data;
    int64_t *new_places = output(call, 0, indices->count), count = 0;
    void *new_values = new_places ? output(call, 1, values->count) : NULL;
    if (!new_values) return false;
    for (int64_t i = 0; i < values->count; i++, place += rank) {
        int64_t axis = 0;
        for (; axis < rank && place[axis] >= start[axis]; axis++) {
            if ((new_places[count * rank + axis] = place[axis] - start[axis]) >= size[axis]) break;
        }
        if (axis == rank) copy_item(new_values, count++, values->data, i, values->itemsize);
    }
    return output(call, 0, count * rank) && output(call, 1, call->found[0] = count);
}

/* Takes the coordinates and the values of two sparse tensors, each in row-major order. It gives the
 * places that either has, the value of each tensor there or 0, and whether both have the place. */
ROUTINE(sparse_union) {
    const Array *left = &call->inputs[1], *right = &call->inputs[3];
    const int64_t *a = call->inputs[0].data, *b = call->inputs[2].data, zero = 0;
    const int64_t rank = call->inputs[0].dims[1], most = left->count + right->count;
    int64_t count = 0;
    for (int64_t i = 0; i < 4; i++) {
        if (!output(call, i, i ? most : most * rank)) return false;
    }
    for (int64_t i = 0, j = 0; i < left->count || j < right->count; count++) {
        const int order = i == left->count    ? 1
                          : j == right->count ? -1
                                              : compare_places(a + i * rank, b + j * rank, rank);
        copy_place(call->outputs[0].data, count, order > 0 ? b : a, order > 0 ? j : i, rank);
        copy_item(call->outputs[1].data, count, order > 0 ? &zero : left->data, order > 0 ? 0 : i++,
                  left->itemsize);
        copy_item(call->outputs[2].data, count, order < 0 ? &zero : right->data,
                  order < 0 ? 0 : j++, right->itemsize);
        ((uint8_t *)call->outputs[3].data)[count] = !order;
    }
    for (int64_t i = 0; i < 4; i++) {
        if (!output(call, i, i ? count : count * rank)) return false;
    }
    call->found[0] = count;
    return true;
}
