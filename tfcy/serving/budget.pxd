cimport cython


@cython.final
cdef class Budget:
    cdef readonly object options, pending
    cdef readonly long long begun, ended
    cdef object threads, max_pending_bytes, max_tensor_bytes


@cython.final
cdef class Reservation:
    cdef Budget budget
    cdef object deadline, parsed_bytes
    cdef bint is_released
    cdef readonly object nbytes, start, wait_for_disconnect
    cdef public object examples, model, queue, request_id, version
    cdef public double run_seconds

    cpdef add(self, nbytes)
    cpdef add_tensors(self, nbytes)
    cpdef time_left(self)
