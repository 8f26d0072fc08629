"""Runs short calls on the event loop, because handing them to a thread would take longer."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from tfcy._backends.executable import Executable
from tfcy._batching.futures import set_outcome
from tfcy._batching.merge import run_merged
from tfcy._batching.tally import Tally
from tfcy.batcher import BatcherStats
from tfcy.models.signature import Signature
from tfcy.serving.repository.inline_runner import HANDOVER_SECONDS, InlineRunner

Values = dict[str, Any]

_LARGEST_GROUP = 128
_INSTANT_SECONDS = 20e-6  # Merging calls that are shorter than this saves nothing.


class EventLoopRunner(InlineRunner):
    """Runs short, stateless calls of one signature on the event loop.

    The calls that are submitted in one iteration of the loop run one after another, which keeps
    their code in the CPU's cache. If `merge_rows` is not 0, they are merged into runs of up to that
    many rows.

    With a `steady` executable, which may decline a call, calls can only be run at once.
    """

    def __init__(
        self,
        signature: Signature,
        sample: Values,
        seconds: float,
        merge_rows: int,
        assume_independent: bool,
        steady: Executable | None = None,
    ) -> None:
        executable = steady or signature._plan.executable
        super().__init__(signature, executable, Tally(merge_rows), sample, seconds)
        self._signature = signature
        self._assume_independent = assume_independent
        self.is_instant = not merge_rows or seconds < _INSTANT_SECONDS
        self.takes_groups = steady is None
        self._merge_rows = merge_rows
        self._groups: dict[Any, list[tuple[Values, asyncio.Future[Values]]]] = {}

    def submit(self, inputs: Values) -> asyncio.Future[Values] | None:
        """Schedule a call, or return None if it might hold up the loop for too long."""
        if not self.takes_groups or not self.accepts(inputs):
            return None
        loop = asyncio.get_running_loop()
        if (group := self._groups.get(loop)) is None:
            group = self._groups[loop] = []
            loop.call_soon(self._run_group, loop)
        elif len(group) >= _LARGEST_GROUP:
            return None
        future = loop.create_future()
        group.append((inputs, future))
        return future

    def _run_group(self, loop: asyncio.AbstractEventLoop) -> None:
        group = self._groups.pop(loop)
        start = time.monotonic()
        try:
            results = self._run_together([inputs for inputs, _ in group])
        except Exception:  # Run each alone, so that only the call at fault fails.
            for inputs, future in group:
                self._run_alone(inputs, future)
        else:
            for (_, future), result in zip(group, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
        if (excess := time.monotonic() - start - len(group) * HANDOVER_SECONDS) > 0:
            self.pause(start, excess)

    def stats(self) -> BatcherStats:
        """Return the counts in a batcher's form, with a wait of zero for every request."""
        count, sizes = self.tally.requests, self.tally.sizes()
        return BatcherStats(count, 0, 0, {k: v[0] for k, v in sizes.items()}, {0: count}, 0, 0)

    def _run_together(self, requests: list[Values]) -> list[Values]:
        plan = self._signature._plan
        if self._merge_rows:
            return run_merged(
                plan, requests, self._merge_rows, self._assume_independent, self.tally
            )
        start = time.monotonic()
        results: list[Values] = plan.run_many(requests)
        seconds = (time.monotonic() - start) / len(requests)
        for inputs in requests:
            self.record(inputs, seconds)
        return results

    def _run_alone(self, inputs: Values, future: asyncio.Future[Values]) -> None:
        start = time.monotonic()
        try:
            result = self._signature(inputs)
        except Exception as error:
            set_outcome(future, (None, error.with_traceback(None)))
        else:
            self.record(inputs, time.monotonic() - start)
            set_outcome(future, (result, None))
