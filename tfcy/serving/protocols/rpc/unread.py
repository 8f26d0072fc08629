"""`UnreadAnswers`, which times out the gRPC answers that their clients do not read."""

from __future__ import annotations

import asyncio
import logging
import math
from collections import Counter, deque
from dataclasses import dataclass
from time import monotonic
from typing import Any

from tfcy.serving.protocols import workarounds

_log = logging.getLogger("tfcy.serving")
_LEAST_PROGRESS = 64 << 10  # Pings and small answers do not show that a large one is being read.


@dataclass
class _Progress:
    """How a connection has fared since the answer of `task`, its oldest, was first found late."""

    task: Any
    moved_at: float
    first_sent: int
    last_sent: int
    most_owed: int = 0

    def note(self, sent: int, owed: int, now: float) -> None:
        # If far more has gone out than was owed, the client reads only other answers.
        self.most_owed = max(self.most_owed, owed)
        if self.last_sent + _LEAST_PROGRESS <= sent <= self.first_sent + 2 * self.most_owed:
            self.last_sent, self.moved_at = sent, now


class UnreadAnswers:
    """Watches each call from the end of its handler until gRPC has sent the answer.

    If the client takes next to nothing for `timeout`, its connection is closed. 0 means no limit.
    `socket_path` is the Unix socket on which the server listens, if that is known.
    """

    def __init__(self, timeout: float, socket_path: str | None) -> None:
        self._timeout = max(timeout, 1) if timeout else math.inf
        self._socket_path = socket_path
        # Each call's task, the start of its wait, its context, and the size of its answer. A
        # callback for each is slower.
        self._calls: deque[tuple[Any, float, Any, int]] = deque()
        self._late: dict[str, _Progress] = {}  # by peer
        self._is_checking = False

    def watch(self, context: Any, nbytes: int) -> None:
        """Watch the present call. gRPC sends the answer in the task of the handler."""
        calls = self._calls
        while calls and calls[0][0].done():
            calls.popleft()
        calls.append((asyncio.current_task(), monotonic(), context, nbytes))
        if not self._is_checking:
            self._check()

    def are_all_sent(self) -> bool:
        return all(call[0].done() for call in self._calls)

    def _check(self) -> None:
        self._calls = deque(call for call in self._calls if not call[0].done())
        self._is_checking = bool(self._calls)
        if self._is_checking:
            asyncio.get_running_loop().call_later(min(self._timeout / 8, 1), self._check)
        now = monotonic()
        self._late = self._measure_late_peers(now)
        peers = {peer for peer, late in self._late.items() if now - late.moved_at >= self._timeout}
        if peers and (count := workarounds.close_grpc_connections(peers, self._socket_path)):
            _log.warning("closed %d gRPC connection(s) that left an answer unread", count)

    def _measure_late_peers(self, now: float) -> dict[str, _Progress]:
        """Measuring looks at every connection, so it begins only when an answer is late."""
        limit = now - self._timeout / 4
        if not self._calls or self._calls[0][1] > limit:
            return {}
        owed: Counter[str] = Counter()
        oldest: dict[str, tuple[Any, float]] = {}
        for task, since, context, nbytes in self._calls:
            owed[peer := context.peer()] += nbytes
            if since <= limit:
                oldest.setdefault(peer, (task, since))
        sent, late = workarounds.bytes_sent_to(oldest), {}
        for peer, (task, since) in oldest.items():
            count, known = sent.get(peer, 0), self._late.get(peer)
            if known is None or known.task is not task:
                moved_at = since if known is None else max(since, known.moved_at)
                known = _Progress(task, moved_at, count, count)
            known.note(count, owed[peer], now)
            late[peer] = known
        return late
