"""`Supervisor`, the main process of a server with several workers."""

from __future__ import annotations

import logging
import queue
import signal
import socket
import threading
import time
from concurrent import futures
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfcy.errors import InternalError, OpError
from tfcy.serving import metrics
from tfcy.serving.config import ModelConfig
from tfcy.serving.process import stopping
from tfcy.serving.process.channel import Channel
from tfcy.serving.process.launch import Launch
from tfcy.serving.process.shared_weights import WeightFile
from tfcy.serving.process.template import Template

_log = logging.getLogger("tfcy.serving")
_GATHER_SECONDS = 2  # For a worker that takes longer, its previous figures are used.
_LONGEST_PAUSE = 30


class _Worker:
    """Starts a worker process, and holds what the supervisor knows about it."""

    def __init__(self, supervisor: Supervisor, index: int, launch: Launch) -> None:
        self.index = index
        self.is_loaded = False
        self.error: OpError | None = None
        self.figures: metrics.Snapshot = {}
        self.snapshot_call: futures.Future[metrics.Snapshot] | None = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = supervisor.template.fork(theirs)
            descriptor = ours.detach()
        weights = supervisor.weights
        weights.add_holder(self)
        functions: dict[str, Any] = {
            "launch": lambda: launch,
            "loaded": partial(supervisor.admit, self),
            "failed": partial(setattr, self, "error"),
            "gather": supervisor.gather,
            "reload": supervisor.reload,
            "hold": partial(weights.hold, self),
            "release": partial(weights.release, self),
        }
        self.channel = Channel(descriptor, functions, lambda: supervisor.events.put(self))


