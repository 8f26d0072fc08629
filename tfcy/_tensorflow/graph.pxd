cimport cython

from tfcy._capi cimport TF_Graph, TF_Operation, TF_Output
from tfcy._core.scratch cimport Scratch


@cython.final
cdef class GraphHandle:
    cdef TF_Graph* ptr
    cdef readonly object lock
    cdef readonly set hidden  # the names of ops that tfcy added for itself, and that nothing uses

    cdef Node node_at(self, TF_Operation* oper)
    cdef TF_Operation* operation(self, Node node) except NULL
    cdef TF_Output output(self, port) except *
    cdef Scratch outputs(self, list ports)
    cdef Scratch operations(self, list nodes)


@cython.final
@cython.no_gc
cdef class Node:
    cdef TF_Operation* ptr
    cdef readonly GraphHandle graph
