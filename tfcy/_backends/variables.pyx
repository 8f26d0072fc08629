"""How compiled programs follow the variables that TensorFlow owns.

Programs borrow a variable's buffer, and borrow it again after a run that may have written to it.
TensorFlow copies a whole variable before it gathers or scatters rows in a buffer that anything else
holds. So such a run first reclaims the buffer.
"""

cimport cython


cdef class Borrower:
    """Something that holds the buffers of variables between runs."""

    cdef void give_back(self, VariableState variable) noexcept nogil:
        pass


@cython.final
cdef class VariableState:
    """What the runs of a session share about one variable, or with `is_any` about all of them."""

    def __cinit__(self, Borrower borrower not None, bint is_any=False):
        self.borrower, self.is_any = borrower, is_any


@cython.final
cdef class VariableStates:
    """The states of a session's variables. A run that may touch any of them uses `any_variable`."""

    cdef readonly VariableState any_variable
    cdef dict states

    def __cinit__(self, Borrower borrower not None):
        self.any_variable, self.states = VariableState(borrower, True), {}

    def of(self, identity):
        return self.states.setdefault(identity, VariableState(self.any_variable.borrower))
