#include "routine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static NamedRoutine *routines;

void tfcy_add_routine(NamedRoutine *routine) {
    routine->next = routines;
    routines = routine;
}

const NamedRoutine *tfcy_routines(void) { return routines; }

bool fail(Invocation *call, ErrorCode error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->message, sizeof call->message, format, arguments);
    va_end(arguments);
    call->error = error;
    return false;
}

/* Passes on `memory`, and records an error if there is none. */
static void *checked(Invocation *call, void *memory, int64_t count) {
    if (!memory && count < 0) INVALID("a size is negative, or overflows int64");
    if (!memory && count >= 0)
        fail(call, ERROR_RESOURCE_EXHAUSTED, "OOM when allocating %" PRId64 " elements", count);
    return memory;
}

void *output(Invocation *call, int64_t position, int64_t count) {
    Output *result = &call->outputs[position];
    if (!result->slot) {
        if (count == result->count) return result->data;
        fail(call, ERROR_INTERNAL, "a result has %" PRId64 " elements, and not %" PRId64,
             result->count, count);
        return NULL;
    }
    int64_t kept = result->count > 0 ? result->count * result->itemsize : 0;
    void *data = reserve_slot(result->slot, size_product(count, result->itemsize), kept);
    if (data) result->data = data, result->count = count;
    return checked(call, data, count);
}

void *scratch(Invocation *call, int64_t count, int64_t itemsize) {
    return checked(call, take_from_heap(&call->scratch, size_product(count, itemsize)), count);
}

void *zeroed_scratch(Invocation *call, int64_t count, int64_t itemsize) {
    void *memory = scratch(call, count, itemsize);
    return memory ? memset(memory, 0, count * itemsize) : NULL;
}

char *new_string(Invocation *call, String *string, int64_t size) {
    int64_t nbytes = size < 0 || size > INT64_MAX / 4 ? -1 : size + (int64_t)sizeof(StoredString);
    StoredString *stored = checked(call, take_from_heap(call->strings, nbytes), size);
    if (!stored || !may_work_on(call, nbytes)) return NULL;
    *stored = view_of((Text){(char *)(stored + 1), size});
    *string = stored;
    return (char *)(stored + 1);
}

bool new_view(Invocation *call, String *string, Text text) {
    StoredString *stored = checked(call, take_from_heap(call->strings, sizeof *stored), 1);
    if (stored) *stored = view_of(text);
    *string = stored;
    return stored != NULL;
}

bool may_go_on(Invocation *call) {
    const Monitor *monitor = call->monitor;
    bool is_over = is_overdue(monitor) || is_closing(monitor) || is_interrupted(monitor);
    return !is_over || fail(call, ERROR_CANCELLED, "the run was ended");
}

/* Makes a `String` of each element of a feed, which holds the `StoredString`s themselves. */
ROUTINE(fed_strings) {
    const Array *feed = &call->inputs[0];
    String *strings = output(call, 0, feed->count);
    if (!strings) return false;
    for (int64_t i = 0; i < feed->count; i++) strings[i] = (const StoredString *)feed->data + i;
    return true;
}
