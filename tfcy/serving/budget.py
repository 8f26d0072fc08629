"""Limits the memory and the time that requests may take."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from tfcy.errors import (
    CancelledError,
    DeadlineExceededError,
    ResourceExhaustedError,
    UnavailableError,
)
from tfcy.serving.options import Options
from tfcy.serving.work_threads import LARGE_BYTES, WorkThreads

_Result = TypeVar("_Result")

_FEW_PARSED_BYTES = 1 << 20  # Fewer objects than fill this are made in a moment.
_LEAST_PARSED_LIMIT = 16 << 20  # A low limit on tensors must not refuse their ordinary spelling.


class Budget:
    """Counts the requests under way and their bytes, for all models and both ports."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.threads = WorkThreads()
        self.lock = threading.Lock()
        self.pending = 0  # In bytes.
        self.begun = self.ended = 0  # A stopping server waits until as many have ended as began.


class Reservation:
    """The bytes that one request holds in the budget until `release`.

    It also carries the request's deadline, and what the metrics and the access log record about it.
    """

    __slots__ = (
        "_budget",
        "_deadline",
        "_is_released",
        "_parsed_bytes",
        "examples",
        "nbytes",
        "request_id",
        "run_seconds",
        "start",
        "version",
        "wait_for_disconnect",
    )

    def __init__(
        self,
        budget: Budget,
        timeout: float | None,
        wait_for_disconnect: Callable[[], Awaitable[object]] | None = None,
        start: float | None = None,
    ) -> None:
        self._budget, self.wait_for_disconnect = budget, wait_for_disconnect
        self.start = start = start or time.monotonic()
        self._deadline = None if timeout is None else start + timeout
        self.nbytes = self._parsed_bytes = self.examples = 0
        self._is_released = False
        self.run_seconds = 0.0
        self.request_id = ""
        self.version: int | None = None
        with budget.lock:
            budget.begun += 1

    def add(self, nbytes: int) -> None:
        """Reserve more bytes. A request that is alone may exceed the budget."""
        budget = self._budget
        with budget.lock:
            if self._is_released:  # A thread still works for a call that has been cancelled.
                raise CancelledError("the client has gone")
            others = budget.pending - self.nbytes
            if nbytes and others and budget.pending + nbytes > budget.options.max_pending_bytes:
                raise UnavailableError(
                    "the requests under way would take more than the limit of "
                    f"{budget.options.max_pending_bytes} bytes; try again"
                )
            budget.pending += nbytes
            self.nbytes += nbytes

    def add_tensors(self, nbytes: int) -> None:
        """Reserve the bytes of decoded tensors, which also have a limit of their own."""
        if nbytes > (limit := self._budget.options.max_tensor_bytes):
            raise ResourceExhaustedError(
                f"the request's tensors would take more than the limit of {limit} bytes"
            )
        self.add(nbytes)

    def expect_parsed(self, nbytes: int) -> None:
        """Reserve the bytes of all the objects that parsing the request will make."""
        if nbytes < _FEW_PARSED_BYTES:
            return
        if nbytes > (limit := max(self._budget.options.max_tensor_bytes, _LEAST_PARSED_LIMIT)):
            raise ResourceExhaustedError(
                f"the request has so many separate values that parsing them would take more than "
                f"the limit of {limit} bytes; send fewer rows at a time"
            )
        self.add(nbytes - self._parsed_bytes)
        self._parsed_bytes = nbytes

    async def work(self, nbytes: int, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `work` on a thread if it handles many bytes or the request has many objects."""
        nbytes += self._parsed_bytes
        if nbytes < LARGE_BYTES:
            return work(*arguments)
        return await self._budget.threads.run(nbytes, partial(work, *arguments))

    def time_left(self) -> float | None:
        """Return the seconds until the deadline, if there is one. Raise if it has passed."""
        if self._deadline is None:
            return None
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise DeadlineExceededError("the request's timeout passed before it could run")
        return seconds

    def __enter__(self) -> Reservation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        budget = self._budget
        with budget.lock:
            budget.pending -= self.nbytes
            budget.ended += 1
            self._is_released = True
