"""Triton's extensions that describe the models: their configuration, index and statistics."""

from __future__ import annotations

from typing import Any

from tfcy.errors import UnimplementedError
from tfcy.serving.config import ModelConfig
from tfcy.serving.failures import short_message
from tfcy.serving.protocols import open_inference as v2
from tfcy.serving.repository.repository import Repository
from tfcy.specs import TensorSpec

_STATES = {"AVAILABLE": "READY", "END": "UNAVAILABLE"}  # The others have the same names in Triton.
_MISSING = {
    "model_control": (
        "explicit model load / unload is not allowed: of the model_repository extension, tfcy has "
        "only the index. It serves the models that its configuration lists"
    ),
}


def refusal(extension: str) -> UnimplementedError:
    """Return the error for a call that needs an extension that tfcy lacks."""
    return UnimplementedError(_MISSING.get(extension, f"tfcy lacks the {extension} extension"))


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
    has_rows = has_rows and all(shape[:1] == [-1] for shape in shapes)
    most_rows = queue.merge_rows if has_rows else 0
    config = {
        "name": name,
        "platform": metadata["platform"],
        "backend": "tfcy",
        "max_batch_size": most_rows,
        "input": [_tensor(item, bool(most_rows)) for item in metadata["inputs"]],
        "output": [_tensor(item, bool(most_rows)) for item in metadata["outputs"]],
    }
    if (served := repository.models.get(name)) is not None:
        config["version_policy"] = _version_policy(served.config)
    if most_rows:
        batching = servable.options.batching or {}
        config["dynamic_batching"] = {
            "preferred_batch_size": sorted(batching.get("allowed_batch_sizes") or ()),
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
