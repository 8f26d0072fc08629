"""`Intake`: lets gRPC calls receive their messages in turns.

gRPC tells a message's size only when all of it is in memory. But until it is asked for, HTTP/2's
flow control holds the rest of it back at the client.
"""

from __future__ import annotations

import asyncio
from typing import Any
from weakref import WeakValueDictionary

from tfcy.errors import DeadlineExceededError, InvalidArgumentError
from tfcy.serving.budget import Budget, Claim

WINDOW_BYTES = 64 << 10  # what a call may send before its turn


class Intake:
    def __init__(self, budget: Budget) -> None:
        options = budget.options
        self._budget, self._timeout = budget, options.timeout
        turns = max(options.max_pending_bytes // options.max_body_bytes, 2)
        self._turns = asyncio.Semaphore(turns)
        self._share = turns // 2  # so that one stalled connection does not stop the others
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def receive(self, context: Any) -> bytes:
        if (share := self._shares.get(peer := context.peer())) is None:
            share = self._shares[peer] = asyncio.Semaphore(self._share)
        with Claim(self._budget, None) as waiting:
            if share.locked() or self._turns.locked():
                waiting.add(WINDOW_BYTES)
            async with share, self._turns:
                message = await self._read_in_time(context)
        if not isinstance(message, bytes):
            raise InvalidArgumentError("the call has no message")
        return message

    async def _read_in_time(self, context: Any) -> object:
        """`asyncio.wait_for` would make a task for each call."""
        if not self._timeout:
            return await context.read()
        task, is_late = asyncio.current_task(), False

        def give_up() -> None:
            nonlocal is_late
            is_late = task is not None and task.cancel()

        timer = asyncio.get_running_loop().call_later(self._timeout, give_up)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if not is_late:
                raise
            raise DeadlineExceededError(
                f"the message did not arrive within {self._timeout} s"
            ) from None
        finally:
            timer.cancel()
