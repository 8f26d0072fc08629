"""`Repository`, which holds the served versions and keeps them in step with the disk."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfcy.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnavailableError,
)
from tfcy.serving import messages
from tfcy.serving.config import ModelConfig
from tfcy.serving.failures import fill_status
from tfcy.serving.options import Options
from tfcy.serving.repository.servable import Servable
from tfcy.serving.repository.versions import Loader, WarmUp

_log = logging.getLogger("tfcy.serving")
_ENDED_VERSIONS_KEPT = 100


class Served(NamedTuple):
    """A model's configuration and its available versions, newest first."""

    config: ModelConfig
    versions: dict[int, Servable]


class Repository:
    """The models that a server has loaded, and the state of each of their versions.

    `read_config` is called now, and again every `options.config_poll_interval`. If `first_models`
    is given, those are served until the configuration changes. `warm_up` is called with each
    version before it is served.
    """

    def __init__(
        self,
        read_config: Callable[[], list[ModelConfig]],
        options: Options,
        warm_up: WarmUp,
        first_models: list[ModelConfig] | None = None,
    ) -> None:
        self.options = options
        self.models: dict[str, Served] = {}  # It is replaced whole, so requests need no lock.
        self._states: dict[str, dict[int, tuple[str, OpError | None]]] = {}
        self._states_lock = threading.Lock()
        self._changing = threading.Lock()
        self._loader = Loader(options, self._report, warm_up)
        self._closing = threading.Event()
        self._draining: list[threading.Thread] = []
        self.is_stopping = False  # It then still serves, but is no longer ready.
        self._on_start: Callable[[Servable], None] = lambda _: None
        self._on_end: Callable[[Servable], None] = lambda _: None
        self._read_config = read_config
        self._last_read = read_config()
        self.configure(self._last_read if first_models is None else first_models, strict=False)
        jobs = (self.poll, options.poll_interval), (self._poll_config, options.config_poll_interval)
        self._watchers = [
            threading.Thread(
                target=self._repeat, args=(job, interval), name="tfcy watcher", daemon=True
            )
            for job, interval in jobs
            if interval
        ]
        for watcher in self._watchers:
            watcher.start()

    @property
    def ready(self) -> bool:
        is_open = not self.is_stopping and not self._closing.is_set()
        return is_open and all(served.versions for served in self.models.values())

    def watch(
        self, on_start: Callable[[Servable], None], on_end: Callable[[Servable], None]
    ) -> None:
        """Call `on_start` for each present and future version, and `on_end` once it unloads."""
        with self._changing:
            self._on_start, self._on_end = on_start, on_end
            for servable in _servables(self.models):
                on_start(servable)

    def acquire(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """Return a version, by default the newest, for the caller to use in a `with` block."""
        while True:  # This repeats only if the version has just been replaced.
            served = self.models.get(name)
            wanted = version if label is None else self._version_of_label(name, label)
            versions = served.versions if served else {}
            servable = versions.get(next(iter(versions), 0) if wanted is None else wanted)
            if servable is None:
                if self._closing.is_set():
                    raise UnavailableError("the server is shutting down")
                if not name:
                    raise InvalidArgumentError("the request names no model")
                request = f"Latest({name})" if wanted is None else f"Specific({name}, {wanted})"
                raise NotFoundError(f"Servable not found for request: {request}")
            if servable.acquire():
                return servable

    def status(self, name: str, version: int | None = None, label: str | None = None) -> Any:
        """Return the GetModelStatusResponse for a model, or for one of its versions."""
        wanted = version if label is None else self._version_of_label(name, label)
        with self._states_lock:
            states = sorted(self._states.get(name, {}).items(), key=lambda item: -item[0])
        response = messages.GetModelStatusResponse()
        for number, (state, error) in states:
            if wanted in (None, number):
                entry = response.model_version_status.add(version=number, state=state)
                fill_status(entry.status, error)
        if not response.model_version_status:
            which = "any versions" if wanted is None else f"version {wanted}"
            raise NotFoundError(f"Could not find {which} of model {name}")
        return response

    def states(self) -> dict[str, dict[int, tuple[str, OpError | None]]]:
        """Return the state of every known version and its error, by model."""
        with self._states_lock:
            known = {name: dict(states) for name, states in self._states.items()}
        return {name: {} for name in self.models} | known

    def configure(self, configs: Sequence[ModelConfig], strict: bool = True) -> None:
        """Serve exactly these models, or raise and change nothing.

        With `strict`, a missing folder is an error even if the options say to wait for it.
        """
        with self._changing:
            if self._closing.is_set():
                raise UnavailableError("the server is shutting down")
            models: dict[str, Served] = {}
            try:
                for config in configs:
                    loaded = self.models[config.name].versions if config.name in self.models else {}
                    versions = self._loader.choose(config, loaded, at_once=True, strict=strict)
                    models[config.name] = Served(config, versions)
                    self._check_labels(models[config.name])
            except BaseException:
                for servable in _servables(models) - _servables(self.models):
                    self._unload(servable)
                raise
            self._loader.forget_all_but(models)
            self._publish(models)
        for name, served in models.items():
            if not served.versions:
                _log.warning("model %r has no version yet", name)
        # This is no error, since a later configuration may add the model.
        for name in self.options.per_model:
            if name not in models:
                _log.warning("model %r has settings of its own, but is not configured", name)

    def poll(self) -> None:
        """Load the new versions on the disk, and unload those that they replace."""
        with self._changing:
            for name, (config, loaded) in self.models.items():
                try:
                    versions = self._loader.choose(config, loaded, at_once=False)
                except OpError as error:
                    _log.warning("model %r stays as it is: %r", name, str(error))
                    continue
                if versions != loaded:
                    self._publish({**self.models, name: Served(config, versions)})

    def close(self) -> None:
        """Refuse new requests, and return once the accepted ones are done."""
        self._closing.set()
        for watcher in self._watchers:
            watcher.join()
        with self._changing:
            self._publish({})
            for thread in self._draining:
                thread.join()

    def _version_of_label(self, name: str, label: str) -> int | None:
        served = self.models.get(name)
        if served is not None and label not in served.config.labels:
            raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
        return served.config.labels[label] if served else None

    def _check_labels(self, served: Served) -> None:
        """Check that each label names an available version.

        The options may allow an exception for a new label, but never for one that moves.
        """
        before = self.models.get(served.config.name)
        for label, version in served.config.labels.items():
            moves = before is not None and before.config.labels.get(label, version) != version
            if version not in served.versions and (
                moves or not self.options.allow_labels_for_unavailable
            ):
                raise FailedPreconditionError(
                    f"the label {label!r} is for version {version} of model "
                    f"{served.config.name!r}, which is not available"
                )

    def _publish(self, models: dict[str, Served]) -> None:
        """Start serving `models`, and unload the other versions once their requests end."""
        before, after = _servables(self.models), _servables(models)
        self.models = models
        for servable in after - before:
            self._on_start(servable)
            self._report(servable.name, servable.version, "AVAILABLE", None)
            _log.info("serving version %d of %r", servable.version, servable.name)
        self._draining = [thread for thread in self._draining if thread.is_alive()]
        for servable in before - after:
            self._report(servable.name, servable.version, "UNLOADING", None)
            thread = threading.Thread(target=self._unload, args=[servable], daemon=True)
            self._draining.append(thread)
            thread.start()

    def _unload(self, servable: Servable) -> None:
        servable.close()
        self._on_end(servable)
        self._report(servable.name, servable.version, "END", None)

    def _report(self, name: str, version: int, state: str, error: OpError | None) -> None:
        """Record the state of a version, for `status`."""
        with self._states_lock:
            if name in self.models and version in self.models[name].versions:
                state, error = (
                    "AVAILABLE",
                    None,
                )  # The report is about another folder of that number.
            states = self._states.setdefault(name, {})
            states[version] = state, error
            ended = [number for number, (state, _) in states.items() if state == "END"]
            for number in ended[:-_ENDED_VERSIONS_KEPT]:
                del states[number]

    def _poll_config(self) -> None:
        if (configs := self._read_config()) != self._last_read:
            self.configure(configs, strict=False)
            self._last_read = configs

    def _repeat(self, job: Callable[[], None], interval: float) -> None:
        while not self._closing.wait(interval):
            try:
                job()
            except OpError as error:
                _log.warning("the configuration stays as it is: %r", str(error))
            except Exception:
                _log.exception("watching for changes failed")


def _servables(models: dict[str, Served]) -> set[Servable]:
    return {servable for served in models.values() for servable in served.versions.values()}
