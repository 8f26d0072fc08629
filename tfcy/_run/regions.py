"""Regions: sets of ops, each with the back end that runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tfcy._backends.executable import Executable
from tfcy._backends.variables import Borrower, VariableState
from tfcy._cpu.compiled import Compiled, StepSummary
from tfcy._cpu.linked import CompiledRun, LinkedProgram
from tfcy._cpu.program import CONTROLS
from tfcy._cpu.routine_calls import ROUTINES
from tfcy._run.precisions import FULL, CompiledOp, Lowered, compiled_ops
from tfcy._run.profiles import OpTime

_MAX_LINES = 200  # An explanation has at most this many lines of detail for each region.
_LINEAR_ROUTINES = {"fed_strings", "find_in_table", "hash_to_buckets", "strings_to_numbers"}
_UNSTEADY_STEPS = {*CONTROLS, *ROUTINES} - _LINEAR_ROUTINES


class Trace:
    """Collects the op times of one run. After the run, each reader yields the times of some ops."""

    def __init__(self) -> None:
        self.readers: list[Callable[[], Iterator[OpTime]]] = []
        self.fallback_runs = VariableState(Borrower())  # TensorFlow's runs count as its writes

    def times(self) -> list[OpTime] | None:
        """Return the ops' times, or None if TensorFlow took the run over."""
        return None if self.fallback_runs.writes else [op for read in self.readers for op in read()]


class Settings(NamedTuple):
    """The options, the timeout and the trace with which an executable runs."""

    options: object
    timeout: float | None
    limit_ms: int
    """The time limit that follows from the above and from the session's, or 0 for none."""
    trace: Trace | None = None
    may_fall_back: bool = True
    """If not, a call that the kernels cannot answer is declined."""


class Region(ABC):
    """Some ops, and the back end that runs them."""

    @abstractmethod
    def executable(self, settings: Settings) -> Executable:
        """Return a new executable that runs the ops with these settings."""

    @abstractmethod
    def explain(self, executable: Executable) -> list[str]:
        """Return lines that describe one of its executables, which computes a whole run."""

    @abstractmethod
    def compiled_ops(self) -> list[CompiledOp]: ...


class Choice(ABC):
    """The region that was chosen for a plan."""

    executable: Executable
    lowered: Lowered

    def for_merged_requests(self) -> Executable:
        """Return the executable for a run that several requests share.

        A fallback computes in float32, so one request could change the results of the others.
        In a lower precision such a run is declined instead, and the requests then run apart.
        """
        return self.executable if self.lowered.precision == FULL else self._without_fallback()

    def for_steady_runs(self) -> Executable | None:
        """Return an executable whose time follows the size of the feeds, if there can be one.

        It declines each call that the kernels cannot answer.
        """
        return None

    @abstractmethod
    def _without_fallback(self) -> Executable: ...

    @abstractmethod
    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        """Call `run` with a traced executable. Return its ops' times, or None if it fell back."""

    @abstractmethod
    def explain(self) -> str: ...


class OnKernels(Region):
    """Ops that are compiled, and run in tfcy's own kernels.

    `programs` are those of `compiled`, linked, and `target` says what for. A call that fails one of
    their checks goes to the executable from `fallback`. Without one, it is declined.
    """

    def __init__(
        self,
        compiled: Compiled,
        programs: list[LinkedProgram],
        target: str,
        fallback: Callable[[Settings], Executable] | None = None,
    ) -> None:
        self._op_types, self._steps = compiled.op_types, [x.steps for x in compiled.programs]
        self._programs, self._target, self._fallback = programs, target, fallback

    def executable(self, settings: Settings) -> Executable:
        run = self._fallback(settings) if self._fallback and settings.may_fall_back else None
        # Each program falls back to the next one.
        for program, steps in zip(reversed(self._programs), reversed(self._steps), strict=True):
            run = CompiledRun(program, run, settings.limit_ms, bool(settings.trace))
            if settings.trace:
                settings.trace.readers.append(partial(self._times, run, steps))
        assert run is not None
        return run

    def _times(self, run: CompiledRun, steps: dict[int, StepSummary]) -> Iterator[OpTime]:
        nanoseconds = np.frombuffer(run.read_trace(), np.int64)
        for start, (_, (name, *absorbed), _) in steps.items():
            if nanoseconds[start]:
                op_type = self._op_types.get(name, "Identity")
                yield OpTime(name, op_type, "compiled", int(nanoseconds[start]) / 1e9, (*absorbed,))

    def explain(self, executable: Executable) -> list[str]:
        return [f"All {self._summary()}.", *self._step_lines()]

    def compiled_ops(self) -> list[CompiledOp]:
        return compiled_ops(self._steps[0].values(), self._op_types)

    def is_steady(self) -> bool:
        """Tell whether no step's time depends on values, other than on the lengths of strings."""
        return not any(x.kernel in _UNSTEADY_STEPS for steps in self._steps for x in steps.values())

    def explain_stage(self, number: int) -> list[str]:
        return [f"Region {number}: {self._summary()}.", *self._step_lines()]

    def _summary(self) -> str:
        steps = self._steps[0]
        return (
            f"{len(self._op_types)} ops are covered, and are compiled into {len(steps)} "
            f"step(s) {self._target}"
        )

    def _step_lines(self) -> list[str]:
        return shortened(list(map(_describe_step, self._steps[0].values())))


def _describe_step(step: StepSummary) -> str:
    label = step.kernel
    if step.precision != FULL:
        label = f"{label.removesuffix(f'_{step.precision}')} in {step.precision}"
    return f"  {label}: {', '.join(step.sources)}"


def shortened(lines: list[str]) -> list[str]:
    """Keep the first lines, and escape those that are not printable."""
    shown = [line if line.isprintable() else f"  {line.strip()!a}" for line in lines[:_MAX_LINES]]
    if len(lines) > _MAX_LINES:
        shown.append(f"  and {len(lines) - _MAX_LINES} more")
    return shown
