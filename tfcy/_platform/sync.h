/* The C half of sync.pxd, which says what it is for. */
#pragma once

#include <stdint.h>

#define tfcy_add(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
#define tfcy_load(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define tfcy_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
#define tfcy_replace(p, expected, v) \
    __atomic_compare_exchange_n(p, expected, v, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

#include <pthread.h>
#include <time.h>
static inline void tfcy_init_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}
static inline void tfcy_wait_until(pthread_cond_t *c, pthread_mutex_t *m, int64_t time) {
    struct timespec limit;
    if (time == INT64_MAX) {
        pthread_cond_wait(c, m);
        return;
    }
#ifdef __APPLE__
    clock_gettime(CLOCK_MONOTONIC, &limit);
    time -= limit.tv_sec * 1000000000LL + limit.tv_nsec;
    limit = (struct timespec){time / 1000000000, time % 1000000000};
    if (time > 0) pthread_cond_timedwait_relative_np(c, m, &limit);
#else
    limit = (struct timespec){time / 1000000000, time % 1000000000};
    pthread_cond_timedwait(c, m, &limit);
#endif
}

/* Threads that count in one place slow each other down, so each takes one of several slots. */
enum { TFCY_THREAD_SLOTS = 32 };

static inline int tfcy_thread_slot(void) {
    static unsigned taken;
    static _Thread_local int slot = -1;
    if (slot < 0) slot = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED) % TFCY_THREAD_SLOTS;
    return slot;
}
