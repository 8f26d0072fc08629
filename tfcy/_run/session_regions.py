"""The regions that need a session: ops that run in TensorFlow, and stages of both back ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfcy import protos
from tfcy._backends.executable import Executable
from tfcy._backends.variables import VariableState
from tfcy._messages import list_names
from tfcy._run.mixed import MixedRun
from tfcy._run.options import EXECUTORS
from tfcy._run.precisions import CompiledOp
from tfcy._run.profiles import read_step_stats
from tfcy._run.regions import OnKernels, Region, Settings, shortened
from tfcy._tensorflow.session_run import SessionRun


class OnTensorFlow(Region):
    """Ops that TensorFlow runs.

    `make` returns an executable, given the settings and further states in which to count its runs.
    `reasons` are lines that say why the ops are not compiled.
    """

    def __init__(
        self, make: Callable[[Settings, list[VariableState]], SessionRun], reasons: list[str]
    ) -> None:
        self._make = make
        self._reasons = reasons

    def executable(self, settings: Settings) -> Executable:
        run = self._make(settings, [])
        if settings.trace:
            settings.trace.readers.append(
                lambda: read_step_stats(protos.RunMetadata.FromString(run.read_trace()))
            )
        return run

    def as_fallback(self, settings: Settings) -> Executable:
        """Return an executable that records no times. A trace only learns that it was used."""
        counts = [settings.trace.fallback_runs] if settings.trace else []
        return self._make(settings._replace(trace=None), counts)

    def explain(self, executable: Executable) -> list[str]:
        executor = executable.executor
        return [f"All ops run in TensorFlow, with its {executor!r} executor.", *self._reasons]

    def compiled_ops(self) -> list[CompiledOp]:
        return []

    def explain_stage(self, number: int) -> list[str]:
        executor = self.executable(Settings(None, None, 0)).executor
        return [f"Region {number}: in TensorFlow, with its {executor!r} executor.", *self._reasons]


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
        # A stage has a fallback only after an effect, when the call can no longer be declined.
        for_stages = settings._replace(may_fall_back=True)
        stages = [
            (stage.region.executable(for_stages), stage.inputs, stage.may_use_tensorflow)
            for stage in self._stages
        ]
        fallback = self._fallback.as_fallback(settings)
        executors = [run.executor for run, _, _ in stages if run.backend == "tensorflow"]
        heaviest = max(executors, key=EXECUTORS.index, default=fallback.executor)
        return MixedRun(
            stages,
            self._results,
            self._pure_count,
            fallback,
            heaviest,
            settings.limit_ms,
            settings.may_fall_back,
        )

    def compiled_ops(self) -> list[CompiledOp]:
        return [op for stage in self._stages for op in stage.region.compiled_ops()]

    def explain(self, executable: Executable) -> list[str]:
        lines = [f"It runs in {len(self._stages)} regions, one after another."]
        for number, stage in enumerate(self._stages, 1):
            lines += stage.region.explain_stage(number)
        return lines


def describe_reasons(reasons: dict[tuple[str, str], list[str]]) -> list[str]:
    """Return a line for each op type and reason for not compiling it, with the ops' names."""
    return shortened(
        [f"  {op} ({list_names(names)}): {why}" for (op, why), names in reasons.items()]
    )
