/* Routines: the ops whose work is too irregular for a kernel, such as parsing or splitting strings.
 *
 * A routine takes whole contiguous arrays, runs on one thread, and may find out the sizes of its
 * results. It is built once, for the baseline. Both the runner and the interpreter call it, so it
 * must take empty arrays, check all that depends on values, and word its errors. The rule that adds
 * it has checked the dtypes, the ranks and the shapes: see primitives/routine.py. */
#pragma once

#include "tfcy/_cpu/growing.h"
#include "tfcy/_cpu/kernels/step.h"
#include "tfcy/_cpu/monitor.h"
#include "text.h"

/* These are numbered as in TensorFlow's DataType. */
typedef enum {
    DT_FLOAT = 1,
    DT_DOUBLE = 2,
    DT_INT32 = 3,
    DT_UINT8 = 4,
    DT_INT16 = 5,
    DT_INT8 = 6,
    DT_STRING = 7,
    DT_COMPLEX64 = 8,
    DT_INT64 = 9,
    DT_BOOL = 10,
    DT_UINT16 = 17,
    DT_UINT32 = 22,
    DT_UINT64 = 23,
} DataType;

/* All but ERROR_DECLINED are numbered as TensorFlow's errors are. That one is for a valid call
 * which the routine does not take, and which TensorFlow then answers. */
typedef enum {
    ERROR_DECLINED = -1,
    ERROR_CANCELLED = 1,
    ERROR_INVALID_ARGUMENT = 3,
    ERROR_NOT_FOUND = 5,
    ERROR_RESOURCE_EXHAUSTED = 8,
    ERROR_FAILED_PRECONDITION = 9,
    ERROR_OUT_OF_RANGE = 11,
    ERROR_UNIMPLEMENTED = 12,
    ERROR_INTERNAL = 13,
    ERROR_DATA_LOSS = 15,
} ErrorCode;

/* How a program describes an operand. For a result, a size that the routine finds is -1, and so is
 * the count. */
typedef struct {
    int64_t dtype, itemsize, count, rank, dims[MAX_LOOPS];
} ArraySpec;

/* Contiguous elements, aligned for their type. Those of the dtype string are each a `String`. */
typedef struct {
    const void *data;
    int64_t dtype, itemsize, count, rank;
    const int64_t *dims;
} Array;

typedef struct {
    void *data;
    int64_t dtype, itemsize, count, rank;
    const int64_t *dims;
    Slot *slot; /* NULL if its size was known beforehand */
} Output;

/* One call of a routine. */
typedef struct {
    const Array *inputs;
    Output *outputs;
    const int64_t *parameters;
    int64_t *found; /* The routine stores here each size that it is to find. */
    int64_t input_count, output_count, parameter_count;
    Heap *strings; /* which lasts as long as the run */
    Heap scratch;
    const Monitor *monitor;
    int64_t work; /* since the last look at the monitor */
    ErrorCode error;
    char message[400];
} Invocation;

typedef bool Routine(Invocation *call);

typedef struct NamedRoutine {
    const char *name;
    Routine *run;
    struct NamedRoutine *next;
} NamedRoutine;

void tfcy_add_routine(NamedRoutine *routine);
const NamedRoutine *tfcy_routines(void);

/* Begins the definition of a routine, whose body has the `Invocation` as `call`. */
#define ROUTINE(name)                                           \
    static bool name(Invocation *call);                         \
    __attribute__((constructor)) static void add_##name(void) { \
        static NamedRoutine entry = {#name, name, NULL};        \
        tfcy_add_routine(&entry);                               \
    }                                                           \
    static bool name(Invocation *call)

/* Records an error, and returns false. The functions below do so too when they return NULL. */
bool fail(Invocation *call, ErrorCode error, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));
#define INVALID(...) fail(call, ERROR_INVALID_ARGUMENT, __VA_ARGS__)
/* The arguments for a "%.*s" that shows the start of a `Text`. */
#define SHOWN(text) (int)((text).size < 100 ? (text).size : 100), (text).data

/* Returns the memory for the `count` elements of a result, all of which the routine must set.
 *
 * If the routine finds the result's size, it may ask again for another count. The elements so far
 * then stay, but may move. The last count must be that of the shape which it reports. */
void *output(Invocation *call, int64_t position, int64_t count);

/* Returns memory for `count` items, which lasts until the routine returns. */
void *scratch(Invocation *call, int64_t count, int64_t itemsize);
void *zeroed_scratch(Invocation *call, int64_t count, int64_t itemsize);

/* Makes `*string` a new string of `size` bytes, and returns those for the routine to set. */
char *new_string(Invocation *call, String *string, int64_t size);

/* Makes `*string` show bytes that last as long as the run, such as a part of an input. */
bool new_view(Invocation *call, String *string, Text text);

/* Tells whether the run may go on. */
bool may_go_on(Invocation *call);

/* Counts work, in bytes or elements, and asks `may_go_on` every millisecond or so.
 *
 * A routine needs this if its work can far exceed the memory of its inputs and results. That is so
 * if it reads strings, since many elements may show the same bytes, or visits rows that may be
 * empty. `new_string` counts the bytes that it hands out. */
static inline bool may_work_on(Invocation *call, int64_t more) {
    if ((call->work += more) < 1 << 20) return true;
    call->work = 0;
    return may_go_on(call);
}

/* Multiplies sizes that come from values. It returns -1, which no function above takes, if one is
 * negative or the product overflows. */
static inline int64_t size_product(int64_t a, int64_t b) {
    int64_t product;
    return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &product) ? -1 : product;
}

/* Returns an element of an array of int32 or int64. */
static inline int64_t index_at(const Array *array, int64_t i) {
    return array->itemsize == 8 ? ((const int64_t *)array->data)[i]
                                : ((const int32_t *)array->data)[i];
}

static inline void set_index(Output *array, int64_t i, int64_t value) {
    if (array->itemsize == 8) ((int64_t *)array->data)[i] = value;
    if (array->itemsize == 4) ((int32_t *)array->data)[i] = (int32_t)value;
}

static inline Text text_at(const Array *array, int64_t i) {
    return text_of(((const String *)array->data)[i]);
}

/* Returns a parameter that the rule gave as a float. */
static inline double real_parameter(const Invocation *call, int64_t position) {
    double value;
    memcpy(&value, &call->parameters[position], sizeof value);
    return value;
}
