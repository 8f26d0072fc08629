"""Limits the memory and the time that requests may take.

It is compiled because every request passes through it. Counts of bytes are Python's integers,
since a request can declare any size.
"""

cimport cython

from tfcy._platform.clock cimport now

from functools import partial

from tfcy.errors import (
    CancelledError,
    DeadlineExceededError,
    ResourceExhaustedError,
    UnavailableError,
)
from tfcy.serving import work_threads

FEW_PARSED_BYTES = 1 << 20  # Fewer objects than fill this are made in a moment.
_LEAST_PARSED_LIMIT = 16 << 20  # A low limit on tensors must not refuse their ordinary spelling.


@cython.final
cdef class Budget:
    """Counts the requests under way and their `pending` bytes, for all models and both ports.

    A stopping server waits until as many have `ended` as had `begun`.
    """

    def __cinit__(self, options):
        self.options, self.threads, self.pending = options, work_threads.WorkThreads(), 0
        self.max_pending_bytes = options.max_pending_bytes
        self.max_tensor_bytes = options.max_tensor_bytes


@cython.final
cdef class Reservation:
    """The bytes that one request holds in the budget until `release`.

    It also carries the request's deadline, the `queue` that has run it, and what the metrics and
    the access log record about it.
    """

    def __cinit__(self, Budget budget not None, timeout, wait_for_disconnect=None, start=0):
        self.budget, self.wait_for_disconnect = budget, wait_for_disconnect
        self.start = start or now() / 1e9
        self.deadline = None if timeout is None else self.start + timeout
        self.nbytes = self.parsed_bytes = self.examples = 0
        self.model = self.request_id = ""
        with cython.critical_section(budget):
            budget.begun += 1

    cpdef add(self, nbytes):
        """Reserve more bytes. A request that is alone may exceed the budget."""
        cdef Budget budget = self.budget
        with cython.critical_section(budget):
            total = budget.pending + nbytes
            fits = not nbytes or total <= budget.max_pending_bytes or budget.pending == self.nbytes
            if fits and not self.is_released:
                budget.pending = total
                self.nbytes += nbytes
                return
        if self.is_released:  # A thread still works for a call that has been cancelled.
            raise CancelledError("the client has gone")
        raise UnavailableError(
            "the requests under way would take more than the limit of "
            f"{budget.max_pending_bytes} bytes; try again"
        )

    cpdef add_tensors(self, nbytes):
        """Reserve the bytes of decoded tensors, which also have a limit of their own."""
        if nbytes > (limit := self.budget.max_tensor_bytes):
            raise ResourceExhaustedError(
                f"the request's tensors would take more than the limit of {limit} bytes"
            )
        self.add(nbytes)

    def expect_parsed(self, nbytes):
        """Reserve the bytes of all the objects that parsing the request will make."""
        if nbytes < FEW_PARSED_BYTES:
            return
        if nbytes > (limit := max(self.budget.max_tensor_bytes, _LEAST_PARSED_LIMIT)):
            raise ResourceExhaustedError(
                f"the request has so many separate values that parsing them would take more than "
                f"the limit of {limit} bytes; send fewer rows at a time"
            )
        self.add(nbytes - self.parsed_bytes)
        self.parsed_bytes = nbytes

    async def work(self, nbytes, work, *arguments):
        """Call `work` on a thread if it handles many bytes or the request has many objects."""
        nbytes += self.parsed_bytes
        if nbytes < work_threads.LARGE_BYTES:
            return work(*arguments)
        return await self.budget.threads.run(nbytes, partial(work, *arguments))

    cpdef time_left(self):
        """Return the seconds until the deadline, if there is one. Raise if it has passed."""
        if self.deadline is None:
            return None
        if (seconds := self.deadline - now() / 1e9) <= 0:
            raise DeadlineExceededError("the request's timeout passed before it could run")
        return seconds

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.release()

    def release(self):
        cdef Budget budget = self.budget
        with cython.critical_section(budget):
            budget.pending -= self.nbytes
            budget.ended += 1
            self.is_released = True
