cimport cython
from libc.stdint cimport int64_t

from tfcy._platform.sync cimport atomic_load


cdef class Borrower:
    cdef void give_back(self, VariableState variable) noexcept nogil


@cython.final
cdef class VariableState:
    cdef readonly int64_t writes  # the number of runs that may have written to it
    cdef int64_t is_lent  # not 0 if the borrower may hold its buffer
    cdef readonly bint is_any  # it stands for all of the session's variables
    cdef Borrower borrower


cdef inline void reclaim(VariableState variable) noexcept nogil:
    """Have the borrower drop its reference to a variable's buffer."""
    if atomic_load(&variable.is_lent):
        variable.borrower.give_back(variable)
