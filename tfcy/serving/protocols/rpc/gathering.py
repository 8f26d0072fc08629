"""`Gathering`, which lets the small calls of a busy server go on side by side."""

from __future__ import annotations

import asyncio
from time import monotonic

_LONGEST_SECONDS = 2e-3
_QUIET_ITERATIONS = 10  # A busy grpcio takes about four iterations of the loop for each call.
_SKIPPED_CALLS = 15  # After a call has waited in vain, so many do not wait.


class Gathering:
    """Holds calls back for as long as others follow at once, and then lets them all go on.

    grpcio takes in one call at a time, so the steps of different calls alternate, and each finds
    the CPU's caches cold. A group is answered in far less time than its calls one by one. The loop
    never sleeps while a call waits here.
    """

    def __init__(self) -> None:
        self._group: list[asyncio.Future[None]] = []
        self._quiet_iterations = self._to_skip = 0

    def join(self) -> asyncio.Future[None] | None:
        """Return what a call is to await before it goes on, if anything."""
        if self._to_skip:
            self._to_skip -= 1
            return None
        loop = asyncio.get_running_loop()
        if not self._group:
            loop.call_soon(self._check, loop, monotonic() + _LONGEST_SECONDS)
        self._quiet_iterations = 0
        self._group.append(future := loop.create_future())
        return future

    def _check(self, loop: asyncio.AbstractEventLoop, end: float) -> None:
        self._quiet_iterations += 1
        if self._quiet_iterations <= _QUIET_ITERATIONS and monotonic() < end:
            loop.call_soon(self._check, loop, end)
            return
        group, self._group = self._group, []
        if len(group) == 1:
            self._to_skip = _SKIPPED_CALLS
        for future in group:
            if not future.cancelled():
                future.set_result(None)
