# TensorFlow's own threads flush denormal floats to zero. A run on the calling thread must too, or
# its results would depend on the executor, and on whether a kernel splits its work.

from libc.stdint cimport uint64_t


cdef extern from "tfcy/_platform/denormals.h" nogil:
    const uint64_t FLUSH_BITS "TFCY_FLUSH_BITS"
    uint64_t float_mode "tfcy_float_mode"()
    void set_float_mode "tfcy_set_float_mode"(uint64_t mode)
