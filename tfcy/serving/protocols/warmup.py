"""Runs a new version before it takes traffic."""

from __future__ import annotations

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

from google.protobuf.message import DecodeError

from tfcy._formats.records import read_records
from tfcy._tensorflow import locate
from tfcy.errors import (
    DataLossError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
    _in_context,
)
from tfcy.models.standalone.context import why_needs_session
from tfcy.serving import messages
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.protocols import inference
from tfcy.serving.repository.servable import Servable

_log = logging.getLogger("tfcy.serving")
RECORDS = Path("assets.extra", "tf_serving_warmup_requests")
MAX_RECORDS = 1000
_METHODS = {
    "predict_log": inference.predict,
    "classify_log": inference.classify,
    "regress_log": inference.regress,
    "multi_inference_log": inference.multi_inference,
}


def warm_up(servable: Servable) -> None:
    """Prepare each signature, and replay the version's recorded requests."""
    start = time.monotonic()
    _prepare_signatures(servable)
    file = servable.path / RECORDS
    if servable.options.warm_up and file.is_file():
        try:
            records = _read_records(file)
            with ThreadPoolExecutor(1) as thread:  # The calling thread may have an event loop.
                thread.submit(asyncio.run, _replay(servable, records)).result()
        except OpError as error:
            raise _in_context(error, f"warming up with {RECORDS}") from None
    servable.warm_up_seconds = time.monotonic() - start


def _prepare_signatures(servable: Servable) -> None:
    """Make each signature's queue. Raise if the default signature, or every one, cannot run.

    A further signature that would hand the model to TensorFlow waits for its first request.
    """
    failures = {}
    default = servable.model._default
    for name, signature in servable.model.signatures.items():
        try:
            if signature is not default and (reason := why_needs_session(signature)):
                _log_need(servable, name, reason)
                continue
            queue = servable.queue(name)
            if servable.options.warm_up:
                queue.warm_up()
        except OpError as error:
            failures[name] = error.with_traceback(None)
    if default is not None and default.name in failures:
        raise failures[default.name]
    if len(failures) == len(servable.model.signatures):
        raise next(iter(failures.values()), InvalidArgumentError("the model has no signature"))


def _log_need(servable: Servable, name: str, reason: str) -> None:
    if locate.is_installed():
        level, outcome = logging.INFO, "loads TensorFlow on its first request"
    else:
        level, outcome = logging.WARNING, "cannot be served, since TensorFlow is not installed"
    _log.log(level, "signature %r of %r %s: %r", name, servable.name, outcome, reason)


def _read_records(file: Path) -> list[bytes]:
    with closing(read_records(file)) as all_records:
        records = list(islice(all_records, MAX_RECORDS + 1))
    if len(records) > MAX_RECORDS:
        raise InvalidArgumentError(f"it has more than {MAX_RECORDS} records")
    return records


async def _replay(servable: Servable, records: list[bytes]) -> None:
    for i, record in enumerate(records):
        try:
            log = messages.PredictionLog.FromString(record)
        except (DecodeError, UnicodeDecodeError):
            raise DataLossError(f"record {i} is not a PredictionLog") from None
        kind = log.WhichOneof("log_type")
        if kind not in _METHODS:
            raise UnimplementedError(f"record {i} has the unsupported log_type {kind}")
        try:
            for _ in range(servable.options.warm_up_iterations):
                reservation = Reservation(Budget(servable.options), None)
                await _METHODS[kind](servable, getattr(log, kind).request, reservation)
        except OpError as error:
            raise _in_context(error, f"record {i}") from None
