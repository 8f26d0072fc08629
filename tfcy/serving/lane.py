"""`Lane`: the queue and the threads that run one signature for a server."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import Any

import numpy as np

from tfcy import _threads, dtypes
from tfcy._op_effects import Effect
from tfcy.batcher import Batcher, _can_merge
from tfcy.errors import OpError
from tfcy.models.signature import Signature
from tfcy.serving.options import Options
from tfcy.specs import TensorSpec

_MOST_WORKERS = 16
# Handing a run to a thread and back costs about this much, so a shorter one stays on the loop.
_QUICK_SECONDS = 200e-6
_SLOW_SECONDS = 10 * _QUICK_SECONDS
_BAN_FACTOR = 100  # so slow runs hold the loop for at most a hundredth of the time
_MOST_TRIAL_ELEMENTS = 1 << 24


class _Unmerged(Batcher):
    _merges = False


class Lane:
    def __init__(self, signature: Signature, options: Options) -> None:
        self._effects = signature._effects()
        self._may_not_end = bool(self._effects & (Effect.UNBOUNDED | Effect.BLOCKS))
        if self._may_not_end and options.timeout:
            signature = signature._with_timeout(options.timeout)
        self.signature = signature
        self.inputs = dict(signature.inputs)
        self._columns = [key for key, spec in self.inputs.items() if spec.shape == (None, 1)]
        self.takes_one_row = not self._effects & Effect.WRITES and all(
            type(spec) is TensorSpec and (spec.shape or ())[:1] == (1,)
            for spec in self.inputs.values()
        )
        self._quick_bytes = -1.0  # inputs up to this size run on the event loop
        self._banned_until = 0.0

        workers = min(_threads._default_size(), _MOST_WORKERS)
        settings = {"workers": workers, "max_queue": options.max_queue, **(options.batching or {})}
        if settings.pop("pad", False):
            settings["pad_value"] = {
                key: _zero(spec) for key, spec in self.inputs.items() if type(spec) is TensorSpec
            }
        self._merges = options.batching is not None and _can_merge(signature._plan)
        if self._merges:
            self._batcher = Batcher(signature, **settings)
        else:
            self._batcher = _Unmerged(
                signature, max_queue=settings["max_queue"], workers=settings["workers"]
            )

    def try_out(self) -> None:
        """Have TensorFlow optimize the graph now, and see how long a small call takes."""
        shapes = {
            key: [1 if size is None else size for size in spec.shape or ()]
            for key, spec in self.inputs.items()
        }
        if (
            self._effects & (Effect.WRITES | Effect.KEEPS_INPUT)
            or any(type(spec) is not TensorSpec for spec in self.inputs.values())
            or sum(map(math.prod, shapes.values())) > _MOST_TRIAL_ELEMENTS
        ):
            return
        inputs = {k: np.full(shapes[k], _zero(s), s.dtype) for k, s in self.inputs.items()}
        with suppress(OpError):  # zeros need not be valid, and the optimizing comes first
            (self.signature._with_timeout(0.1) if self._may_not_end else self.signature)(inputs)
            if not self._merges and self.signature.executor != "pool":
                seconds = min(self._time(inputs) for _ in range(3))
                if seconds < _QUICK_SECONDS and (nbytes := _size(inputs)) < math.inf:
                    self._quick_bytes = nbytes * _QUICK_SECONDS / seconds

    async def run(self, inputs: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        """As in TensorFlow Serving, a vector may stand for a column, and then gets vectors."""
        vectors = [key for key in self._columns if getattr(inputs.get(key), "ndim", 0) == 1]
        if vectors:
            inputs = {**inputs, **{key: inputs[key][:, None] for key in vectors}}
        start = time.perf_counter()
        if _size(inputs) <= self._quick_bytes and start > self._banned_until:
            try:
                outputs = self.signature(inputs)
            finally:
                if (seconds := time.perf_counter() - start) > _SLOW_SECONDS:
                    self._banned_until = start + seconds * _BAN_FACTOR
        else:
            outputs = await self._batcher.run_async(inputs, timeout=timeout)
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

    def _time(self, inputs: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.signature(inputs)
        return time.perf_counter() - start


def _zero(spec: TensorSpec) -> Any:
    return b"" if spec.dtype == dtypes.string else np.zeros((), spec.dtype)


def _size(inputs: dict[str, Any]) -> float:
    """Return the bytes of the inputs, or infinity if those say nothing about the work."""
    total = 0
    for value in inputs.values():
        if type(value) is not np.ndarray or value.dtype.hasobject or not value.size:
            return math.inf
        total += value.nbytes
    return total
