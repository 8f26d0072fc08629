"""`StallWatch`, which times out clients that have stalled.

It is compiled because every request passes through it, and the smallest take only microseconds.
"""

cimport cython

from asyncio import CancelledError, current_task
from time import monotonic

from tfcy.errors import DeadlineExceededError


@cython.final
cdef class StallWatch:
    """Times out the tasks that wait for a client. A `timeout` of 0 turns it off.

    One timer for each event loop checks all the waits, since a timer for each wait is slow.
    """

    def __cinit__(self, double timeout):
        self.timeout = timeout
        self.waits_by_loop = {}

    def waiting_for(self, str what, since):
        """Return a context whose `await` raises `DeadlineExceededError` if it lasts too long."""
        cdef Wait wait = Wait.__new__(Wait)
        wait.watch, wait.what, wait.since = self, what, since
        return wait

    cdef dict begin(self, task, since):
        """Begin a task's wait, and return the waits that `end` takes."""
        if not self.timeout or task is None:
            return None
        loop = task.get_loop()
        cdef dict waits = self.waits_by_loop.get(loop)
        if waits is None:
            waits = self.waits_by_loop[loop] = {}
            self.check_later(loop)
        waits[task] = since
        return waits

    cdef int end(self, dict waits, task, error, str what) except -1:
        """End a wait, and raise if its timeout was the cause of `error`, which may be None."""
        has_expired = waits is not None and waits.pop(task, None) is None
        if has_expired and isinstance(error, CancelledError):
            if hasattr(task, "uncancel"):  # since Python 3.11
                task.uncancel()
            message = f"{what} did not arrive within {self.timeout:g} s"
            raise DeadlineExceededError(message) from None
        return 0

    cdef check_later(self, loop):
        loop.call_later(min(self.timeout / 8, 1), self._check, loop)

    def _check(self, loop):
        """Cancel the tasks that have waited too long, and stop the timer if none waits."""
        cdef dict waits = self.waits_by_loop[loop]
        if not waits:
            del self.waits_by_loop[loop]
            return
        limit = monotonic() - self.timeout
        for task in [task for task, since in waits.items() if since <= limit]:
            del waits[task]
            task.cancel()
        self.check_later(loop)


@cython.final
cdef class Wait:
    """One task's wait for a client."""

    cdef StallWatch watch
    cdef str what
    cdef object since, task
    cdef dict waits

    def __enter__(self):
        if self.watch.timeout:
            self.task = current_task()
        self.waits = self.watch.begin(self.task, self.since)

    def __exit__(self, kind, error, traceback):
        task, self.task = self.task, None
        self.watch.end(self.waits, task, error, self.what)
