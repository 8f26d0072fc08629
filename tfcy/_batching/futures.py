"""Turns finished requests into the results of futures, on a thread of its own."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tfcy._batching.pending import PendingRequest
from tfcy._batching.queue import Queue, fork_error

_Outcome = tuple[Any, BaseException | None]  # a result and None, or None and an error


class RequestFuture(Future[Any]):
    """The future of a `PendingRequest`.

    The workers run without the GIL, so they cannot mark a future as running. `running` and `cancel`
    ask the request instead.
    """

    def __init__(self, pending: PendingRequest) -> None:
        super().__init__()
        # Whichever of `cancel` and `complete` takes the request, under the lock, ends the future.
        self._pending: PendingRequest | None = pending
        self._pending_lock = threading.RLock()

    def running(self) -> bool:
        pending = self._pending
        return pending is not None and pending.begun and not self.done()

    def cancel(self) -> bool:
        with self._pending_lock:
            if self._pending is None or not self._pending.cancel():
                return self.cancelled()
            self._pending = None
        self._mark_cancelled()
        return True

    def _mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()  # this wakes `concurrent.futures.wait`

    def fail_after_fork(self) -> None:
        """Reset the future in a forked child, and make it fail.

        Its locks may be held by threads that no longer exist, and its callbacks are the parent's.
        """
        super().__init__()
        self._pending = None
        self._pending_lock = threading.RLock()
        self.set_exception(fork_error())

    def complete(self, outcome: _Outcome) -> None:
        with self._pending_lock:
            pending, self._pending = self._pending, None
        if pending is None:
            return
        if pending.cancelled:
            self._mark_cancelled()
        else:
            set_outcome(self, outcome)


def set_outcome(future: Future[Any] | asyncio.Future[Any], outcome: _Outcome) -> None:
    """Give a future its result or its error, unless it is already done."""
    result, error = outcome
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _set_all(completed: list[tuple[asyncio.Future[Any], _Outcome]]) -> None:
    for future, outcome in completed:
        set_outcome(future, outcome)


def _outcome(pending: PendingRequest) -> _Outcome:
    try:
        return pending.result(), None
    except Exception as error:
        return None, error.with_traceback(None)


class CompletionThread(threading.Thread):
    """Completes futures, so that the workers never wait for the GIL or for a callback."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(name="tfcy futures", daemon=True)
        self._queue = queue
        self._futures: dict[PendingRequest, RequestFuture | asyncio.Future[Any]] = {}
        _completion_threads.add(self)

    def fail_after_fork(self) -> None:
        """In a forked child, fail the futures whose requests stay with the parent."""
        for future in self._futures.values():
            if isinstance(future, RequestFuture):
                future.fail_after_fork()
            else:
                with suppress(RuntimeError):  # the loop has closed, so nobody waits
                    future.get_loop().call_soon_threadsafe(
                        set_outcome, future, (None, fork_error())
                    )

    def post(self, pending: PendingRequest, future: RequestFuture | asyncio.Future[Any]) -> None:
        """Queue a request, and complete `future` when it has finished."""
        self._futures[pending] = future
        try:
            pending.post()
        except Exception:
            self._futures.pop(pending, None)
            raise

    def run(self) -> None:
        while self._complete_next():
            pass
        del self._queue  # otherwise the session could be freed only after `join` has returned

    def _complete_next(self) -> bool:
        """Wait for requests to finish or expire, and complete their futures. False: no more."""
        report = self._queue.take_finished()
        if report is None:
            return False
        finished, overdue = report
        self._deliver(
            [(pending, _outcome(pending)) for pending in finished if pending in self._futures]
        )
        if overdue:
            self._expire_overdue()
        return True

    def _expire_overdue(self) -> None:
        """Fail the requests whose deadline has passed, and have the queue watch the next one."""
        waiting = list(self._futures)
        self._deliver(
            [(pending, (None, pending.expire())) for pending in waiting if pending.overdue]
        )
        if deadlines := [pending.deadline for pending in waiting if pending in self._futures]:
            self._queue.watch_deadline(min(deadlines))

    def _deliver(self, outcomes: list[tuple[PendingRequest, _Outcome]]) -> None:
        """Complete the futures. Those of one event loop get one call on that loop together."""
        by_loop = defaultdict(list)
        for pending, outcome in outcomes:
            future = self._futures.get(pending)
            if isinstance(future, RequestFuture):
                # A callback may raise these, and a future catches only Exception.
                with suppress(SystemExit, KeyboardInterrupt):
                    future.complete(outcome)
            elif future is not None:
                by_loop[future.get_loop()].append((future, outcome))
            self._futures.pop(pending, None)  # only now, or a fork in between would miss it
        for loop, completed in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(_set_all, completed)


def _after_fork() -> None:
    for thread in _completion_threads:
        thread.fail_after_fork()


_completion_threads: weakref.WeakSet[CompletionThread] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
