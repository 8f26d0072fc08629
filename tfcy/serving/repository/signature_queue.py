"""`SignatureQueue`, which runs the requests for one signature."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._batching.queue import RunLimit
from tfcy._batching.tally import Tally
from tfcy._ir.op_effects import CHANGES, MAY_CHANGE, MAY_WRITE, Effect
from tfcy._platform.cpus import usable_cpus
from tfcy.batcher import DEFAULT_BATCH_SIZE, Batcher, BatcherStats
from tfcy.errors import CancelledError, OpError, _is_placement_failure
from tfcy.models.signature import Signature
from tfcy.serving.budget import Reservation
from tfcy.serving.options import Options
from tfcy.serving.repository.event_loop_runner import EventLoopRunner
from tfcy.serving.repository.inline_runner import HANDOVER_SECONDS, size_of
from tfcy.specs import TensorSpec

_log = logging.getLogger("tfcy.serving")
_MAX_WORKERS = 16
_NO_TIMEOUT = 1e8
_MAX_TRIAL_ELEMENTS = 1 << 24


class _ServerBatcher(Batcher):
    """A `Batcher` that can run requests unmerged, and share a limit on runs with others."""

    def __init__(
        self, signature: Signature, merges: bool, run_limit: RunLimit | None, **settings: Any
    ) -> None:
        self._merges, self._run_limit = merges, run_limit
        super().__init__(signature, **settings)


class SignatureQueue:
    """Runs a signature's requests on a batcher's threads, or short ones on the event loop."""

    def __init__(self, signature: Signature, options: Options, run_limit: RunLimit | None) -> None:
        self._effects = signature._effects
        self._may_not_end = bool(self._effects & (Effect.UNBOUNDED | Effect.BLOCKS))
        can_stop = options.timeout or options.load_options.get("executor") != "single"
        if self._may_not_end and can_stop:  # Only a run with a timeout can be stopped.
            signature = signature._with_timeout(options.timeout or _NO_TIMEOUT)
        self.signature = signature
        self.inputs = dict(signature.inputs)
        # A request may give a vector for these inputs.
        self.columns = [key for key, spec in self.inputs.items() if spec.shape == (None, 1)]
        self.takes_one_row = not self._effects & MAY_WRITE and all(
            type(spec) is TensorSpec and (spec.shape or ())[:1] == (1,)
            for spec in self.inputs.values()
        )
        self.only_float_input = _only_float_input(self.inputs)
        self.loop_runner: EventLoopRunner | None = None
        self._start_batcher(options, run_limit)

    def _start_batcher(self, options: Options, run_limit: RunLimit | None) -> None:
        signature = self.signature
        # With one thread, a slow request would hold up all the others.
        workers = min(max(usable_cpus(), 2), _MAX_WORKERS)
        settings = {"workers": workers, **(options.batching or {})}
        settings["max_queue"] = min(settings.get("max_queue", math.inf), options.max_queue)
        self._assume_independent = bool(settings.get("assume_independent"))
        settings.pop("thread_pool_name", None)
        if settings.pop("pad", False):
            settings["pad_value"] = {
                key: _zero(spec) for key, spec in self.inputs.items() if type(spec) is TensorSpec
            }
        if options.batching is not None and _can_merge(signature, self._assume_independent):
            self._batcher = _ServerBatcher(signature, True, run_limit, **settings)
            self.merge_rows = settings.get("max_batch_size", DEFAULT_BATCH_SIZE)
            # The event loop's runner neither waits for more requests nor pads.
            batcher_only = ("max_wait", "allowed_batch_sizes", "pad_value")
            self._needs_batcher = any(map(settings.get, batcher_only))
        else:
            kept = {key: settings[key] for key in ("max_queue", "workers")}
            self._batcher = _ServerBatcher(signature, False, run_limit, **kept)
            self.merge_rows = 0
            self._needs_batcher = False

    def warm_up(self) -> None:
        """Run the signature on zeros, so that TensorFlow optimizes the graph before any request."""
        inputs = self._zero_inputs()
        if inputs is None or self._effects & MAY_CHANGE:
            return
        signature = self.signature._with_timeout(0.1) if self._may_not_end else self.signature
        try:
            signature(inputs)
            self.loop_runner = self._make_loop_runner(inputs)
        except OpError as error:  # The model may refuse zeros, but it has been optimized by then.
            if _is_placement_failure(error):
                raise

    @contextmanager
    def off_the_event_loop(self) -> Iterator[None]:
        """Run all requests on threads while the block hands the model to TensorFlow.

        The first call after that compiles the signature again, so it is made here.
        """
        if (runner := self.loop_runner) is None:
            yield
            return
        runner.paused_until = math.inf
        try:
            yield
        finally:
            with suppress(OpError):
                self.signature(self._zero_inputs())
            runner.paused_until = 0.0

    def _zero_inputs(self) -> dict[str, Any] | None:
        """Return the smallest inputs of zeros, or None if they would not be dense and small."""
        if any(type(spec) is not TensorSpec for spec in self.inputs.values()):
            return None
        shapes = {
            key: [1 if size is None else size for size in spec.shape or ()]
            for key, spec in self.inputs.items()
        }
        if sum(map(math.prod, shapes.values())) > _MAX_TRIAL_ELEMENTS:
            return None
        return {k: np.full(shapes[k], _zero(spec), spec.dtype) for k, spec in self.inputs.items()}

    def _make_loop_runner(self, sample: dict[str, Any]) -> EventLoopRunner | None:
        """Return a runner for the event loop, if calls are short and their time is predictable."""
        # Only in a compiled run without a loop does the time follow from the shapes alone.
        if self.signature.backend != "compiled" or self._may_not_end or self._needs_batcher:
            return None
        steady = None
        # An integer or a string could set a size, or be one that the kernels hand to TensorFlow.
        if any(spec.dtype.kind not in "fb" for spec in self.inputs.values()):
            steady = self.signature._plan.choice.for_steady_runs()
            if steady is None:
                return None
        seconds = min(self._time(sample) for _ in range(5))
        if seconds >= HANDOVER_SECONDS or size_of(sample) == math.inf:
            return None
        return EventLoopRunner(
            self.signature, sample, seconds, self.merge_rows, self._assume_independent, steady
        )

    def run_at_once(
        self, inputs: dict[str, Any], reservation: Reservation
    ) -> dict[str, Any] | None:
        """Return the outputs of a short call that cannot run in a group, or else None."""
        runner = self.loop_runner
        if runner is None or runner.takes_groups or not runner.is_instant:
            return None
        reservation.time_left()
        return runner.run_at_once(inputs)

    def run(self, inputs: dict[str, Any], reservation: Reservation) -> Awaitable[dict[str, Any]]:
        seconds = reservation.time_left()
        if self.loop_runner is not None:
            future = self.loop_runner.submit(inputs)
            if future is not None:
                return future
        return self._run_queued(inputs, seconds, reservation)

    def stats(self) -> list[BatcherStats]:
        stats = [self._batcher.stats()]
        if self.loop_runner is not None:
            stats.append(self.loop_runner.stats())
        return stats

    def tallies(self) -> list[Tally]:
        on_threads = self._batcher._queue.tally
        return [on_threads] if self.loop_runner is None else [on_threads, self.loop_runner.tally]

    def close(self) -> None:
        self._batcher.close(cancel_futures=True)

    async def _run_queued(
        self, inputs: dict[str, Any], seconds: float | None, reservation: Reservation
    ) -> Any:
        """Run a request on the batcher, and cancel it if its client disconnects."""
        call = self._batcher.run_async(inputs, timeout=seconds)
        if reservation.wait_for_disconnect is None:
            return await call
        tasks = (
            asyncio.ensure_future(call),
            asyncio.ensure_future(reservation.wait_for_disconnect()),
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not tasks[0].done():
                raise CancelledError("the client has gone")
            return tasks[0].result()
        finally:
            for task in tasks:
                task.cancel()
            del tasks, task  # They may hold the error, whose traceback holds this frame.

    def _time(self, inputs: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.signature(inputs)
        return time.perf_counter() - start


def _only_float_input(specs: dict[str, TensorSpec]) -> tuple[str, int] | None:
    """Return the input's name and item size, if it is the only one and is dense float32 or 64."""
    if len(specs) != 1:
        return None
    [(key, spec)] = specs.items()
    if type(spec) is not TensorSpec or spec.dtype.char not in "fd":
        return None
    return key, spec.dtype.itemsize


def _can_merge(signature: Signature, assume_independent: bool) -> bool:
    """Tell whether a signature's requests may be merged, and log the reason if not."""
    check = signature._plan.merge_check
    may_merge = not check.cannot_merge_reason() and not signature._effects & CHANGES
    if may_merge and (check.open_ranks or check.allows((), assume_independent)):
        return True
    _log.info("signature %r is not batched. %s", signature.name, ascii(check.explain())[1:-1])
    return False


def _zero(spec: TensorSpec) -> Any:
    return b"" if spec.dtype == dtypes.string else np.zeros((), spec.dtype)
