"""Runs short calls on the event loop, because handing them to a thread would take longer."""

from __future__ import annotations

import asyncio
import math
import time
from typing import Any

import numpy as np

from tfcy._batching.futures import set_outcome
from tfcy._batching.merge import run_merged
from tfcy._batching.tally import Tally
from tfcy.batcher import BatcherStats
from tfcy.models.signature import Signature

Values = dict[str, Any]

HANDOVER_SECONDS = 200e-6  # About what it costs to hand a run to a thread and back.
# Runs that turn out slower may hold the loop for a tenth of the time, averaged over a second.
_PAUSE_FACTOR = 10
_WINDOW_SECONDS = 1
_LARGEST_GROUP = 128
_INSTANT_SECONDS = 20e-6  # Merging calls that are shorter than this saves nothing.


class EventLoopRunner:
    """Runs short, stateless calls of one signature on the event loop.

    A call of `sample` took `seconds`, from which the time of other calls is estimated by their
    size.

    The calls that arrive in one iteration of the loop run one after another, which keeps their code
    in the CPU's cache. If `merge_rows` is not 0, they are merged into runs of up to that many rows.
    """

    def __init__(
        self,
        signature: Signature,
        sample: Values,
        seconds: float,
        merge_rows: int,
        assume_independent: bool,
    ) -> None:
        self._signature = signature
        self._assume_independent = assume_independent
        self.max_bytes = size_of(sample) * HANDOVER_SECONDS / seconds
        self.paused_until = 0.0
        self.is_instant = not merge_rows or seconds < _INSTANT_SECONDS
        self._merge_rows = merge_rows
        self.tally = Tally(merge_rows)
        specs = signature.inputs.items()
        self._inputs_with_rows = [key for key, spec in specs if (spec.shape or [None])[0] is None]
        self._groups: dict[Any, list[tuple[Values, asyncio.Future[Values]]]] = {}

    def submit(self, inputs: Values) -> asyncio.Future[Values] | None:
        """Schedule a call, or return None if it might hold up the loop for too long."""
        if size_of(inputs) > self.max_bytes or time.monotonic() < self.paused_until:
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

    def pause(self, start: float, excess: float) -> None:
        """Decline calls for a while, after a run at `start` took `excess` seconds too long."""
        self.paused_until = max(self.paused_until, start - _WINDOW_SECONDS) + excess * _PAUSE_FACTOR

    def record(self, rows: int, seconds: float) -> None:
        """Count a successful run of one request, whose first dimension was `rows`."""
        self.tally.add(rows if self._inputs_with_rows else 1, seconds)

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
            self.tally.add(self._count_rows(inputs), seconds)
        return results

    def _run_alone(self, inputs: Values, future: asyncio.Future[Values]) -> None:
        start = time.monotonic()
        try:
            result = self._signature(inputs)
        except Exception as error:
            set_outcome(future, (None, error.with_traceback(None)))
        else:
            self.tally.add(self._count_rows(inputs), time.monotonic() - start)
            set_outcome(future, (result, None))

    def _count_rows(self, inputs: Values) -> int:
        for key in self._inputs_with_rows:
            if key in inputs and inputs[key].ndim:
                return len(inputs[key])
        return 1


def size_of(inputs: Values) -> float:
    """Return the bytes of the inputs, or infinity if the time of a run may not follow them."""
    total = 0
    for value in inputs.values():
        if type(value) is not np.ndarray or value.dtype.hasobject or not value.size:
            return math.inf
        total += value.nbytes
    return total
