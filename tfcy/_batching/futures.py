"""Turns finished tickets into the results of futures, on a thread of its own."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tfcy._batching.queue import Queue
from tfcy._batching.ticket import Ticket, fork_error

_Outcome = tuple[Any, BaseException | None]


class TicketFuture(Future[Any]):
    """The workers cannot tell a future that it has begun, so it asks its ticket."""

    def __init__(self, ticket: Ticket) -> None:
        super().__init__()
        self._ticket: Ticket | None = ticket

    def running(self) -> bool:
        ticket = self._ticket
        return ticket is not None and ticket.begun and not self.done()

    def cancel(self) -> bool:
        with self._condition:  # so that `settle` cannot come between the two steps
            if self._ticket is None or not self._ticket.cancel():
                return self.cancelled()
            self._ticket = None
        self._mark_cancelled()
        return True

    def _mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()

    def fail_after_fork(self) -> None:
        """Start afresh, since its lock may be held for good and its callbacks are the parent's."""
        super().__init__()
        self._ticket = None
        self.set_exception(fork_error())

    def settle(self, outcome: _Outcome) -> None:
        with self._condition:
            ticket, self._ticket = self._ticket, None
        if ticket is not None and ticket.cancelled:
            self._mark_cancelled()
        elif ticket is not None:
            set_outcome(self, outcome)


def set_outcome(future: Future[Any] | asyncio.Future[Any], outcome: _Outcome) -> None:
    result, error = outcome
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _set_all(settled: list[tuple[asyncio.Future[Any], _Outcome]]) -> None:
    for future, outcome in settled:
        set_outcome(future, outcome)


def _outcome(ticket: Ticket) -> _Outcome:
    try:
        return ticket.result(), None
    except Exception as error:
        return None, error.with_traceback(None)


class Settler(threading.Thread):
    """Completes futures, so that the workers never wait for the GIL or for a callback."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(name="tfcy futures", daemon=True)
        self._queue = queue
        self._futures: dict[Ticket, TicketFuture | asyncio.Future[Any]] = {}
        _settlers.add(self)

    def fail_after_fork(self) -> None:
        for future in self._futures.values():
            if isinstance(future, TicketFuture):
                future.fail_after_fork()

    def post(self, ticket: Ticket, future: TicketFuture | asyncio.Future[Any]) -> None:
        self._futures[ticket] = future
        try:
            ticket.post()
        except Exception:
            self._futures.pop(ticket, None)
            raise

    def run(self) -> None:
        while self._settle_next():
            pass
        del self._queue  # or its session would be freed only after this thread has counted as ended

    def _settle_next(self) -> bool:
        news = self._queue.take_finished()
        if news is None:
            return False
        finished, overdue = news
        self._deliver(
            [(ticket, _outcome(ticket)) for ticket in finished if ticket in self._futures]
        )
        if overdue:
            waiting = list(self._futures)
            self._deliver([(t, (None, t.expire())) for t in waiting if t.overdue])
            if deadlines := [ticket.deadline for ticket in waiting if ticket in self._futures]:
                self._queue.set_alarm(min(deadlines))
        return True

    def _deliver(self, outcomes: list[tuple[Ticket, _Outcome]]) -> None:
        by_loop = defaultdict(list)
        for ticket, outcome in outcomes:
            future = self._futures.get(ticket)
            if isinstance(future, TicketFuture):
                with suppress(SystemExit, KeyboardInterrupt):  # a future catches only Exception
                    future.settle(outcome)
            elif future is not None:
                by_loop[future.get_loop()].append((future, outcome))
            self._futures.pop(ticket, None)  # only now, or a fork in between would miss it
        for loop, settled in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(_set_all, settled)


def _after_fork() -> None:
    for settler in _settlers:
        settler.fail_after_fork()


_settlers: weakref.WeakSet[Settler] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
