"""`Launch`, the settings with which a serving process starts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfcy import protos
from tfcy._platform.cpus import usable_cpus, visible_cpus
from tfcy.serving.config import ModelConfig
from tfcy.serving.options import Options
from tfcy.serving.ports import Ports
from tfcy.serving.server import ModelServer


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Everything that a process needs in order to serve. It is pickled for each worker."""

    path: str | None
    name: str
    config_file: str | None
    options: Options
    ports: Ports
    log_format: str
    log_level: str
    reloaded: list[ModelConfig] | None = None
    """The models that a client's reload has put in place of those that the flags name."""

    def load(self) -> ModelServer:
        return _LaunchedServer(self)


class _LaunchedServer(ModelServer):
    """A server that starts with the reloaded models, since the original ones may be gone."""

    def __init__(self, launch: Launch) -> None:
        self._first_models = launch.reloaded
        super().__init__(
            launch.path, name=launch.name, config_file=launch.config_file, options=launch.options
        )


def options_per_worker(options: Options, workers: int) -> Options:
    """Return the options of one worker, which gets its part of the CPU quota and of the limits."""

    def part(whole: int) -> int:
        return max(whole // workers, 1)

    cpus = part(usable_cpus())
    load_options = dict(options.load_options)
    config = protos._parse(load_options.get("config"), "ConfigProto")
    if cpus < visible_cpus():  # TensorFlow would start a thread for each CPU that it sees.
        for pool in ("intra_op", "inter_op"):
            key = f"{pool}_threads"
            configured = getattr(config, f"{pool}_parallelism_threads")
            load_options[key] = load_options.get(key) or configured or cpus
    batching = None
    if options.batching is not None:
        batching = {
            key: part(value) if key in ("workers", "max_queue") else value
            for key, value in options.batching.items()
        }
    return replace(
        options,
        load_options=load_options,
        batching=batching,
        max_pending_bytes=part(options.max_pending_bytes),
        max_queue=part(options.max_queue),
        per_model={
            name: options_per_worker(own, workers) for name, own in options.per_model.items()
        },
    )
