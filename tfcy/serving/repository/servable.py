"""`Servable`, one loaded version of a model."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tfcy._batching.queue import RunLimit
from tfcy._batching.tally import Tally
from tfcy._messages import list_names
from tfcy._tensorflow import locate
from tfcy.batcher import BatcherStats
from tfcy.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tfcy.models.loader import load
from tfcy.models.outline import DEFAULT_SIGNATURE
from tfcy.models.signature import Signature
from tfcy.models.standalone.context import why_needs_session
from tfcy.serving.options import Options
from tfcy.serving.repository.signature_queue import SignatureQueue


class Servable:
    """A loaded version of a model, with a queue for each of its signatures.

    It closes only once no request uses it. After a successful `acquire`, use it in a `with` block,
    whose end releases it.
    """

    def __init__(
        self,
        name: str,
        version: int,
        path: Path,
        options: Options,
        run_limit: RunLimit | None = None,
    ) -> None:
        self.name, self.version, self.path, self.options = name, version, path, options
        self.model = load(path, **options.load_options)
        self._queues: dict[str, SignatureQueue] = {}
        self._filtered: dict[tuple[str, frozenset[str]], SignatureQueue] = {}
        self._queues_lock = threading.Lock()
        self._run_limit = run_limit
        self.warm_up_seconds = 0.0
        self._lock = threading.Lock()
        self._users = 0
        self._retired = False
        self._unused = threading.Event()

    def acquire(self) -> bool:
        """Count one more user, or return False if the version is closing."""
        with self._lock:
            if self._retired:
                return False
            self._users += 1
            return True

    def __enter__(self) -> Servable:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._retired and not self._users:
                self._unused.set()

    def signature(self, name: str) -> Signature:
        """Return a signature by name. The empty name stands for the default one."""
        if not name and self.model._default is not None:
            return self.model._default
        name = name or DEFAULT_SIGNATURE
        if name not in self.model.signatures:
            raise FailedPreconditionError(
                f"Serving signature key {name!r} not found; the model has "
                f"{list_names(self.model.signatures)}"
            )
        return self.model.signatures[name]

    def existing_queue(self, signature_name: str) -> SignatureQueue | None:
        return self._queues.get(signature_name)

    async def find_queue(
        self, signature_name: str, output_filter: Sequence[str] = ()
    ) -> SignatureQueue:
        """Return the queue for a signature, or for some of its outputs.

        Making a new queue compiles the signature, so that is done on a thread.
        """
        signature = self.signature(signature_name)
        queue = self._queues.get(signature.name)
        if output_filter:
            wanted = frozenset(output_filter)
            if len(wanted) < len(output_filter):
                raise InvalidArgumentError("output_filter names an output twice")
            if wanted != signature.outputs.keys():
                queue = self._filtered.get((signature.name, wanted))
                return queue or await asyncio.to_thread(self._filtered_queue, signature, wanted)
        return queue or await asyncio.to_thread(self.queue, signature_name)

    def queue(self, signature_name: str) -> SignatureQueue:
        """Return a signature's queue, and make it on this thread if it is new."""
        signature = self.signature(signature_name)
        with self._queues_lock:
            if signature.name not in self._queues:
                self._queues[signature.name] = self._new_queue(signature)
            if signature is self.model._default:
                self._queues[""] = self._queues[signature.name]
        return self._queues[signature.name]

    def stats(self) -> list[BatcherStats]:
        return [stats for queue in self._all_queues() for stats in queue.stats()]

    def tallies(self) -> list[Tally]:
        return [tally for queue in self._all_queues() for tally in queue.tallies()]

    def queued(self) -> int:
        return sum(stats.queued for stats in self.stats())

    def close(self) -> None:
        """Take no more users, wait for those there are, and free the model."""
        with self._lock:
            self._retired = True
            if not self._users:
                self._unused.set()
        self._unused.wait()
        self.model.close()  # This comes first, since it stops any run whose client has gone.
        with self._queues_lock:
            for queue in self._all_queues():
                queue.close()

    def _all_queues(self) -> set[SignatureQueue]:
        return {*self._queues.copy().values(), *self._filtered.copy().values()}

    def _filtered_queue(self, signature: Signature, wanted: frozenset[str]) -> SignatureQueue:
        key, limit = (signature.name, wanted), self.options.max_output_filters
        with self._queues_lock:
            if key not in self._filtered:
                if unknown := wanted - signature.outputs.keys():
                    raise InvalidArgumentError(
                        f"output_filter has {list_names(sorted(unknown))}; the outputs are "
                        f"{list_names(signature.outputs)}"
                    )
                if len(self._filtered) >= limit:  # TensorFlow never frees the graph of a filter.
                    raise ResourceExhaustedError(
                        f"this version has served its limit of {limit} distinct output filters; "
                        "use one of those, or none"
                    )
                self._filtered[key] = self._new_queue(signature.select(*sorted(wanted)))
            return self._filtered[key]

    def _new_queue(self, signature: Signature) -> SignatureQueue:
        """Make a queue, and hand the model to TensorFlow if the signature needs that."""
        if not (reason := why_needs_session(signature)):
            return SignatureQueue(signature, self.options, self._run_limit)
        if not locate.is_installed():
            raise UnimplementedError(
                f"{reason}, so signature {signature.name!r} needs TensorFlow, which this server "
                "lacks. Install it there with `pip install tensorflow`"
            )
        with ExitStack() as paused:
            for queue in self._all_queues():
                paused.enter_context(queue.off_the_event_loop())
            return SignatureQueue(signature, self.options, self._run_limit)
