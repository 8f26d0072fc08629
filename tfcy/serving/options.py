"""`Options`, the settings of a server."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfcy._messages import list_names, positive_integer
from tfcy.errors import InvalidArgumentError

_BATCHING_KEYS = (
    "max_batch_size",
    "max_wait",
    "max_queue",
    "workers",
    "allowed_batch_sizes",
    "pad",
    "assume_independent",
    "thread_pool_name",
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of a `ModelServer`.

    All of them are keywords, and cannot be changed afterwards. Times are in seconds.

    Parameters
    ----------
    load_options : mapping, default {}
        Keywords for `tfcy.load`, such as `precision`.
    batching : mapping, optional
        Merges concurrent requests into one run. By default, each runs alone. The keys are the
        `Batcher` options `max_batch_size`, `max_wait`, `max_queue`, `allowed_batch_sizes` and
        `assume_independent`, and three more: `pad` pads inputs of different lengths with zeros,
        `workers` is the number of batches that run at a time for all models together, and
        `thread_pool_name` is a label in the metrics.
    warm_up : bool, default True
        Whether to run each version, also on its recorded warm-up requests, before it is served.
    timeout : float, default 30
        The time that a REST request may take, and that a client may take to send a gRPC message or
        leave an answer unread. It also ends a run whose graph could loop or block forever. 0 means
        no limit.
    poll_interval : float, default 1
        The time between looks for new versions. 0 means never.
    retry_interval : float, default 60
        The time before a version that failed to load is tried again, if its files are unchanged.
    config_poll_interval : float, default 0
        The time between readings of the config file. 0 means that it is read only once.
    allow_config_reload : bool, default False
        Whether gRPC clients may replace the configuration, which lets them load any path.
    allow_labels_for_unavailable : bool, default False
        Whether a new label may name a version that is not available yet.
    tensor_content : bool, default False
        Whether gRPC answers hold their values in ``tensor_content``, which is faster for large
        tensors than ``float_val`` and the other typed fields.
    metrics_path : str or None, default '/monitoring/prometheus/metrics'
        The route of the Prometheus metrics, or None for no such route.
    max_body_bytes : int, default 64 MiB
        The limit on the body of a REST request. ``tfcy serve`` applies it to gRPC messages too.
    max_tensor_bytes : int, default 256 MiB
        The limit on the decoded tensors of one request, and on the objects that parsing it makes.
    max_pending_bytes : int, default 1 GiB
        The limit on all the requests under way together.
    max_queue : int, default 1024
        The most requests that may wait for one signature.
    max_output_filters : int, default 16
        The most distinct subsets of outputs that clients may ask of one version.
    max_load_retries : int, optional
        How many times a version that failed to load is tried again while its files are unchanged.
        By default there is no limit.
    warm_up_iterations : int, default 1
        How many times each recorded warm-up request runs.
    batching_from_versions : bool, default False
        With `batching`, whether each version takes its settings from its own
        ``batching_params.pbtxt``. A version without that file is then not batched.
    await_missing : bool, default False
        Whether to wait, instead of raising, if a model's folder does not exist, or has none of the
        versions that its policy names.
    cors : bool, default False
        Whether to send the CORS headers that let any web page call the REST routes.
    access_log : bool, default False
        Whether to log each request to the logger 'tfcy.serving.access'.
    per_model : mapping of str to Options, default {}
        Options for single models, by name. They replace these options for that model's loading,
        warm-up, batching and queues.

    Raises
    ------
    InvalidArgumentError
        If a time is negative, a limit is not a positive integer, or `batching` has an unknown key.

    Examples
    --------
    >>> options = tfcy.serving.Options(batching={"max_batch_size": 64}, timeout=5)
    >>> options.timeout, options.max_queue
    (5, 1024)
    >>> tfcy.serving.ModelServer("examples/digits/model", options=options).close()
    """

    load_options: Mapping[str, Any] = field(default_factory=dict)
    batching: Mapping[str, Any] | None = None
    warm_up: bool = True
    timeout: float = 30
    poll_interval: float = 1
    retry_interval: float = 60
    config_poll_interval: float = 0
    allow_config_reload: bool = False
    allow_labels_for_unavailable: bool = False
    tensor_content: bool = False
    metrics_path: str | None = "/monitoring/prometheus/metrics"
    max_body_bytes: int = 64 << 20
    max_tensor_bytes: int = 256 << 20
    max_pending_bytes: int = 1 << 30
    max_queue: int = 1024
    max_output_filters: int = 16
    max_load_retries: int | None = None
    warm_up_iterations: int = 1
    batching_from_versions: bool = False
    await_missing: bool = False
    cors: bool = False
    access_log: bool = False
    per_model: Mapping[str, Options] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("timeout", "poll_interval", "retry_interval", "config_poll_interval"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1e9:
                raise InvalidArgumentError(f"{name} must be 0 or more seconds, got {value!r}")
        positive_integer("max_body_bytes", self.max_body_bytes, 2**31 - 1)
        for name in (
            "max_tensor_bytes",
            "max_pending_bytes",
            "max_queue",
            "max_output_filters",
            "warm_up_iterations",
        ):
            positive_integer(name, getattr(self, name))
        if unknown := [key for key in self.batching or () if key not in _BATCHING_KEYS]:
            raise InvalidArgumentError(
                f"batching has {list_names(unknown)}; it takes {list_names(_BATCHING_KEYS)}"
            )
