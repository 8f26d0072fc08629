"""`WorkThreads`, on which large requests are decoded and large answers encoded."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Result = TypeVar("_Result")

LARGE_BYTES = 128 << 10  # Work on this much goes to a thread, to keep the event loop free.
_HUGE_BYTES = 32 << 20


class WorkThreads:
    """Runs work that needs the GIL for most of its time.

    The event loop takes turns at the GIL with each thread, so there are only three. Huge jobs have
    one to themselves, which bounds their memory and keeps them from holding up the others.
    """

    def __init__(self) -> None:
        self._for_large = ThreadPoolExecutor(2, "tfcy large")
        self._for_huge = ThreadPoolExecutor(1, "tfcy huge")

    async def run(self, nbytes: int, work: Callable[[], _Result]) -> _Result:
        pool = self._for_large if nbytes < _HUGE_BYTES else self._for_huge
        job = [work]
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, _run, job)
        finally:
            job.clear()  # A cancelled job stays in the pool's queue, but its data need not.


def _run(job: list[Callable[[], _Result]]) -> _Result:
    try:
        return job.pop()()
    except Exception as error:
        # The frames hold all that was parsed, and an error may live until a collection.
        link: BaseException | None = error
        while link is not None:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        raise
