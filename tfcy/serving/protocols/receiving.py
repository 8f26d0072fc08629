"""Limits how many gRPC calls receive their messages at once, which bounds their memory.

gRPC reports a message's size only when all of it is in memory. But until the server asks for the
message, HTTP/2's flow control holds most of it back at the client.
"""

from __future__ import annotations

import asyncio
import time
import types
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any
from weakref import WeakValueDictionary

from tfcy.errors import InvalidArgumentError
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.protocols.stalls import StallWatch

WINDOW_BYTES = 64 << 10  # What a client can send before the server asks for it.
_HUGE_MESSAGE = 16 << 20


class MessageReceiver:
    """Reads the messages of as many calls at once as fit the budget at their largest."""

    def __init__(self, budget: Budget) -> None:
        options = budget.options
        self._budget = budget
        self._stalls = StallWatch(options.timeout)
        count = max(options.max_pending_bytes // options.max_body_bytes, 2)
        self._slots = asyncio.Semaphore(count)
        self._slots_per_peer = count // 2  # One stalled connection must not stop the others.
        self._peer_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._paused_until = 0.0

    async def receive(self, context: Any) -> bytes:
        peer = context.peer()
        peer_slots = self._peer_slots.get(peer)
        if peer_slots is None:
            peer_slots = self._peer_slots[peer] = asyncio.Semaphore(self._slots_per_peer)
        with Reservation(self._budget, None) as waiting:
            if peer_slots.locked() or self._slots.locked():
                waiting.add(WINDOW_BYTES)
            async with peer_slots, self._slots:
                with self._stalls.waiting_for("the message", time.monotonic()):
                    message = await self._read(context)
        if not isinstance(message, bytes):
            raise InvalidArgumentError("the call has no message")
        return message

    @types.coroutine
    def _read(self, context: Any) -> Generator[Any, None, Any]:
        """Await `context.read()`, but pause first if a huge message has just been read.

        grpcio copies a message on the event loop once it has arrived. Many that arrive together
        would be copied in one go, and keep the health routes waiting.
        """
        resumed = time.monotonic()
        with closing(context.read().__await__()) as steps:
            try:
                while True:
                    future = next(steps)
                    with suppress(Exception):  # The next step gets the error from the future.
                        yield future
                    while (resumed := time.monotonic()) < self._paused_until:
                        yield from asyncio.sleep(self._paused_until - resumed).__await__()
            except StopIteration as end:
                message = end.value
        if isinstance(message, bytes) and len(message) >= _HUGE_MESSAGE:
            self._paused_until = 2 * time.monotonic() - resumed  # as long as the copy took
        return message
