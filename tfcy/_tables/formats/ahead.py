"""Makes calls on other threads, a few ahead of the caller who takes their results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def map_ahead(
    function: Callable[..., _Item],
    arguments: Iterable[Any],
    threads: int,
    count: int,
    stop: Event | None = None,
) -> Generator[_Item]:
    """Yield the result of each call in order, while other threads make the next `count`.

    At the end, `stop` is set, so that an error or Ctrl-C need not wait for calls that take long.
    """
    pending: deque[Future[_Item]] = deque()
    pool = ThreadPoolExecutor(threads, "tfcy tables")
    try:
        for future in _submitted(pool, function, arguments):
            pending.append(future)
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if stop is not None:
            stop.set()
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[..., _Item], arguments: Iterable[Any]
) -> Generator[Future[_Item]]:
    """Yield a future for each call. An error in `arguments` waits its turn, as a last future."""
    try:
        for items in arguments:
            yield pool.submit(function, *items)
    except Exception as error:
        failed: Future[_Item] = Future()
        failed.set_exception(error)
        yield failed
