"""The server's Prometheus metrics, under tfcy's names and under TensorFlow Serving's.

No label holds text that a client chose.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from time import monotonic
from types import SimpleNamespace
from typing import Any, NamedTuple

import prometheus_client as prometheus
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from tfcy.serving import messages
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.histogram import Histogram
from tfcy.serving.repository.repository import Repository
from tfcy.serving.repository.servable import Servable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
Snapshot = dict[tuple[str, tuple[str, ...]], list[float]]
"""The figures of each series, by its name and its labels. Snapshots of workers can be added up.

A counter or a gauge has one figure. A histogram has the count of each bucket, and then the sum.
"""

_TFS = ":tensorflow:serving:"
_SECONDS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2.5, 5)]
_MICROSECONDS = [10 * 1.8**i for i in range(33)]
_POWERS_OF_TWO = [2.0**i for i in range(15)]
_WAITS = [2.0**i for i in range(26)]  # In microseconds, as a batcher counts them.
_CODES = messages.POOL.FindEnumTypeByName("tensorflow.error.Code").values_by_number
_RUNS = {"predict": "Predict", "classify": "Classify", "regress": "Regress", "infer": "Predict"}
_GRPC_NAMES = {**_RUNS, "multi": "MultiInference", "infer": "ModelInfer"}
_ENDED_VERSIONS_KEPT = 64


class _Family(NamedTuple):
    """Describes one metric. `labels` has the names of its labels, separated by spaces."""

    kind: str
    labels: str
    text: str
    bounds: Sequence[float] = ()


# A counter's name gains '_total' in the client library, so those without it are 'unknown'.
_FAMILIES = {
    "tfcy_request_seconds": _Family(
        "histogram",
        "model protocol method code",
        "Time from a request's arrival to its answer",
        _SECONDS,
    ),
    "tfcy_version_request_seconds": _Family(
        "histogram", "model version code", "The same, for each version", _SECONDS
    ),
    "tfcy_queue_seconds": _Family(
        "histogram", "model version", "Time that requests wait to run", [n / 1e6 for n in _WAITS]
    ),
    "tfcy_batch_size": _Family("histogram", "model version", "Rows in each run", _POWERS_OF_TWO),
    "tfcy_queued_requests": _Family("gauge", "model version", "Requests that wait for a thread"),
    "tfcy_pending_bytes": _Family("gauge", "", "The size of the requests under way"),
    "tfcy_workers": _Family("gauge", "", "Processes that serve"),
    f"{_TFS}request_count": _Family("unknown", "model_name status", "Requests"),
    f"{_TFS}request_latency": _Family(
        "histogram",
        "model_name API entrypoint",
        "Microseconds for a request that succeeds",
        _MICROSECONDS,
    ),
    f"{_TFS}runtime_latency": _Family(
        "histogram",
        "model_name API runtime",
        "Microseconds in the queue and the model",
        _MICROSECONDS,
    ),
    f"{_TFS}request_example_counts": _Family(
        "histogram", "model", "Examples in each request", _POWERS_OF_TWO
    ),
    f"{_TFS}request_example_count_total": _Family("unknown", "model", "Examples"),
    f"{_TFS}batching_session:queuing_latency": _Family(
        "histogram", "thread_pool_name", "Microseconds that requests wait for their batch", _WAITS
    ),
    f"{_TFS}model_warmup_latency": _Family(
        "histogram", "model_path status", "Microseconds for a warm-up", _MICROSECONDS
    ),
    "process_cpu_seconds_total": _Family("counter", "", "CPU time"),
    "process_resident_memory_bytes": _Family("gauge", "", "Resident memory"),
    "process_virtual_memory_bytes": _Family("gauge", "", "Virtual memory"),
    "process_open_fds": _Family("gauge", "", "Open file descriptors"),
    "process_max_fds": _Family("gauge", "", "The limit on file descriptors"),
    "process_start_time_seconds": _Family("gauge", "", "When the oldest process started"),
    # These are for Triton's statistics, and are not on the page.
    "successes": _Family("hidden", "model version", "Requests, seconds, seconds queued or running"),
    "failures": _Family("hidden", "model version", "The same"),
    "last_request": _Family("hidden", "model version", "Seconds since the epoch"),
    "runs": _Family("hidden", "model version", "Runs, rows, nanoseconds that requests ran"),
    "runs_of_size": _Family("hidden", "model version rows", "Runs, their nanoseconds"),
}


class Series:
    """The histograms for the requests of one version, protocol, method and outcome."""

    def __init__(self) -> None:
        self.seconds, self.examples = Histogram(_SECONDS, is_timed=True), Histogram(_POWERS_OF_TWO)
        self.latency, self.runtime = Histogram(_MICROSECONDS), Histogram(_MICROSECONDS)


class Metrics:
    """Records the requests of this process, and renders the page of metrics.

    A worker replaces `gather` by a function that returns the figures of all the workers.
    """

    def __init__(self, repository: Repository, budget: Budget) -> None:
        self._repository, self._budget = repository, budget
        self._series: dict[tuple[str, int | None, str, str, int], Series] = {}
        self._process = prometheus.ProcessCollector(registry=None)
        self._lock = threading.Lock()
        self._ended_figures: Snapshot = {}
        self._ended: deque[tuple[str, str, str]] = deque()  # Names, versions and paths.
        self._live: set[Servable] = set()  # `_ended_figures` does not include these yet.
        self.gather: Callable[[], Snapshot] = self.snapshot
        repository.watch(self._add_version, self._end_version)

    def series(self, *key: Any) -> Series:
        """Return the series for a model's name, a version, a protocol, a method and a code."""
        return self._series.get(key) or self._series.setdefault(key, Series())

    def record(
        self, model: str, protocol: str, method: str, code: int, reservation: Reservation
    ) -> None:
        model = model if model in self._repository.models else ""
        series = self.series(model, reservation.version, protocol, method, code)
        seconds = monotonic() - reservation.start
        series.seconds.observe(seconds)
        series.latency.observe(seconds * 1e6)
        series.runtime.observe(reservation.run_seconds * 1e6)
        if reservation.examples:
            series.examples.observe(reservation.examples)

    def snapshot(self) -> Snapshot:
        with self._lock:
            figures = add_up([self._ended_figures, *map(_version_figures, self._live)])
            for key, series in list(self._series.items()):
                _add(figures, _request_figures(*key, series))
        for name, served in self._repository.models.items():
            for version, servable in served.versions.items():
                figures["tfcy_queued_requests", (name, str(version))] = [servable.queued()]
        figures["tfcy_pending_bytes", ()] = [self._budget.pending]
        figures["tfcy_workers", ()] = [1]
        for family in self._process.collect():
            figures.update({(s.name, ()): [s.value] for s in family.samples if s.name in _FAMILIES})
        return figures

    def render(self) -> bytes:
        families = list(_families(self.gather()))
        return prometheus.generate_latest(SimpleNamespace(collect=lambda: families))  # type: ignore[arg-type,unused-ignore]

    def _add_version(self, servable: Servable) -> None:
        with self._lock:
            self._live.add(servable)

    def _end_version(self, servable: Servable) -> None:
        """Keep the figures of a version that has been unloaded."""
        with self._lock:
            if servable not in self._live:
                return
            self._live.remove(servable)
            _add(self._ended_figures, _version_figures(servable))
            self._ended.append((servable.name, str(servable.version), str(servable.path)))
            if len(self._ended) > _ENDED_VERSIONS_KEPT:
                self._forget_version(*self._ended.popleft())

    def _forget_version(self, model: str, version: str, path: str) -> None:
        """Drop the series that name an old version, or the page would grow with each new one.

        Its requests still count in the series of its model.
        """
        if any((item.name, str(item.version)) == (model, version) for item in self._live):
            return
        for key in list(self._series):
            if (key[0], str(key[1])) == (model, version):
                _add(self._ended_figures, _request_figures(*key, self._series.pop(key)))
        for name, values in list(self._ended_figures):
            labels = dict(zip(_FAMILIES[name].labels.split(), values, strict=True))
            names_version = (labels.get("model"), labels.get("version")) == (model, version)
            if names_version or labels.get("model_path") == path:
                del self._ended_figures[name, values]