class Supervisor:
    """Starts the workers, replaces those that end, and passes metrics and reloads among them.

    It loads no model itself. Workers call `admit`, `reload` and `gather` through their channels.
    """

    def __init__(self, launch: Launch, count: int) -> None:
        self._launch, self._count = launch, count
        self.events: queue.SimpleQueue[_Worker | int] = queue.SimpleQueue()
        """A worker that has ended, or a signal."""
        self.weights = WeightFile()
        self.template = Template(self.weights.descriptor)
        self._workers: dict[int, _Worker] = {}
        self._all_loaded = threading.Event()
        self._figures_lock = threading.Lock()
        self._config_lock = threading.Lock()
        self._ended_figures: metrics.Snapshot = {}
        self._reloaded: tuple[list[ModelConfig], int | None] | None = None
        """The models of the last reload by a client, and the config file's time at that moment."""
        self._failures = [0] * count
        self._due: dict[int, float] = {}  # When to start each missing worker.

    def run(self) -> None:
        """Serve until a signal comes. An error before all workers have loaded is raised."""
        for number in stopping.SIGNALS:
            signal.signal(number, lambda number, _: self.events.put(number))
        stopping.accept_signals()
        stop: int = signal.SIGTERM
        self._due = dict.fromkeys(range(self._count), 0.0)
        try:
            while not isinstance(event := self._next_event(), int):
                self._replace(event)
            stop = event
        finally:
            self.template.close()
            self._stop(stop)

    def _next_event(self) -> _Worker | int:
        """Wait for an event, and meanwhile start the workers that are due."""
        while True:
            for index in [index for index, due in self._due.items() if due <= time.monotonic()]:
                del self._due[index]
                self._start(index)
            with suppress(queue.Empty):
                return self.events.get(timeout=1)
            self.gather(wait=0)  # Few counts are then lost if a worker is killed.

    def _start(self, index: int) -> None:
        ports = self._launch.ports
        ports = replace(ports, is_shared=True, grpc_socket=None if index else ports.grpc_socket)
        launch = replace(self._launch, ports=ports, reloaded=self._reloaded_models())
        try:
            with self._figures_lock:
                self._workers[index] = _Worker(self, index, launch)
        except OSError as error:
            if not self._all_loaded.is_set():
                raise InternalError(f"cannot start a worker: {error}") from None
            _log.warning("cannot start a worker, and will try again: %r", str(error))
            self._schedule(index, self._failures[index] + 1)

    def _schedule(self, index: int, failures: int) -> None:
        """Start a worker after a pause, which doubles with each failure in a row."""
        self._failures[index] = failures
        self._due[index] = time.monotonic() + min(2**failures - 1, _LONGEST_PAUSE)

    def _replace(self, worker: _Worker) -> None:
        """Schedule a new worker for one that has ended, or raise if the server cannot start."""
        status = worker.process.wait()
        self.weights.remove_holder(worker)
        with self._figures_lock:
            del self._workers[worker.index]
            self._ended_figures = metrics.add_up(
                [self._ended_figures, metrics.without_gauges(worker.figures)]
            )
        failed_to_listen = worker.error is not None and worker.is_loaded and not self._workers
        if not self._all_loaded.is_set() or failed_to_listen:
            raise worker.error or InternalError(
                f"a worker ended at the start, with status {status}"
            )
        has_served = worker.is_loaded and worker.error is None
        self._schedule(worker.index, 0 if has_served else self._failures[worker.index] + 1)
        cause = repr(str(worker.error)) if worker.error else f"status {status}"
        _log.warning("worker %d has ended with %s, and is replaced", worker.process.pid, cause)

    def _stop(self, number: int) -> None:
        """Pass a signal to the workers, and wait for them.

        They are killed on a second signal, or if they fail to end by themselves in time.
        """
        launch = self._launch
        seconds = stopping.seconds_to_stop(
            number, launch.ports.shutdown_delay, launch.options.timeout
        )
        deadline = time.monotonic() + seconds - stopping.EXIT_SECONDS / 2
        workers = list(self._workers.values())
        for worker in workers:
            worker.process.send_signal(number if self._all_loaded.is_set() else signal.SIGKILL)
        while any(worker.process.poll() is None for worker in workers):
            with suppress(queue.Empty):
                if isinstance(self.events.get(timeout=0.05), int):
                    deadline = 0
            if time.monotonic() >= deadline:
                for worker in workers:
                    worker.process.send_signal(signal.SIGKILL)

    def admit(self, worker: _Worker) -> None:
        """Wait until a loaded worker may listen. At the start, all workers begin together."""
        with self._config_lock:
            if (models := self._reloaded_models()) is not None:  # It may have missed a reload.
                worker.channel.call("configure", models).result()
            worker.is_loaded = True
            if len(self._loaded_workers()) == self._count:
                self._all_loaded.set()
        self._all_loaded.wait()
        _log.info("worker %d serves", worker.process.pid)

    def reload(self, configs: list[ModelConfig]) -> None:
        """Configure all workers. One tries first, so that a bad configuration changes none."""
        with self._config_lock:
            first, *others = self._loaded_workers()
            first.channel.call("configure", configs).result()
            self._reloaded = configs, self._config_time()
            for call in [worker.channel.call("configure", configs) for worker in others]:
                call.result()

    def _loaded_workers(self) -> list[_Worker]:
        return [worker for worker in list(self._workers.values()) if worker.is_loaded]

    def _reloaded_models(self) -> list[ModelConfig] | None:
        """Return the models of the last reload, unless a polled config file has changed since."""
        if self._reloaded is None:
            return None
        models, config_time = self._reloaded
        return models if config_time == self._config_time() else None

    def _config_time(self) -> int | None:
        """Return the time of the config file's last change, if the file is polled."""
        file = self._launch.config_file
        with suppress(OSError):
            if file and self._launch.options.config_poll_interval:
                return Path(file).stat().st_mtime_ns
        return None

    def gather(self, wait: float = _GATHER_SECONDS) -> metrics.Snapshot:
        """Ask the workers for their figures, wait up to `wait` seconds, and return the sum."""
        calls = {}
        for worker in self._loaded_workers():
            if worker.snapshot_call is None or worker.snapshot_call.done() or wait:
                worker.snapshot_call = worker.channel.call("snapshot")
                worker.snapshot_call.add_done_callback(partial(_note_figures, worker))
            calls[worker] = worker.snapshot_call
        futures.wait(calls.values(), wait)
        for worker, call in calls.items():  # The callbacks may not have run yet.
            _note_figures(worker, call)
        with self._figures_lock:
            return metrics.add_up(
                [self._ended_figures, *(item.figures for item in self._workers.values())]
            )


def _note_figures(worker: _Worker, call: futures.Future[metrics.Snapshot]) -> None:
    if call.done() and call.exception() is None:
        worker.figures = call.result()
