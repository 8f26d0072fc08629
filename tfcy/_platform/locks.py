"""`ForkSafeLock`: a lock that a forked child never finds held by a thread that it lacks."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """A re-entrant lock for `with` statements, which is renewed in a forked child.

    If the thread that forks holds the lock, it still holds it in the child. Another thread's work
    under the lock simply stops there, so publish a result only once it is complete.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_all() -> None:
    for lock in list(_locks):
        lock._renew()


os.register_at_fork(after_in_child=_renew_all)
