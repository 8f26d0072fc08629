"""`UnreadAnswers`, which times out the gRPC answers that their clients do not read."""

from __future__ import annotations

import asyncio
import logging
import math
from collections import deque
from time import monotonic
from typing import Any

from tfcy.serving import workarounds

_log = logging.getLogger("tfcy.serving")


class UnreadAnswers:
    """Watches each call from the end of its handler until gRPC has sent the answer.

    If that takes longer than `timeout`, the call's connection is closed. 0 means no limit.
    `socket_path` is the Unix socket on which the server listens, if that is known.
    """

    def __init__(self, timeout: float, socket_path: str | None) -> None:
        self._timeout = max(timeout, 1) if timeout else math.inf
        self._socket_path = socket_path
        # Each call's task, the start of its wait, and its context. A callback for each is slower.
        self._calls: deque[tuple[Any, float, Any]] = deque()
        self._is_checking = False

    def watch(self, context: Any) -> None:
        """Watch the present call. gRPC sends the answer in the task of the handler."""
        calls = self._calls
        while calls and calls[0][0].done():
            calls.popleft()
        calls.append((asyncio.current_task(), monotonic(), context))
        if not self._is_checking:
            self._check()

    def are_all_sent(self) -> bool:
        return all(task.done() for task, _, _ in self._calls)

    def _check(self) -> None:
        self._calls = deque(call for call in self._calls if not call[0].done())
        self._is_checking = bool(self._calls)
        if self._is_checking:
            asyncio.get_running_loop().call_later(min(self._timeout / 8, 1), self._check)
        limit = monotonic() - self._timeout
        peers = {context.peer() for _, since, context in self._calls if since <= limit}
        if peers and (count := workarounds.close_grpc_connections(peers, self._socket_path)):
            _log.warning("closed %d gRPC connection(s) that left an answer unread", count)