def _request_figures(
    model: str, version: int | None, protocol: str, method: str, code: int, series: Series
) -> Snapshot:
    status = _CODES[code].name
    seconds = series.seconds.figures()
    figures: Snapshot = {("tfcy_request_seconds", (model, protocol, method, status)): seconds}
    if version is not None:
        figures["tfcy_version_request_seconds", (model, str(version), status)] = seconds
    if method not in _GRPC_NAMES:
        return figures
    figures[f"{_TFS}request_count", (model, status)] = [sum(seconds[:-1])]
    if version is not None:
        labels = (model, str(version))
        totals = [sum(seconds[:-1]), seconds[-1], series.runtime.figures()[-1] / 1e6]
        figures["failures" if code else "successes", labels] = totals
        figures["last_request", labels] = [series.seconds.last_time]
    if not code:
        api = _GRPC_NAMES[method] if protocol == "grpc" else method
        figures[f"{_TFS}request_latency", (model, api, protocol.upper())] = series.latency.figures()
        run = _RUNS.get(method, _GRPC_NAMES[method])
        figures[f"{_TFS}runtime_latency", (model, run, "TF1")] = series.runtime.figures()
    if (examples := series.examples.figures())[-1]:
        figures[f"{_TFS}request_example_counts", (model,)] = examples
        figures[f"{_TFS}request_example_count_total", (model,)] = examples[-1:]
    return figures


