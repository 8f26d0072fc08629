"""Regions: sets of ops that run in TensorFlow, in compiled kernels, or in stages of both."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tfcy import protos
from tfcy._backends.executable import Executable
from tfcy._compiler.compiler import Compiled, StepSummary
from tfcy._cpu.linked import CompiledRun
from tfcy._messages import list_names
from tfcy._run.deferred import Deferred
from tfcy._run.executors import EXECUTORS
from tfcy._run.mixed import MixedRun
from tfcy._run.profiles import OpTime, read_step_stats
from tfcy._tensorflow.session_run import SessionRun

_MAX_LINES = 200  # An explanation has at most this many lines of detail for each region.


@dataclass
class Trace:
    """Collects the op times of one run. After the run, each reader yields the times of some ops."""

    readers: list[Callable[[], Iterator[OpTime]]] = field(default_factory=list)
    has_fallen_back: bool = False


class Settings(NamedTuple):
    """The options, the timeout and the trace with which an executable runs."""

    options: object
    timeout: float | None
    limit_ms: int
    """The time limit that follows from the above and from the session's, or 0 for none."""
    trace: Trace | None = None


class Region(ABC):
    """Some ops, and the back end that runs them."""

    @abstractmethod
    def executable(self, settings: Settings) -> Executable:
        """Return a new executable that runs the ops with these settings."""

    @abstractmethod
    def explain(self, executable: Executable) -> list[str]:
        """Return lines that describe one of its executables, which computes a whole run."""


class OnTensorFlow(Region):
    """Ops that TensorFlow runs.

    `make` returns an executable, given the settings and whether it is only a fallback. `reasons`
    are lines that say why the ops are not compiled.
    """

    def __init__(self, make: Callable[[Settings, bool], Executable], reasons: list[str]) -> None:
        self._make = make
        self._reasons = reasons

    def executable(self, settings: Settings) -> Executable:
        run = self._make(settings, False)
        if settings.trace and isinstance(run, SessionRun):
            settings.trace.readers.append(
                lambda: read_step_stats(protos.RunMetadata.FromString(run.read_trace()))
            )
        return run

    def as_fallback(self, settings: Settings) -> Executable:
        """Return an executable for the calls that compiled code declines.

        It records no times. A trace only learns that it was used.
        """
        run = self._make(settings._replace(trace=None), True)
        trace = settings.trace
        if trace is None:
            return run

        def note_use() -> Executable:
            trace.has_fallen_back = True
            return run

        return Deferred(note_use, run)

    def explain(self, executable: Executable) -> list[str]:
        executor = executable.executor
        return [f"All ops run in TensorFlow, with its {executor!r} executor.", *self._reasons]

    def explain_stage(self, number: int) -> list[str]:
        executor = self.executable(Settings(None, None, 0)).executor
        return [f"Region {number}: in TensorFlow, with its {executor!r} executor.", *self._reasons]


class OnKernels(Region):
    """Ops that are compiled, and run in tfcy's own kernels.

    A call that fails one of their checks goes to `fallback`. Without one, it is declined.
    """

    def __init__(self, compiled: Compiled, fallback: OnTensorFlow | None) -> None:
        self._compiled = compiled
        self._fallback = fallback

    def executable(self, settings: Settings) -> Executable:
        run = None if self._fallback is None else self._fallback.as_fallback(settings)
        # Each program falls back to the next one, and the last one to TensorFlow.
        for program, steps in reversed(self._compiled.programs):
            run = CompiledRun(program, run, settings.limit_ms, bool(settings.trace))
            if settings.trace:
                settings.trace.readers.append(partial(self._times, run, steps))
        assert run is not None
        return run

    def _times(self, run: CompiledRun, steps: dict[int, StepSummary]) -> Iterator[OpTime]:
        nanoseconds = np.frombuffer(run.read_trace(), np.int64)
        for start, (_, (name, *absorbed)) in steps.items():
            if nanoseconds[start]:
                op_type = self._compiled.op_types.get(name, "Identity")
                yield OpTime(name, op_type, "compiled", int(nanoseconds[start]) / 1e9, (*absorbed,))

    def explain(self, executable: Executable) -> list[str]:
        return [f"All {self._summary()}.", *self._step_lines()]

    def explain_stage(self, number: int) -> list[str]:
        return [f"Region {number}: {self._summary()}.", *self._step_lines()]

    def _summary(self) -> str:
        _, steps = self._compiled.programs[0]
        return (
            f"{len(self._compiled.op_types)} ops are covered, and are compiled into {len(steps)} "
            f"step(s) {self._compiled.target}"
        )

    def _step_lines(self) -> list[str]:
        _, steps = self._compiled.programs[0]
        return _shortened([f"  {kernel}: {', '.join(ops)}" for kernel, ops in steps.values()])


class StageRegion(NamedTuple):
    """One stage of an `InStages` region."""

    region: OnTensorFlow | OnKernels
    inputs: list[int]
    """The values that it takes, numbered as for a `MixedRun`."""
    may_use_tensorflow: bool
    """Whether TensorFlow runs it, or is its fallback."""


class InStages(Region):
    """Ops that run in stages, of which some are compiled and some are in TensorFlow.

    The first `pure_count` stages change nothing, so after a failure in those `fallback` runs
    the whole call again. `results` are numbered as for a `MixedRun`.
    """

    def __init__(
        self,
        stages: list[StageRegion],
        results: list[int],
        pure_count: int,
        fallback: OnTensorFlow,
    ) -> None:
        self._stages = stages
        self._results = results
        self._pure_count = pure_count
        self._fallback = fallback

    def executable(self, settings: Settings) -> Executable:
        stages = [
            (stage.region.executable(settings), stage.inputs, stage.may_use_tensorflow)
            for stage in self._stages
        ]
        fallback = self._fallback.as_fallback(settings)
        executors = [run.executor for run, _, _ in stages if run.backend == "tensorflow"]
        heaviest = max(executors, key=EXECUTORS.index, default=fallback.executor)
        return MixedRun(
            stages, self._results, self._pure_count, fallback, heaviest, settings.limit_ms
        )

    def explain(self, executable: Executable) -> list[str]:
        lines = [f"It runs in {len(self._stages)} regions, one after another."]
        for number, stage in enumerate(self._stages, 1):
            lines += stage.region.explain_stage(number)
        return lines


def describe_reasons(reasons: dict[tuple[str, str], list[str]]) -> list[str]:
    """Return a line for each op type and reason for not compiling it, with the ops' names."""
    return _shortened(
        [f"  {op} ({list_names(names)}): {why}" for (op, why), names in reasons.items()]
    )


def _shortened(lines: list[str]) -> list[str]:
    """Keep the first lines, and escape those that are not printable."""
    shown = [line if line.isprintable() else f"  {line.strip()!a}" for line in lines[:_MAX_LINES]]
    if len(lines) > _MAX_LINES:
        shown.append(f"  and {len(lines) - _MAX_LINES} more")
    return shown
