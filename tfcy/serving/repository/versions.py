"""Finds the versions of a model on disk, and loads those that are completely written."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tfcy._batching.queue import RunLimit
from tfcy._formats import content, sources
from tfcy._messages import positive_integer
from tfcy.errors import NotFoundError, OpError, UnavailableError, UnknownError, _in_context
from tfcy.serving.config import ModelConfig, read_batching
from tfcy.serving.options import Options
from tfcy.serving.repository.servable import Servable

_log = logging.getLogger("tfcy.serving")
_BATCHING = "batching_params.pbtxt"
_Fingerprint = frozenset[tuple[Path, int, int]]
Report = Callable[[str, int, str, OpError | None], None]
WarmUp = Callable[[Servable], None]


def find_versions(config: ModelConfig) -> dict[int, Path]:
    """Return the versions that the policy admits, newest first. A bare model is version 1."""
    base = config.base_path
    try:
        is_model = base.is_file() or sources.saved_model_in(base) or content.keras_form(base)
        entries = [] if is_model else sorted(base.iterdir())
        found = {int(folder.name): folder for folder in sources.version_folders(entries)}
    except OSError as error:
        raise NotFoundError(f"cannot read {str(base)!r}: {error.strerror}") from None
    has_file = any(e.suffix in sources.GRAPH_SUFFIXES for e in entries)
    if is_model or (not found and (has_file or sources.keras_models_in(entries))):
        found = {1: base}
    return {
        version: found[version]
        for version in sorted(found, reverse=True)
        if version < 2**63 and (config.specific is None or version in config.specific)
    }


def _fingerprint(path: Path) -> _Fingerprint:
    """Return a value that changes whenever one of a version's files does."""
    try:
        stats = {file: file.stat() for file in (path, *path.rglob("*")) if file.is_file()}
    except OSError:  # A file has just been removed, so return a value that matches no other.
        return frozenset({(path, 0, time.monotonic_ns())})
    return frozenset((file, stat.st_size, stat.st_ctime_ns) for file, stat in stats.items())


@dataclass
class _Candidate:
    """A version that is on disk but not loaded, and the outcome of the tries to load it."""

    fingerprint: _Fingerprint
    error: OpError | None = None
    retry_at: float = 0
    failures: int = 0


class Loader:
    """Chooses and loads the versions to serve. It calls `report` with each change of state."""

    def __init__(self, options: Options, report: Report, warm_up: WarmUp) -> None:
        self._options, self._report, self._warm_up = options, report, warm_up
        self._run_limits: dict[int, RunLimit] = {}
        self._candidates: dict[str, dict[Path, _Candidate]] = {}

    def forget_all_but(self, names: Mapping[str, object]) -> None:
        self._candidates = {k: v for k, v in self._candidates.items() if k in names}

    def choose(
        self,
        config: ModelConfig,
        loaded: Mapping[int, Servable],
        *,
        at_once: bool,
        strict: bool = False,
    ) -> dict[int, Servable]:
        """Return the versions to serve from now on, and load those that are not `loaded`.

        If a version cannot be loaded, the next older one is tried. A new folder is loaded only once
        it has stayed unchanged from one call to the next.

        With `at_once`, new folders are loaded now, and it is an error if no version can be served
        or one that the policy names cannot be loaded. With `strict`, `await_missing` does not
        apply.
        """
        earlier = self._candidates.get(config.name, {})
        candidates = {}
        chosen: dict[int, Servable] = {}
        is_awaited = self._options.await_missing and not loaded and not strict
        is_missing = is_awaited and not config.base_path.exists()
        found = {} if is_missing else find_versions(config)
        for version, path in found.items():
            if len(chosen) == config.latest:
                break
            if version in loaded and loaded[version].path == path:
                chosen[version] = loaded[version]
                continue
            candidate = _Candidate(_fingerprint(path))
            is_unchanged = path in earlier and earlier[path].fingerprint == candidate.fingerprint
            if is_unchanged:
                candidate = earlier[path]
            if at_once or (is_unchanged and time.monotonic() >= candidate.retry_at):
                servable = self._load(config.name, version, path, candidate)
                if servable is not None:
                    chosen[version] = servable
                    continue
            candidates[path] = candidate
        self._candidates[config.name] = candidates
        if at_once:
            self._check_chosen(config, loaded, chosen, is_awaited)
        return chosen or dict(loaded)

    def _check_chosen(
        self,
        config: ModelConfig,
        loaded: Mapping[int, Servable],
        chosen: Mapping[int, Servable],
        is_awaited: bool,
    ) -> None:
        """If these versions do not satisfy a new configuration, close the new ones and raise."""
        absent = sorted(set(config.specific or ()) - chosen.keys())
        errors = [item.error for item in self._candidates[config.name].values() if item.error]
        if errors and (absent or not chosen):
            for version, servable in chosen.items():
                if loaded.get(version) is not servable:
                    servable.close()
                    self._report(config.name, version, "END", None)
            raise errors[0]
        if not chosen and (loaded or (absent and not is_awaited)):
            which = absent[0] if absent else "to serve"
            raise NotFoundError(f"{str(config.base_path)!r} has no version {which}")
        if absent:
            _log.warning("model %r awaits the versions %s", config.name, absent)

    def _load(self, name: str, version: int, path: Path, candidate: _Candidate) -> Servable | None:
        """Load and warm up a version. If that fails, note it in `candidate` and return None."""
        self._report(name, version, "LOADING", None)
        servable = None
        try:
            options = self._options.per_model.get(name, self._options)
            run_limit = self._run_limit(options)
            servable = Servable(name, version, path, _with_own_batching(options, path), run_limit)
            self._warm_up(servable)
            for tally in servable.tallies():  # Only the requests of clients count.
                tally.clear()
            if _fingerprint(path) != candidate.fingerprint:
                raise UnavailableError("its files changed while it was loading")
        except Exception as cause:
            if servable is not None:
                servable.close()
            error = cause if isinstance(cause, OpError) else UnknownError(repr(cause))
            _log.warning("cannot load version %d of %r: %r", version, name, str(error))
            candidate.error = _in_context(error, f"version {version} of model {name!r}")
            candidate.failures += 1
            most = self._options.max_load_retries
            is_last = most is not None and candidate.failures > most
            candidate.retry_at = (
                math.inf if is_last else time.monotonic() + self._options.retry_interval
            )
            self._report(name, version, "END", candidate.error)
            return None
        return servable

    def _run_limit(self, options: Options) -> RunLimit | None:
        """Return the limit on runs that the models with this many batch threads share."""
        count = (options.batching or {}).get("workers")
        if count is None:
            return None
        return self._run_limits.setdefault(count, RunLimit(positive_integer("workers", count)))


def _with_own_batching(options: Options, path: Path) -> Options:
    """Apply a version's own file of batching parameters, if the options ask for that."""
    if options.batching is None or not options.batching_from_versions:
        return options
    file = next(
        (p for p in (path / _BATCHING, path / "assets.extra" / _BATCHING) if p.is_file()), None
    )
    shared = {k: v for k, v in options.batching.items() if k in ("workers", "assume_independent")}
    return replace(options, batching=None if file is None else {**read_batching(file), **shared})
