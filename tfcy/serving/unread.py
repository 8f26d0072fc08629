"""`UnreadAnswers`, which times out the gRPC answers that their clients do not read."""

from __future__ import annotations

import asyncio
import logging
from time import monotonic
from typing import Any

from tfcy.serving import workarounds
from tfcy.serving.budget import Budget, Reservation

_log = logging.getLogger("tfcy.serving")


class UnreadAnswers:
    """Watches each call from the end of its handler until gRPC has sent the answer.

    A stopping server waits for those calls. If one takes longer than the timeout, its connection is
    closed. `socket_path` is the Unix socket on which the server listens, if that is known.
    """

    def __init__(self, budget: Budget, socket_path: str | None) -> None:
        self._budget, self._socket_path = budget, socket_path
        self._timeout = budget.options.timeout and max(budget.options.timeout, 1)
        self._sending: dict[asyncio.Task[Any], tuple[Reservation, Any]] = {}
        self._is_checking = False

    def watch(self, context: Any) -> None:
        task = asyncio.current_task()  # gRPC sends the answer in the handler's task.
        assert task is not None
        self._sending[task] = Reservation(self._budget, None), context
        task.add_done_callback(self._forget)
        if self._timeout and not self._is_checking:
            self._check()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._sending.pop(task)[0].release()

    def _check(self) -> None:
        self._is_checking = bool(self._sending)
        if self._is_checking:
            asyncio.get_running_loop().call_later(min(self._timeout / 8, 1), self._check)
        limit = monotonic() - self._timeout
        peers = {context.peer() for held, context in self._sending.values() if held.start <= limit}
        if peers and (count := workarounds.close_grpc_connections(peers, self._socket_path)):
            _log.warning("closed %d gRPC connection(s) that left an answer unread", count)
