"""Prometheus metrics. No label holds text that a client chose."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily

from tfcy.serving import messages
from tfcy.serving.budget import Budget
from tfcy.serving.repository import Repository

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2.5, 5)]
_CODES = messages.POOL.FindEnumTypeByName("tensorflow.error.Code").values_by_number


class Metrics:
    def __init__(self, repository: Repository, budget: Budget) -> None:
        self._repository, self._budget = repository, budget
        self._registry = prometheus.CollectorRegistry()
        self._seconds = prometheus.Histogram(
            "tfcy_request_seconds",
            "Time from a request's arrival to its answer",
            ["model", "protocol", "method", "code"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._series: dict[tuple[str, str, str, int], Any] = {}
        self._registry.register(self)  # type: ignore[arg-type,unused-ignore]
        prometheus.ProcessCollector(registry=self._registry)

    def record(self, model: str, protocol: str, method: str, code: int, seconds: float) -> None:
        key = model if model in self._repository.models else "", protocol, method, code
        if (series := self._series.get(key)) is None:
            series = self._series[key] = self._seconds.labels(*key[:3], _CODES[code].name)
        series.observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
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
