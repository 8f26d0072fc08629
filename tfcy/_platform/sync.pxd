# Atomics and locks for state that TensorFlow's threads share with ours, without the GIL.

from libc.stdint cimport int64_t


cdef extern from * nogil:
    """
    #define tfcy_add(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
    #define tfcy_load(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define tfcy_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
    #define tfcy_replace(p, expected, v) \\
        __atomic_compare_exchange_n(p, expected, v, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
    """
    int64_t atomic_add "tfcy_add"(int64_t* target, int64_t amount)
    int64_t atomic_load "tfcy_load"(int64_t* target)
    void* atomic_load_pointer "tfcy_load"(void** target)
    void* atomic_swap_pointer "tfcy_swap"(void** target, void* value)
    bint atomic_replace_pointer "tfcy_replace"(void** target, void** expected, void* value)


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

    int pthread_mutex_init(pthread_mutex_t* mutex, const void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    ctypedef struct pthread_cond_t:
        pass

    int pthread_cond_signal(pthread_cond_t* condition)
    int pthread_cond_broadcast(pthread_cond_t* condition)
    int pthread_cond_destroy(pthread_cond_t* condition)
    int pthread_atfork(
        void (*before)() noexcept nogil,
        void (*in_parent)() noexcept nogil,
        void (*in_child)() noexcept nogil,
    )


cdef extern from * nogil:
    """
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
    """
    void init_condition "tfcy_init_condition"(pthread_cond_t* condition)
    # `time` is one of `_clock`: what `now` gives, or NEVER.
    void wait_until "tfcy_wait_until"(pthread_cond_t* condition, pthread_mutex_t* m, int64_t time)
