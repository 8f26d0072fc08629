from libc.stdint cimport int64_t

from tfcy._capi cimport TF_Session
from tfcy._platform.sync cimport THREAD_SLOTS, atomic_add, atomic_load, thread_slot


cdef struct Users:
    char padding[120]  # keeps other threads' counts out of this cache line
    int64_t count


cdef struct Gate:
    TF_Session* session  # NULL for the eager context, which cannot be closed
    int64_t closers
    int64_t closed
    int64_t may_straggle
    Gate* previous
    Gate* next
    Users users[THREAD_SLOTS]


cdef bint pools_lost

cdef Gate* open_gate() except NULL
cdef void close_gate(Gate* gate) noexcept nogil
cdef void free_gate(Gate* gate) noexcept nogil
cdef object refusal()


cdef inline bint enter(Gate* gate) noexcept nogil:
    """On success, TensorFlow may be called until `leave`. Otherwise `refusal` says why not."""
    atomic_add(&gate.users[thread_slot()].count, 1)
    if atomic_load(&gate.closers) or pools_lost:
        leave(gate)
        return False
    return True


cdef inline void leave(Gate* gate) noexcept nogil:
    atomic_add(&gate.users[thread_slot()].count, -1)