def _version_figures(servable: Servable) -> Snapshot:
    """Return the figures of a version's queues and of its warm-up."""
    waits, sizes, warm_up = Histogram(_WAITS), Histogram(_POWERS_OF_TWO), Histogram(_MICROSECONDS)
    waited = 0.0
    for stats in servable.stats():
        waited += stats.mean_queue_wait * stats.requests
        for bound, count in stats.queue_waits.items():
            waits.observe(round(bound * 1e6), count)
        for rows, count in stats.batch_sizes.items():
            sizes.observe(rows, count)
    labels = (servable.name, str(servable.version))
    counts = waits.figures()[:-1]
    figures: Snapshot = {
        ("tfcy_queue_seconds", labels): [*counts, waited],
        ("tfcy_batch_size", labels): sizes.figures(),
    }
    for tally in servable.tallies():
        _add(figures, {("runs", labels): [tally.runs, tally.rows, tally.request_nanoseconds]})
        for rows, totals in tally.sizes().items():
            _add(figures, {("runs_of_size", (*labels, str(rows))): list(totals)})
    if (batching := servable.options.batching) is not None:
        pool = batching.get("thread_pool_name", "batch_threads")
        figures[f"{_TFS}batching_session:queuing_latency", (pool,)] = [*counts, waited * 1e6]
    if servable.options.warm_up:
        warm_up.observe(servable.warm_up_seconds * 1e6)
        figures[f"{_TFS}model_warmup_latency", (str(servable.path), "OK")] = warm_up.figures()
    return figures


def add_up(snapshots: Iterable[Snapshot]) -> Snapshot:
    total: Snapshot = {}
    for snapshot in snapshots:
        _add(total, snapshot)
    return total


def without_gauges(snapshot: Snapshot) -> Snapshot:
    """Return the figures that still count after their process has ended."""
    return {key: figures for key, figures in snapshot.items() if _FAMILIES[key[0]].kind != "gauge"}


def _add(total: Snapshot, more: Snapshot) -> None:
    for key, figures in more.items():
        if key not in total:
            total[key] = figures
        elif key[0] == "process_start_time_seconds":
            total[key] = min(total[key], figures)
        elif key[0] == "last_request":
            total[key] = max(total[key], figures)
        else:
            total[key] = [a + b for a, b in zip(total[key], figures, strict=True)]


def _families(snapshot: Snapshot) -> Iterator[Metric]:
    for name, (kind, label_names, text, bounds) in _FAMILIES.items():
        if kind == "hidden":
            continue
        family = Metric(name.removesuffix("_total") if kind == "counter" else name, text, kind)
        for (_, values), figures in sorted(item for item in snapshot.items() if item[0][0] == name):
            labels = dict(zip(label_names.split(), values, strict=True))
            if kind != "histogram":
                family.add_sample(name, labels, figures[0])
                continue
            for bound, count in zip([*bounds, math.inf], accumulate(figures[:-1]), strict=True):
                limit = floatToGoString(bound)  # type: ignore[no-untyped-call]
                family.add_sample(f"{name}_bucket", {**labels, "le": limit}, count)
            family.add_sample(f"{name}_count", labels, sum(figures[:-1]))
            family.add_sample(f"{name}_sum", labels, figures[-1])
        yield family
