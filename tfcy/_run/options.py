"""The options of a session or a model, checked without TensorFlow."""

from __future__ import annotations

import math
import numbers
import os
from typing import Any

from tfcy import protos
from tfcy._cpu.program import chosen_instruction_set
from tfcy._run.precisions import FULL, checked_precision
from tfcy.errors import InvalidArgumentError, UnimplementedError

BACKENDS = ("auto", "compiled", "tensorflow")
EXECUTORS = ("auto", "single", "inline", "pool")  # The three are in order of their overhead.
SINGLE_THREADED = "SINGLE_THREADED_EXECUTOR"
MAX_THREADS = 4096  # TensorFlow aborts when it cannot start a thread
# This is 35 years. TensorFlow overflows when it turns much more than that into nanoseconds.
_MAX_TIMEOUT_MS = 2**40


def timeout_in_ms(timeout: float | None) -> int:
    """Check a timeout in seconds, and convert it. None gives 0, which means no limit."""
    if timeout is None:
        return 0
    if not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise InvalidArgumentError(f"timeout must be a positive number of seconds, got {timeout!r}")
    return math.ceil(min(timeout * 1000, _MAX_TIMEOUT_MS))


class SessionOptions:
    """The arguments that `Session` takes after its graph, and a model's `precision`.

    `config` is a copy, or None.
    """

    def __init__(
        self,
        intra_op_threads: int | None = None,
        inter_op_threads: int | None = None,
        executor: str = "auto",
        config: object = None,
        target: str = "",
        *,
        timeout: float | None = None,
        backend: str = "auto",
        precision: str = FULL,
    ) -> None:
        self.config: Any = None if config is None else protos._parse(config, "ConfigProto")
        self.executor = self._chosen_executor(executor)
        self.backend = self._checked_backend(backend)
        self.intra_op_threads = self._thread_count("intra_op", intra_op_threads)
        self.inter_op_threads = self._thread_count("inter_op", inter_op_threads)
        self.timeout_ms = timeout_in_ms(timeout) or self._configured("operation_timeout_in_ms")
        if not isinstance(target, str):
            raise InvalidArgumentError(f"the target must be a str, got {type(target).__name__}")
        self.target = target
        chosen_instruction_set()
        if checked_precision(precision) != FULL and (reason := self.why_not_compile()):
            raise InvalidArgumentError(
                f"precision={precision!r} applies only to compiled ops, and nothing is compiled "
                f"because {reason}"
            )

    @property
    def kernel_threads(self) -> int:
        """The number of threads that compiled code may use, or 0 for the default."""
        from_environment = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
        return self.intra_op_threads or int(from_environment if from_environment.isdecimal() else 0)

    @property
    def clusters_for_xla(self) -> bool:
        """Whether TensorFlow may add XLA clusters, which come with Switch ops."""
        level = self.config and self.config.graph_options.optimizer_options.global_jit_level
        return (level or 0) > 0 or "auto_jit" in os.environ.get("TF_XLA_FLAGS", "")

    def why_not_compile(self, has_one_device: bool = True) -> str:
        """Return why these options rule out compiling, or '' if they do not."""
        if self.backend == "tensorflow":
            return "backend='tensorflow' was asked for"
        if self.executor != "auto":
            return f"executor={self.executor!r} was asked for"
        config = self.config
        names_devices = config is not None and (config.device_count or config.log_device_placement)
        if self.target or self.clusters_for_xla or names_devices or not has_one_device:
            return "the session has a target, XLA, several devices or settings for them"
        return ""

    def time_limit(self, timeout: float | None, from_run_options: int = 0) -> int:
        """Return a run's timeout in milliseconds, or 0 for none."""
        limit = timeout_in_ms(timeout) or max(from_run_options, 0) or self.timeout_ms
        return limit if limit < _MAX_TIMEOUT_MS else 0

    def _configured(self, field: str) -> int:
        return max(getattr(self.config, field, 0), 0)

    def _chosen_executor(self, executor: str) -> str:
        """Return the executor setting. With 'auto', a ConfigProto's own fields may choose one."""
        if executor not in EXECUTORS:
            raise InvalidArgumentError(f"executor must be one of {EXECUTORS}, got {executor!r}")
        if executor != "auto" or self.config is None:
            return executor
        if self.config.experimental.executor_type == SINGLE_THREADED:
            return "single"
        return "inline" if self.config.inter_op_parallelism_threads < 0 else "auto"

    def _checked_backend(self, backend: str) -> str:
        if backend not in BACKENDS:
            raise InvalidArgumentError(f"backend must be one of {BACKENDS}, got {backend!r}")
        if backend == "compiled" and self.executor != "auto":
            raise InvalidArgumentError(
                f"executor={self.executor!r} is a way to run in TensorFlow, so it cannot go with "
                "backend='compiled'"
            )
        return backend

    def _thread_count(self, name: str, given: int | None) -> int:
        count = self._configured(f"{name}_parallelism_threads") if given is None else given
        if not isinstance(count, numbers.Integral) or not 0 <= int(count) <= MAX_THREADS:
            raise InvalidArgumentError(
                f"{name}_threads must be an integer from 0 (the default) to {MAX_THREADS}, "
                f"got {count!r}"
            )
        return int(count)


def with_precision(options: dict[str, Any], precision: str) -> dict[str, Any]:
    """Return a model's options with another precision. They name it only if it is a lower one."""
    others = {name: value for name, value in options.items() if name != "precision"}
    precision = checked_precision(precision)
    return others if precision == FULL else {**others, "precision": precision}


def refusal(subject: str, reason: str) -> UnimplementedError:
    """Return the error for a graph that must be compiled, and cannot be."""
    return UnimplementedError(
        f"{subject or 'the run'} cannot be compiled: {reason}. With backend='auto', TensorFlow "
        "runs what the compiler cannot."
    )
