"""`Request`, the form into which every protocol decodes a call of a model."""

from __future__ import annotations

from time import monotonic
from typing import Any

from tfcy._tables.columns.nested import Dense
from tfcy._tables.scoring import scores
from tfcy._tables.scoring.joining import join_runs
from tfcy.errors import InvalidArgumentError
from tfcy.serving.budget import Reservation
from tfcy.serving.repository.signature_queue import SignatureQueue
from tfcy.serving.work_threads import LARGE_BYTES

Values = dict[str, Any]

_STRING_OBJECT_BYTES = 64
_MAX_SINGLE_RUNS = 1024


class Request:
    """The inputs of one call, and the queue of the signature to run them.

    `has_instances` says that the client sent rows, which are therefore independent.
    """

    __slots__ = ("has_instances", "inputs", "queue")

    def __init__(self, queue: SignatureQueue, inputs: Values, has_instances: bool = False) -> None:
        self.queue, self.inputs, self.has_instances = queue, inputs, has_instances

    async def run(self, reservation: Reservation) -> Values:
        """Run the request, and return its outputs.

        As in TensorFlow Serving, a vector may feed an input of shape (None, 1). If all the inputs
        are such vectors, outputs of that shape are returned as vectors too.
        """
        start = monotonic()
        queue, inputs = self.queue, self.inputs
        reservation.queue = queue
        vectors = []
        for key in queue.columns:
            if getattr(inputs.get(key), "ndim", 0) == 1:
                vectors.append(key)
        if vectors:
            inputs = {**inputs, **{key: inputs[key][:, None] for key in vectors}}
        if self.has_instances and queue.takes_one_row:
            outputs = await self._run_each_row(reservation)
        else:
            at_once = queue.run_at_once(inputs, reservation)
            outputs = at_once or await queue.run(inputs, reservation)
        reservation.run_seconds += monotonic() - start
        if vectors and len(vectors) == len(inputs):
            column = inputs[vectors[0]].shape
            return {
                key: value[:, 0] if getattr(value, "shape", None) == column else value
                for key, value in outputs.items()
            }
        return outputs

    async def _run_each_row(self, reservation: Reservation) -> Values:
        """Run the instances one by one, for a model that was exported for a single row."""
        count = max(map(len, self.inputs.values()), default=0)
        if not 1 < count <= _MAX_SINGLE_RUNS:
            return await self.queue.run(self.inputs, reservation)
        runs = []
        for i in range(count):
            row = {key: value[i : i + 1] for key, value in self.inputs.items()}
            runs.append(scores.as_columns(await self.queue.run(row, reservation), 1))
        outputs = {}
        for key, column in join_runs(runs).items():
            if not isinstance(column, Dense):
                raise InvalidArgumentError(
                    f"the rows of output {key!r} do not have one shape; send one instance at a time"
                )
            outputs[key] = column.values
        return outputs


def size_in_bytes(values: Values) -> int:
    """Return the size of some values, as a measure of the work that it takes to encode them."""
    total = 0
    for value in values.values():
        if isinstance(value, tuple):  # It is sparse or ragged.
            total += size_in_bytes(value._asdict())  # type: ignore[attr-defined]
        elif value.dtype.hasobject:
            total += value.size * _STRING_OBJECT_BYTES
            total += sum(map(len, value.flat)) if total < LARGE_BYTES else 0
        else:
            total += value.nbytes
    return total
