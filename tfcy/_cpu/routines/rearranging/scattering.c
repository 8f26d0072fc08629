/* Routines that give a copy of an array with some parts changed. */
#include <inttypes.h>
#include <stdio.h>

#include "tfcy/_cpu/routines/routine.h"

/* rules/rearranging/scattering.py lists these in the same order. */
typedef enum { UPDATE, ADD, SUBTRACT, MINIMUM, MAXIMUM, MULTIPLY, DIVIDE } Combination;

#define EACH(expression) \
    for (int64_t i = 0; i < count; i++) a[i] = (expression)

/* Integers are computed as `Wrapping`, in which they cannot overflow. Only floats are divided. */
#define COMBINE(T, Wrapping)                                             \
    {                                                                    \
        T *restrict a = target;                                          \
        const T *restrict b = source;                                    \
        if (how == ADD) EACH((T)((Wrapping)a[i] + (Wrapping)b[i]));      \
        if (how == SUBTRACT) EACH((T)((Wrapping)a[i] - (Wrapping)b[i])); \
        if (how == MULTIPLY) EACH((T)((Wrapping)a[i] * (Wrapping)b[i])); \
        if (how == DIVIDE) EACH((T)(a[i] / b[i]));                       \
        if (how == MINIMUM) EACH(b[i] < a[i] ? b[i] : a[i]);             \
        if (how == MAXIMUM) EACH(a[i] < b[i] ? b[i] : a[i]);             \
        return;                                                          \
    }

static void combine(Combination how, DataType dtype, void *target, const void *source,
                    int64_t count) {
    switch (dtype) {
        case DT_COMPLEX64:
            combine(how, DT_FLOAT, target, source, 2 * count);
            return;
        case DT_BOOL:
            combine(MAXIMUM, DT_UINT8, target, source, count);
            return;
        case DT_FLOAT:
            COMBINE(float, float)
        case DT_DOUBLE:
            COMBINE(double, double)
        case DT_INT8:
            COMBINE(int8_t, uint32_t)
        case DT_INT16:
            COMBINE(int16_t, uint32_t)
        case DT_INT32:
            COMBINE(int32_t, uint32_t)
        case DT_INT64:
            COMBINE(int64_t, uint64_t)
        case DT_UINT8:
            COMBINE(uint8_t, uint32_t)
        case DT_UINT16:
            COMBINE(uint16_t, uint32_t)
        case DT_UINT32:
            COMBINE(uint32_t, uint32_t)
        case DT_UINT64:
            COMBINE(uint64_t, uint64_t)
        default:
            return;
    }
}

static char *copy_of_first(Invocation *call) {
    const Array *x = call->inputs;
    char *result = output(call, 0, x->count);
    if (result && x->count) memcpy(result, x->data, x->count * x->itemsize);
    return result;
}

static bool refuse_index(Invocation *call, int64_t row) {
    const Array *x = &call->inputs[0], *indices = &call->inputs[1];
    const int64_t depth = indices->dims[1];
    char index[24 * MAX_LOOPS] = "", shape[24 * MAX_LOOPS] = "";
    for (int64_t axis = 0; axis < depth; axis++) {
        const char *gap = axis ? ", " : "";
        snprintf(strchr(index, 0), 24, "%s%" PRId64, gap, index_at(indices, row * depth + axis));
        snprintf(strchr(shape, 0), 24, "%s%" PRId64, gap, x->dims[axis]);
    }
    return INVALID("indices[%" PRId64 "] = [%s] does not index into shape [%s]", row, index, shape);
}

/* Takes an array, a matrix of coordinates for all but its last axis, and a row for each of these.
 * The parameters are the `Combination`, and whether to skip the coordinates that are outside. */
ROUTINE(scatter) {
    const Array *x = &call->inputs[0], *indices = &call->inputs[1], *updates = &call->inputs[2];
    const int64_t depth = indices->dims[1], width = x->dims[depth];
    const Combination how = call->parameters[0];
    char *result = copy_of_first(call);
    if (!result) return false;
    if (!depth && !width) return true; /* There may be any number of such rows. */
    for (int64_t row = 0; row < indices->dims[0]; row++) {
        int64_t place = 0, axis = 0;
        for (; axis < depth; axis++) {
            int64_t index = index_at(indices, row * depth + axis);
            if (index < 0 || index >= x->dims[axis]) break;
            place = place * x->dims[axis] + index;
        }
        if (axis < depth && !call->parameters[1]) return refuse_index(call, row);
        if (axis < depth || !width) continue;
        char *target = result + place * width * x->itemsize;
        const char *source = (const char *)updates->data + row * width * x->itemsize;
        if (how == UPDATE) {
            memcpy(target, source, width * x->itemsize);
        } else {
            combine(how, x->dtype, target, source, width);
        }
    }
    return true;
}

/* Takes an array and the new elements of a slice of it, which has the same rank. The parameters are
 * the slice's start and step on each axis. The last axis is whole. */
ROUTINE(assign_slice) {
    const Array *x = &call->inputs[0], *slice = &call->inputs[1];
    const int64_t rank = x->rank - 1, bytes = x->dims[rank] * x->itemsize, *cuts = call->parameters;
    char *result = copy_of_first(call);
    if (!result) return false;
    int64_t at[MAX_LOOPS] = {0};
    for (int64_t done = 0; done < slice->count * x->itemsize; done += bytes) {
        int64_t place = 0;
        for (int64_t axis = 0; axis < rank; axis++)
            place = place * x->dims[axis] + cuts[2 * axis] + cuts[2 * axis + 1] * at[axis];
        memcpy(result + place * bytes, (const char *)slice->data + done, bytes);
        for (int64_t axis = rank - 1; axis >= 0 && ++at[axis] == slice->dims[axis]; axis--)
            at[axis] = 0;
    }
    return true;
}
