"""`Lane`: the queue and the threads that run one signature for a server."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._ir.op_effects import CHANGES, MAY_CHANGE, MAY_WRITE, Effect
from tfcy._libtf import threads
from tfcy.batcher import DEFAULT_BATCH_SIZE, Batcher
from tfcy.errors import CancelledError, OpError
from tfcy.models.assembly import CANNOT_PLACE
from tfcy.models.signature import Signature
from tfcy.serving.budget import Claim
from tfcy.serving.options import Options
from tfcy.serving.quick import QUICK_SECONDS, QuickRunner, size_of
from tfcy.specs import TensorSpec

_log = logging.getLogger("tfcy.serving")
_MOST_WORKERS = 16
_MOST_TRIAL_ELEMENTS = 1 << 24


class _Unmerged(Batcher):
    _merges = False


class Lane:
    def __init__(self, signature: Signature, options: Options) -> None:
        self._effects = signature._effects
        self._may_not_end = bool(self._effects & (Effect.UNBOUNDED | Effect.BLOCKS))
        if self._may_not_end and options.timeout:
            signature = signature._with_timeout(options.timeout)
        self.signature = signature
        self.inputs = dict(signature.inputs)
        self._columns = [key for key, spec in self.inputs.items() if spec.shape == (None, 1)]
        self.takes_one_row = not self._effects & MAY_WRITE and all(
            type(spec) is TensorSpec and (spec.shape or ())[:1] == (1,)
            for spec in self.inputs.values()
        )
        self._quick: QuickRunner | None = None

        workers = min(threads._default_size(), _MOST_WORKERS)
        settings = {"workers": workers, **(options.batching or {})}
        settings["max_queue"] = min(settings.get("max_queue", math.inf), options.max_queue)
        self._assume_independent = bool(settings.get("assume_independent"))
        if settings.pop("pad", False):
            settings["pad_value"] = {
                key: _zero(spec) for key, spec in self.inputs.items() if type(spec) is TensorSpec
            }
        if options.batching is not None and _can_merge(signature, self._assume_independent):
            self._batcher = Batcher(signature, **settings)
            self._merge_rows = settings.get("max_batch_size", DEFAULT_BATCH_SIZE)
            shaping = ("max_wait", "allowed_batch_sizes", "pad_value")
            self._needs_batcher = any(map(settings.get, shaping))
        else:
            kept = {key: settings[key] for key in ("max_queue", "workers")}
            self._batcher = _Unmerged(signature, **kept)
            self._merge_rows, self._needs_batcher = 0, False

    def try_out(self) -> None:
        """Have TensorFlow optimize the graph now, and see how long a small call takes."""
        shapes = {
            key: [1 if size is None else size for size in spec.shape or ()]
            for key, spec in self.inputs.items()
        }
        if (
            self._effects & MAY_CHANGE
            or any(type(spec) is not TensorSpec for spec in self.inputs.values())
            or sum(map(math.prod, shapes.values())) > _MOST_TRIAL_ELEMENTS
        ):
            return
        inputs = {k: np.full(shapes[k], _zero(s), s.dtype) for k, s in self.inputs.items()}
        try:
            (self.signature._with_timeout(0.1) if self._may_not_end else self.signature)(inputs)
            # An integer is often a size, and then the trial says nothing about other values.
            is_plain = all(spec.dtype.kind in "fb" for spec in self.inputs.values())
            stays_here = self.signature.backend == "compiled" or self.signature.executor != "pool"
            if is_plain and stays_here and not self._may_not_end and not self._needs_batcher:
                seconds = min(self._time(inputs) for _ in range(5))
                if seconds < QUICK_SECONDS and size_of(inputs) < math.inf:
                    self._quick = QuickRunner(
                        self.signature, inputs, seconds, self._merge_rows, self._assume_independent
                    )
        except OpError as error:  # zeros need not be valid, and the optimizing comes first
            if CANNOT_PLACE.search(error.message):
                raise

    async def run(self, inputs: dict[str, Any], claim: Claim) -> dict[str, Any]:
        """As in TensorFlow Serving, a vector may stand for a column, and then gets vectors."""
        vectors = self._columns and [
            k for k in self._columns if getattr(inputs.get(k), "ndim", 0) == 1
        ]
        if vectors:
            inputs = {**inputs, **{key: inputs[key][:, None] for key in vectors}}
        future = self._quick and self._quick.submit(inputs)
        outputs: dict[str, Any] = await (future or self._run_queued(inputs, claim))
        if vectors and len(vectors) == len(inputs):
            column = inputs[vectors[0]].shape
            return {
                key: value[:, 0] if getattr(value, "shape", None) == column else value
                for key, value in outputs.items()
            }
        return outputs

    def queued(self) -> int:
        return self._batcher.stats().queued

    def close(self) -> None:
        self._batcher.close(cancel_futures=True)

    async def _run_queued(self, inputs: dict[str, Any], claim: Claim) -> Any:
        call = self._batcher.run_async(inputs, timeout=claim.time_left())
        if claim.wait_for_departure is None:
            return await call
        tasks = asyncio.ensure_future(call), asyncio.ensure_future(claim.wait_for_departure())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not tasks[0].done():
                raise CancelledError("the client has gone")
            return tasks[0].result()
        finally:
            for task in tasks:
                task.cancel()
            del tasks, task  # they may hold the error, whose traceback holds this frame

    def _time(self, inputs: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.signature(inputs)
        return time.perf_counter() - start


def _can_merge(signature: Signature, assume_independent: bool) -> bool:
    check = signature._plan.merge_check
    may_merge = not check.refusal() and not signature._effects & CHANGES
    if may_merge and (check.open_ranks or check.allows((), assume_independent)):
        return True
    _log.info("signature %r is not batched. %s", signature.name, ascii(check.explain())[1:-1])
    return False


def _zero(spec: TensorSpec) -> Any:
    return b"" if spec.dtype == dtypes.string else np.zeros((), spec.dtype)
