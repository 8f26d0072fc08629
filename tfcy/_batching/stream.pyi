from collections.abc import Generator, Iterable, Iterator
from threading import Thread
from typing import Any

from tfcy._batching.queue import Queue
from tfcy._run.plan import Plan

MAX_WORKERS: int

def start_workers(queue: Queue, count: int) -> list[Thread]: ...
def stream(
    plan: Plan, iterable: Iterable[object], workers: int, prefetch: int | None, copy: bool | None
) -> Generator[Any]: ...
def results(
    plan: Plan, items: Iterator[object], workers: int, prefetch: int, copy: bool
) -> Generator[Any]: ...
def drain(queue: Queue) -> None: ...
