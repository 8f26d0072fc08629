/* What may end a run early, and where its steps are timed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tfcy/_platform/clock.h"

/* Each field may be 0. */
typedef struct {
    int64_t deadline;              /* in monotonic time */
    const int64_t *close_requests; /* a loop ends once this is not 0 */
    int64_t *nanoseconds; /* each step adds its time here, at the position of its first word */
    /* The threads of a long run ask this now and then. Once it has said yes, it always must. */
    bool (*is_interrupted)(void *context);
    void *context;
} Monitor;

static inline bool is_overdue(const Monitor *monitor) {
    return monitor->deadline && tfcy_now() > monitor->deadline;
}

static inline bool is_closing(const Monitor *monitor) {
    return monitor->close_requests && __atomic_load_n(monitor->close_requests, __ATOMIC_RELAXED);
}

static inline bool is_interrupted(const Monitor *monitor) {
    return monitor->is_interrupted && monitor->is_interrupted(monitor->context);
}
