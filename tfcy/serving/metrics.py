"""Prometheus metrics. No label holds text that a client chose."""

from __future__ import annotations

import math
import threading
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from tfcy.serving import messages
from tfcy.serving.budget import Budget
from tfcy.serving.repository import Repository

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2.5, 5)] + [
    math.inf
]
_CODES = messages.POOL.FindEnumTypeByName("tensorflow.error.Code").values_by_number


class Metrics:
    def __init__(self, repository: Repository, budget: Budget) -> None:
        self._repository, self._budget = repository, budget
        self._registry = prometheus.CollectorRegistry()
        # A count for each bucket, and then the sum. The library's own Histogram is slower.
        self._series: dict[tuple[str, str, str, int], list[float]] = {}
        self._lock = threading.Lock()
        self._registry.register(self)  # type: ignore[arg-type,unused-ignore]
        prometheus.ProcessCollector(registry=self._registry)

    def record(self, model: str, protocol: str, method: str, code: int, seconds: float) -> None:
        key = model if model in self._repository.models else "", protocol, method, code
        with self._lock:
            if (series := self._series.get(key)) is None:
                series = self._series[key] = [0] * (len(_BUCKETS) + 1)
            series[bisect_left(_BUCKETS, seconds)] += 1
            series[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        histogram = HistogramMetricFamily(
            "tfcy_request_seconds",
            "Time from a request's arrival to its answer",
            labels=["model", "protocol", "method", "code"],
        )
        with self._lock:
            copies = {key: list(series) for key, series in self._series.items()}
        for (model, protocol, method, code), (*counts, total) in copies.items():
            buckets = list(zip(map(floatToGoString, _BUCKETS), accumulate(counts), strict=True))
            histogram.add_metric([model, protocol, method, _CODES[code].name], buckets, total)
        yield histogram
        queued = GaugeMetricFamily(
            "tfcy_queued_requests",
            "Requests that wait for a thread, for each version that is served",
            labels=["model", "version"],
        )
        for name, served in self._repository.models.items():
            for version, servable in served.versions.items():
                queued.add_metric([name, str(version)], servable.queued())
        yield queued
        yield GaugeMetricFamily(
            "tfcy_pending_bytes", "The size of the requests under way", self._budget.pending
        )

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)
