"""Gives the variables and tables of a model in a session their values."""

from __future__ import annotations

from collections.abc import Iterator

from tfcy._ir.names import full_name
from tfcy.errors import DataLossError, OpError, OutOfRangeError, _in_context
from tfcy.models.definition import Assignment, ModelDefinition
from tfcy.session import Session

_BATCH_BYTES = 32 << 20  # A run holds its values twice: as they were read, and as TensorFlow's.


def run_set_up(session: Session, definition: ModelDefinition) -> None:
    graph = session.graph
    feeds = {graph.get_tensor_by_name(full_name(k)): v for k, v in definition.restore_feeds.items()}
    try:
        session._run_untimed(definition.restore, feeds)
        for batch in _batches(definition.assignments):
            values = {
                graph.get_tensor_by_name(item.placeholder): item.value.read() for item in batch
            }
            session._run_untimed([item.op for item in batch], values)
    except OpError as error:
        source = definition.checkpoint and f" from {str(definition.checkpoint.prefix)!r}"
        if isinstance(error, OutOfRangeError | DataLossError):
            error = DataLossError(f"a file is truncated or corrupt, so copy it again ({error})")
        raise _in_context(error, f"cannot restore the variables{source or ''}") from None
    try:
        session._run_untimed(definition.initialize, {})
    except OpError as error:
        raise _in_context(error, "cannot initialize the model's tables and assets") from None
    if not definition.set_up_ops():
        # Any run places the whole graph, and so shows an op that would fail every call.
        trivial = next((n for n in graph._handle.nodes() if n.type in ("Const", "NoOp")), None)
        if trivial is not None and not trivial.control_inputs():
            session._run_untimed(graph._operation(trivial), {})


def _batches(assignments: list[Assignment]) -> Iterator[list[Assignment]]:
    batch: list[Assignment] = []
    size = 0
    for item in assignments:
        if batch and size + item.value.nbytes > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.value.nbytes
    if batch:
        yield batch
