"""Chooses how each run executes.

There are three ways. 'pool' is TensorFlow's default. 'inline' is the same executor on the calling
thread, which is a choice of each run. 'single' is a lighter executor on the calling thread, which
is a choice of a whole `TF_Session`. So a session has up to two engines, and since they share
nothing, all runs that touch the same state go to the same one.
"""

from __future__ import annotations

import threading
import warnings
from typing import Any

from tfcy import protos
from tfcy._ir.op_effects import Effect
from tfcy._ir.traits import fastest_executor
from tfcy._run.options import SINGLE_THREADED, SessionOptions
from tfcy._session import Engine, Route
from tfcy._tensorflow import threads
from tfcy._tensorflow.analysis import Traits
from tfcy._tensorflow.graph import GraphHandle
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, UnusableSessionError

_CALLING_THREAD = -1

_UNSUPPORTED_BY_SINGLE = {
    Effect.REFERENCE: "reference variables",
    Effect.SWITCH: "TensorFlow 1 control flow",
    Effect.BLOCKS: "queues, iterators or other stateful ops that may wait",
}


class Router:
    """Owns a session's engines, and chooses the engine and the executor for each run."""

    def __init__(self, graph: GraphHandle, options: SessionOptions) -> None:
        self.executor, self._options = options.executor, options
        self._config = config = protos._parse(options.config, "ConfigProto")
        # The timeout becomes an option of each run, so that the runs that load a model can skip it.
        config.operation_timeout_in_ms = 0
        if config.experimental.executor_type == SINGLE_THREADED:  # only the second engine has it
            config.experimental.executor_type = ""
        threads.configure(config, options.intra_op_threads, options.inter_op_threads)
        target = options.target
        self._lock = threading.RLock()
        self._closed = False
        self.engine = threads.first_engine(
            lambda: Engine(graph, config.SerializeToString(), target),
            config.intra_op_parallelism_threads,
        )
        self._single: Engine | None = None
        self._state_is_in_single = False
        # Devices talk through Send and Recv, on which the single-threaded executor hangs.
        self._one_device = not target and len(self.engine.devices()) == 1
        self.is_one_plain_device = self._one_device and not options.clusters_for_xla
        if self.executor == "single" and not self.is_one_plain_device:
            raise InvalidArgumentError(
                "executor='single' needs a local session with one device and no automatic XLA"
            )

    def devices(self) -> list[tuple[str, str, int]]:
        return self.engine.devices()

    def choose_state_engine(self, effects: Effect, size: int) -> None:
        """Decide whether the graph's variables and tables live in the 'single' engine.

        Call this before any run. The graph must be complete: `effects` are those of all of it, and
        `size` is that of its largest run.
        """
        self._state_is_in_single = (
            self.executor == "auto"
            and self.is_one_plain_device
            and not self._options.timeout_ms
            and fastest_executor(effects, size) == "single"
        )

    def route(self, traits: Traits, options: object, timeout: float | None) -> Route:
        """Return the engine and the run options for a run with these traits."""
        run_options = protos._parse(options, "RunOptions")
        run_options.timeout_in_ms = self._options.time_limit(timeout, run_options.timeout_in_ms)
        executor = self._choose(traits, run_options)
        engine = self._single_engine() if executor == "single" else self.engine
        if Effect.BLOCKS in traits.effects:
            engine.wait_for_threads_on_close()
        if run_options.timeout_in_ms:
            # Only a caller that waits for another thread can see the time run out.
            run_options.inter_op_thread_pool = max(run_options.inter_op_thread_pool, 0)
        elif executor != "pool":
            run_options.inter_op_thread_pool = _CALLING_THREAD
        return Route(engine, run_options.SerializeToString(), executor, run_options.timeout_in_ms)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.engine.close()
        if self._single is not None:
            self._single.close()

    @property
    def closed(self) -> bool:
        return self._closed

    def must_use_single(self, effects: Effect) -> bool:
        """Tell whether the setting, or the place of the state, forces a run onto 'single'."""
        return self.executor == "single" or (self._state_is_in_single and Effect.STATE in effects)

    def _choose(self, traits: Traits, run_options: Any) -> str:
        if self.must_use_single(traits.effects):
            self._check_single(traits.effects, run_options)
            return "single"
        if run_options.timeout_in_ms:
            return "pool"
        if self.executor != "auto":
            return self.executor
        best = fastest_executor(traits.effects, traits.size) if self._one_device else "pool"
        if best == "single" and (
            Effect.STATE in traits.effects
            or run_options.trace_level
            or not self.is_one_plain_device
        ):
            return "inline"
        return best

    def _check_single(self, effects: Effect, run_options: Any) -> None:
        """Raise if the 'single' executor cannot do this run, and warn if it cannot trace it."""
        problems = [text for effect, text in _UNSUPPORTED_BY_SINGLE.items() if effect in effects]
        if run_options.timeout_in_ms and Effect.UNBOUNDED in effects:
            problems.append("a loop with a timeout")
        if problems and self.executor == "single":
            raise InvalidArgumentError(
                f"executor='single' cannot run {' or '.join(problems)}; use executor='auto'"
            )
        if problems:
            raise FailedPreconditionError(
                f"this run joins the model's variables or tables with {' and '.join(problems)}, "
                "added after loading. The executor that was chosen for the model cannot run "
                "those; load it with executor='pool'."
            )
        if run_options.trace_level:
            warnings.warn(
                "the 'single' executor records no times for each op; use executor='inline'",
                RuntimeWarning,
                stacklevel=5,
            )

    def _single_engine(self) -> Engine:
        """Return the engine of the 'single' executor, which the first use makes."""
        with self._lock:
            if self._single is None:
                if self._closed:
                    raise UnusableSessionError("the session is closed")
                config = protos._parse(self._config, "ConfigProto")
                config.experimental.executor_type = SINGLE_THREADED
                config.experimental.ClearField("session_metadata")  # No two sessions may share it.
                self._single = Engine(self.engine.graph, config.SerializeToString(), "")
            return self._single
