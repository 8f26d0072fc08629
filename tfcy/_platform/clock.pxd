# Clocks in nanoseconds, which can be read without the GIL.

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, clockid_t, timespec


cdef extern from "tfcy/_platform/clock.h" nogil:
    const clockid_t CLOCK_MONOTONIC_COARSE
    const int64_t NEVER "TFCY_NEVER"
    int64_t now "tfcy_now"()  # nanoseconds of the monotonic clock


cdef inline int64_t read_clock(clockid_t clock) noexcept nogil:
    cdef timespec time
    if clock_gettime(clock, &time):
        return 0  # the clock of a thread that has ended
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec
