"""How a plan runs without a session: compiled, and interpreted where the programs decline."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from tfcy._backends.executable import Executable
from tfcy._ir.constant import Array
from tfcy._platform.locks import cached_property
from tfcy._run.precisions import Lowered
from tfcy._run.profiles import OpTime
from tfcy._run.regions import Choice, OnKernels, Settings, Trace
from tfcy._run.signature import NamedPlan
from tfcy._run.standalone import StandaloneRun
from tfcy.errors import CancelledError
from tfcy.models.context import ModelContext, PlanRequest
from tfcy.models.outline import Run
from tfcy.specs import Shape

if TYPE_CHECKING:
    from tfcy._compiler.interpreter import Interpreter
    from tfcy._ir.excerpt import Excerpt


class Owner(Protocol):
    """What a choice needs from the model's context."""

    @property
    def has_session(self) -> bool: ...
    @property
    def is_closed(self) -> bool: ...
    def check_open(self) -> None: ...
    def hand_over(self, need: str) -> ModelContext: ...
    def own_excerpt(self, run: Run) -> Excerpt: ...
    def read_variable(self, identity: Hashable) -> Array: ...
    def track(self, run: StandaloneRun) -> None: ...


class Fallback:
    """Answers the calls that a plan's programs decline, and all once the model has a session."""

    def __init__(self, owner: Owner, request: PlanRequest, run: Run, shapes: Sequence[Shape]):
        self.owner, self._request, self._run, self._shapes = owner, request, run, shapes
        self._successor: NamedPlan | None = None

    def __call__(
        self, feeds: list[Array], check_deadline: Callable[[], None]
    ) -> list[Array] | Executable:
        from tfcy._compiler.refusals import Unsupported

        if self.owner.has_session:
            return self.successor().executable
        try:
            self.owner.check_open()
            return self._interpreter.run(feeds, partial(self._check_wanted, check_deadline))
        except Unsupported as reason:
            return self.successor(f"{reason}; this call").executable
        except LookupError:  # Another thread has taken the weights away.
            if not self.owner.has_session:
                self.owner.check_open()
                raise
            return self.successor().executable

    def decline(
        self, _feeds: list[Array], _check_deadline: Callable[[], None]
    ) -> Executable | None:
        """Answer no call, but send all to the session once there is one."""
        return self.successor().choice.for_merged_requests() if self.owner.has_session else None

    def _check_wanted(self, check_deadline: Callable[[], None]) -> None:
        check_deadline()
        if self.owner.is_closed:
            raise CancelledError("the model was closed during the run")

    def successor(self, need: str = "") -> NamedPlan:
        """Return the plan that does the same in the model's session."""
        if self._successor is None:
            self._successor = self.owner.hand_over(need).plan(self._request)
        return self._successor

    @cached_property
    def _interpreter(self) -> Interpreter:
        from tfcy._compiler.interpreter import Interpreter

        owner, run = self.owner, self._run
        return Interpreter(lambda: owner.own_excerpt(run), self._shapes, owner.read_variable)


class StandaloneChoice(Choice):
    """A plan's compiled region and its fallback."""

    def __init__(
        self,
        region: OnKernels,
        lowered: Lowered,
        fallback: Fallback,
        executor: str,
        timeout_ms: int,
    ) -> None:
        self._region, self.lowered, self._fallback = region, lowered, fallback
        self._executor, self._settings = executor, Settings(None, None, timeout_ms)
        self.executable = self._executable(self._settings)

    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        if self._fallback.owner.has_session:
            return self._fallback.successor().choice.time_ops(run, on_tensorflow)
        trace = Trace()
        run(self._executable(self._settings._replace(trace=trace)))
        return trace.times()

    def explain(self) -> str:
        return "\n".join(self._region.explain(self.executable) + self.lowered.explain())

    def _without_fallback(self) -> Executable:
        return self._executable(self._settings._replace(may_fall_back=False))

    def _executable(self, settings: Settings) -> Executable:
        compiled = self._region.executable(settings)
        answer = self._fallback if settings.may_fall_back else self._fallback.decline
        run = StandaloneRun(compiled, answer, self._executor, settings.limit_ms)
        self._fallback.owner.track(run)
        return run
