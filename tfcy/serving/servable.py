"""`Servable`: one loaded version of a model, which closes only once nothing uses it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path

from tfcy._messages import list_names
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError
from tfcy.models.loader import load
from tfcy.models.model import DEFAULT_SIGNATURE
from tfcy.models.signature import Signature
from tfcy.serving.lane import Lane
from tfcy.serving.options import Options


class Servable:
    """Whoever has `acquire`d it uses it in a `with` block, which releases it."""

    def __init__(self, name: str, version: int, path: Path, options: Options) -> None:
        self.name, self.version, self.path, self.options = name, version, path, options
        self.model = load(path, **options.load_options)
        self._lanes: dict[str, Lane] = {}
        self._filtered: dict[tuple[str, frozenset[str]], Lane] = {}
        self._lock = threading.Lock()
        self._users = 0
        self._retired = False
        self._unused = threading.Event()

    def acquire(self) -> bool:
        with self._lock:
            self._users += not self._retired
            return not self._retired

    def __enter__(self) -> Servable:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._retired and not self._users:
                self._unused.set()

    def signature(self, name: str) -> Signature:
        if not name and self.model._default is not None:
            return self.model._default
        name = name or DEFAULT_SIGNATURE
        if name not in self.model.signatures:
            raise FailedPreconditionError(
                f"Serving signature key {name!r} not found; the model has "
                f"{list_names(self.model.signatures)}"
            )
        return self.model.signatures[name]

    def lane(self, signature_name: str, output_filter: Sequence[str] = ()) -> Lane:
        signature = self.signature(signature_name)
        if output_filter:
            if len(wanted := frozenset(output_filter)) < len(output_filter):
                raise InvalidArgumentError("output_filter names an output twice")
            if wanted != signature.outputs.keys():
                return self._filtered_lane(signature, wanted)
        if signature.name not in self._lanes:
            with self._lock:
                if signature.name not in self._lanes:
                    self._lanes[signature.name] = Lane(signature, self.options)
        return self._lanes[signature.name]

    def queued(self) -> int:
        return sum(lane.queued() for lane in self._all_lanes())

    def close(self) -> None:
        """Take no more users, wait for those there are, and free the model."""
        with self._lock:
            self._retired = True
            if not self._users:
                self._unused.set()
        self._unused.wait()
        self.model.close()  # first, since it stops a run whose client has gone
        for lane in self._all_lanes():
            lane.close()

    def _all_lanes(self) -> list[Lane]:
        with self._lock:
            return [*self._lanes.values(), *self._filtered.values()]

    def _filtered_lane(self, signature: Signature, wanted: frozenset[str]) -> Lane:
        key, limit = (signature.name, wanted), self.options.max_output_filters
        with self._lock:
            if key not in self._filtered:
                if unknown := wanted - signature.outputs.keys():
                    raise InvalidArgumentError(
                        f"output_filter has {list_names(sorted(unknown))}; the outputs are "
                        f"{list_names(signature.outputs)}"
                    )
                if len(self._filtered) >= limit:  # TensorFlow keeps a graph for each, for good
                    raise ResourceExhaustedError(
                        f"this version has served its limit of {limit} distinct output filters; "
                        "use one of those, or none"
                    )
                self._filtered[key] = Lane(signature.select(*sorted(wanted)), self.options)
            return self._filtered[key]
