cimport cython

from tfcy._backends.variables cimport Borrower
from tfcy._cpu.weights cimport Weight
from tfcy._platform.sync cimport pthread_mutex_t


cdef struct Link:  # an object's place in a ring
    Link* previous
    Link* next
    void* owner


@cython.final
@cython.no_gc
cdef class ProgramRing(Borrower):
    cdef pthread_mutex_t mutex
    cdef Link head

    cdef void add(self, Link* link) noexcept nogil
    cdef void remove(self, Link* link) noexcept nogil
    cdef void drop_idle_readers(self, Weight variable) noexcept nogil
