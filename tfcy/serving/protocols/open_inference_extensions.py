"""Triton's extensions that describe the models: their configuration, index and statistics."""

from __future__ import annotations

import asyncio
from typing import Any

from tfcy.errors import UnimplementedError
from tfcy.serving.config import ModelConfig
from tfcy.serving.failures import short_message
from tfcy.serving.metrics import Metrics, Snapshot
from tfcy.serving.protocols import open_inference as v2
from tfcy.serving.repository.repository import Repository
from tfcy.specs import TensorSpec

_STATES = {"AVAILABLE": "READY", "END": "UNAVAILABLE"}  # The others have the same names in Triton.


def refusal(extension: str) -> UnimplementedError:
    """Return the error for a call that needs an extension, or a part of one, that tfcy lacks."""
    if extension == "model_repository":
        return UnimplementedError(
            "of the model_repository extension, only the index is supported; the server loads and "
            "unloads models as its configuration and their folders change"
        )
    return UnimplementedError(f"the {extension} extension is not supported")


async def model_config(repository: Repository, name: str, version: int | None) -> dict[str, Any]:
    """Describe a version's default signature.

    Clients put a batch dimension in front of the `dims` if `max_batch_size` is not 0.
    """
    with repository.acquire(name, version) as servable:
        metadata = v2.model_metadata(repository, servable, version)
        signature, queue = servable.signature(""), await servable.find_queue("")
    specs = (*signature.inputs.values(), *signature.outputs.values())
    shapes = [item["shape"] for item in metadata["inputs"] + metadata["outputs"]]
    has_rows = all(type(spec) is TensorSpec and spec.shape is not None for spec in specs)
    # Triton allows no empty `dims`, so its clients do not expect those that a vector would have.
    has_rows = has_rows and all(len(shape) > 1 and shape[0] == -1 for shape in shapes)
    most_rows = queue.merge_rows if has_rows else 0
    config = {
        "name": name,
        "platform": metadata["platform"],
        "backend": "tfcy",
        "max_batch_size": most_rows,
        "input": [
            _tensor(item, bool(most_rows)) | {"optional": item["name"] in signature.defaults}
            for item in metadata["inputs"]
        ],
        "output": [_tensor(item, bool(most_rows)) for item in metadata["outputs"]],
    }
    if (served := repository.models.get(name)) is not None:
        config["version_policy"] = _version_policy(served.config)
    if most_rows:
        batching = servable.options.batching or {}
        config["dynamic_batching"] = {
            "preferred_batch_size": sorted(map(int, batching.get("allowed_batch_sizes") or ())),
            "max_queue_delay_microseconds": round(batching.get("max_wait", 0) * 1e6),
        }
    return config


def _tensor(described: dict[str, Any], is_batched: bool) -> dict[str, Any]:
    datatype = described["datatype"]
    datatype = {"BYTES": "STRING"}.get(datatype, datatype) if datatype in v2.DTYPES else "INVALID"
    dims = described["shape"][is_batched:]
    return {"name": described["name"], "data_type": f"TYPE_{datatype}", "dims": dims}


def _version_policy(config: ModelConfig) -> dict[str, Any]:
    if config.specific is not None:
        return {"specific": {"versions": sorted(config.specific)}}
    return {"all": {}} if config.latest is None else {"latest": {"num_versions": config.latest}}


def repository_index(repository: Repository, only_ready: bool) -> list[dict[str, str]]:
    """List the versions that the server has loaded or tried to, and the models that have none."""
    entries = []
    for model, states in sorted(repository.states().items()):
        if not states:
            entries.append({"name": model, "state": "UNAVAILABLE", "reason": "it has no version"})
        for version, (state, error) in sorted(states.items()):
            entry = {"name": model, "version": str(version), "state": _STATES.get(state, state)}
            if state == "END":
                entry["reason"] = "unloaded" if error is None else short_message(error)
            entries.append(entry)
    return [entry for entry in entries if entry["state"] == "READY" or not only_ready]


async def model_statistics(
    repository: Repository, metrics: Metrics, name: str, version: int | None
) -> list[dict[str, Any]]:
    """Return the statistics of the available versions of a model, or with no name, of all."""
    if name or version is not None:
        with repository.acquire(name, version):  # It raises if there is no such version.
            pass
    versions = [
        (model, str(number))
        for model, served in sorted(repository.models.items())
        for number in sorted(served.versions)
        if name in ("", model) and version in (None, number)
    ]
    return await asyncio.to_thread(lambda: _statistics(metrics.gather(), versions))


def _statistics(figures: Snapshot, versions: list[tuple[str, str]]) -> list[dict[str, Any]]:
    sizes: dict[tuple[str, ...], dict[int, list[float]]] = {labels: {} for labels in versions}
    for (family, labels), totals in figures.items():
        if family == "runs_of_size" and labels[:2] in sizes:
            sizes[labels[:2]][int(labels[2])] = totals
    return [_version_statistics(figures, labels, sizes[labels]) for labels in versions]


def _version_statistics(
    figures: Snapshot, labels: tuple[str, str], sizes: dict[int, list[float]]
) -> dict[str, Any]:
    count, seconds, seconds_in_model = figures.get(("successes", labels), (0, 0, 0))
    failures, failed_seconds, _ = figures.get(("failures", labels), (0, 0, 0))
    runs, rows, nanoseconds = figures.get(("runs", labels), (0, 0, 0))
    [last_request] = figures.get(("last_request", labels), [0])
    return {
        "name": labels[0],
        "version": labels[1],
        "last_inference": int(last_request * 1e3),
        "inference_count": rows,
        "execution_count": runs,
        "inference_stats": {
            "success": _duration(count, seconds * 1e9),
            "fail": _duration(failures, failed_seconds * 1e9),
            "queue": _duration(count, max(seconds_in_model * 1e9 - nanoseconds, 0)),
            **_computing(count, nanoseconds),
            "cache_hit": _duration(0, 0),
            "cache_miss": _duration(0, 0),
        },
        "batch_stats": [{"batch_size": n, **_computing(*sizes[n])} for n in sorted(sizes)],
    }


def _computing(count: float, nanoseconds: float) -> dict[str, dict[str, int]]:
    """Return Triton's three steps of a run. Here the second includes the time of the others."""
    return {
        "compute_input": _duration(count, 0),
        "compute_infer": _duration(count, nanoseconds),
        "compute_output": _duration(count, 0),
    }


def _duration(count: float, nanoseconds: float) -> dict[str, int]:
    return {"count": int(count), "ns": round(nanoseconds)}
