"""The three ways in which a run is computed. Each makes executables, and says what they do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tfcy import protos
from tfcy._backends.compiled.compiler import Compiled, StepSummary
from tfcy._backends.compiled.linked import CompiledRun
from tfcy._backends.deferred import Deferred
from tfcy._backends.executable import Executable
from tfcy._backends.mixed import MixedRun
from tfcy._backends.tensorflow.session_run import SessionRun
from tfcy._messages import list_names
from tfcy._run.executors import EXECUTORS
from tfcy._run.profiles import OpTime, read_step_stats

_MOST_LINES = 200  # for each region


@dataclass
class Trace:
    """What the executables for one run record. Each reader gives the times of some ops."""

    readers: list[Callable[[], Iterator[OpTime]]] = field(default_factory=list)
    has_fallen_back: bool = False


class Settings(NamedTuple):
    """How one executable runs."""

    options: object
    timeout: float | None
    limit_ms: int
    """The timeout that follows from those and from the session's, or 0."""
    trace: Trace | None = None


class Region(ABC):
    """Some ops, and the back end that runs them."""

    @abstractmethod
    def executable(self, settings: Settings) -> Executable: ...

    @abstractmethod
    def explain(self, executable: Executable) -> list[str]: ...


class OnTensorFlow(Region):
    """`make` takes the settings, and whether the executable is only a fallback."""

    def __init__(self, make: Callable[[Settings, bool], Executable], reasons: list[str]) -> None:
        self._make, self._reasons = make, reasons

    def executable(self, settings: Settings) -> Executable:
        run = self._make(settings, False)
        if settings.trace and isinstance(run, SessionRun):
            settings.trace.readers.append(
                lambda: read_step_stats(protos.RunMetadata.FromString(run.read_trace()))
            )
        return run

    def as_fallback(self, settings: Settings) -> Executable:
        run, trace = self._make(settings._replace(trace=None), True), settings.trace
        if trace is None:
            return run

        def note_use() -> Executable:
            trace.has_fallen_back = True
            return run

        return Deferred(note_use, run)

    def explain(self, executable: Executable) -> list[str]:
        return [f"in TensorFlow, with its {executable.executor!r} executor.", *self._reasons]


class OnKernels(Region):
    """Without a `fallback`, it declines the calls that fail a check."""

    def __init__(self, compiled: Compiled, fallback: OnTensorFlow | None) -> None:
        self._compiled, self._fallback = compiled, fallback

    def executable(self, settings: Settings) -> Executable:
        run = None if self._fallback is None else self._fallback.as_fallback(settings)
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
        (_, steps), *_ = self._compiled.programs
        lines = [f"  {kernel}: {', '.join(sources)}" for kernel, sources in steps.values()]
        return [
            f"{len(self._compiled.op_types)} ops are covered, and are compiled into {len(steps)} "
            f"step(s) {self._compiled.target}.",
            *_shortened(lines),
        ]


class InStages(Region):
    """Each stage has the numbers of its inputs. The first `harmless` ones change nothing."""

    def __init__(
        self,
        stages: list[tuple[Region, list[int]]],
        results: list[int],
        harmless: int,
        whole: OnTensorFlow,
    ) -> None:
        self._stages, self._results, self._harmless, self._whole = stages, results, harmless, whole

    def executable(self, settings: Settings) -> Executable:
        stages = [
            (
                region.executable(settings),
                inputs,
                isinstance(region, OnTensorFlow) or i >= self._harmless,
            )
            for i, (region, inputs) in enumerate(self._stages)
        ]
        whole = self._whole.as_fallback(settings)
        used = [run.executor for run, _, _ in stages if run.backend == "tensorflow"]
        executor = max(used, key=EXECUTORS.index, default=whole.executor)
        return MixedRun(stages, self._results, self._harmless, whole, executor, settings.limit_ms)

    def explain(self, executable: Executable) -> list[str]:
        lines = [f"It runs in {len(self._stages)} regions, one after another."]
        for number, (region, _) in enumerate(self._stages, 1):
            first, *others = region.explain(region.executable(Settings(None, None, 0)))
            lines += [f"Region {number}: {first}", *others]
        return lines


def describe_reasons(reasons: dict[tuple[str, str], list[str]]) -> list[str]:
    return _shortened(
        [f"  {op} ({list_names(names)}): {why}" for (op, why), names in reasons.items()]
    )


def _shortened(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    shown = [line if line.isprintable() else f"  {line.strip()!a}" for line in lines[:_MOST_LINES]]
    return shown + [f"  and {rest} more"] * (rest > 0)
