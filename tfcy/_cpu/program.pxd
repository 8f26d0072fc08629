cimport cython
from libc.stdint cimport int64_t

from tfcy._cpu.runner cimport Code, ExitStatus, Frame, InstructionSet, Monitor
from tfcy._values.feed cimport Feed
from tfcy._values.fetch cimport Result, Target


cdef struct Workspace:  # what one caller needs to run one program
    Frame frame
    char** weights  # the caller sets these buffers
    void* arena  # a small one, kept for the next run
    size_t arena_bytes
    int64_t most_cycles  # The caller may keep its estimate here. New sizes make it 0.


@cython.final
cdef class Kernels:
    cdef const InstructionSet* ptr
    cdef readonly str name, precision
    cdef readonly int lanes, panel_columns, cache_bytes
    cdef readonly bint has_vnni
    cdef readonly dict kernels, operations


@cython.final
cdef class Program:
    cdef Code code
    cdef bytes formulas, words, updates

    cdef bint open(self, Workspace* space) noexcept nogil
    cdef bint resolve(self, Workspace* space, const Feed* feeds) noexcept nogil
    cdef ExitStatus run(
        self, Workspace* space, const Feed* feeds, const char*** rows, Result* results,
        const Target* targets, const Monitor* monitor,
    ) noexcept nogil


cdef void close_workspace(Workspace* space) noexcept nogil
