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
    int pthread_atfork(
        void (*before)() noexcept nogil,
        void (*in_parent)() noexcept nogil,
        void (*in_child)() noexcept nogil,
    )
