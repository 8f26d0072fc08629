"""How a plan runs without a session: compiled, and interpreted where the programs decline."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Protocol

from tfcy._backends.executable import Executable
from tfcy._cpu.compiled import StateUse
from tfcy._ir.constant import Array
from tfcy._platform.locks import cached_property
from tfcy._run.precisions import Lowered
from tfcy._run.profiles import OpTime
from tfcy._run.regions import Choice, OnKernels, Settings, Trace
from tfcy._run.signature import NamedPlan
from tfcy._run.standalone import StandaloneRun
from tfcy._run.state_store import StateStore
from tfcy._run.stateful import StatefulRun
from tfcy.errors import CancelledError, UnusableSessionError
from tfcy.models.context import ModelContext, PlanRequest, may_decline
from tfcy.specs import Shape

if TYPE_CHECKING:
    from tfcy._compiler.interpreter import Interpreter
    from tfcy._ir.excerpt import Excerpt

Answer = Callable[[list[Array], Callable[[], None]], list[Array] | Executable | None]


class Owner(Protocol):
    """What a choice needs from the model's context."""

    @property
    def has_session(self) -> bool: ...
    @property
    def is_closed(self) -> bool: ...
    def check_open(self) -> None: ...
    def hand_over(self, need: str) -> ModelContext: ...
    def read_variable(self, identity: Hashable) -> Array: ...
    def track(self, run: StandaloneRun) -> None: ...


class Fallback:
    """Answers the calls that a plan's programs decline, and all once the model has a session.

    `read_excerpt` and `shapes` are as for `Interpreter`.
    """

    def __init__(
        self,
        owner: Owner,
        request: PlanRequest,
        read_excerpt: Callable[[], Excerpt],
        shapes: Sequence[Shape],
    ) -> None:
        self.owner, self._request = owner, request
        self._read_excerpt, self._shapes = read_excerpt, shapes
        self._successor: NamedPlan | None = None
        self._refusal = "a write changes the shape of a large variable"

    def __call__(
        self, feeds: list[Array], check_deadline: Callable[[], None]
    ) -> list[Array] | Executable | None:
        if may_decline.get() is self.owner and not self.owner.has_session:
            return None
        results = self.interpret(feeds, check_deadline)
        return self.pass_on(feeds, check_deadline) if results is None else results

    def interpret(
        self, feeds: list[Array], check_deadline: Callable[[], None]
    ) -> list[Array] | None:
        """Return a call's results, or None if it is for a session."""
        from tfcy._compiler.refusals import Unsupported

        if self.owner.has_session:
            return None
        try:
            self.owner.check_open()
            return self._interpreter.run(feeds, partial(self._check_wanted, check_deadline))
        except Unsupported as reason:
            self._refusal = str(reason)
        except (LookupError, UnusableSessionError):  # Another thread has taken the weights away.
            if not self.owner.has_session:
                self.owner.check_open()
                raise
        return None

    def pass_on(self, _feeds: list[Array], _check_deadline: Callable[[], None]) -> Executable:
        """Send this call and all later ones to the session."""
        if self.owner.is_closed:
            self.owner.check_open()
        return self.successor(f"{self._refusal}; this call").executable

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

        return Interpreter(self._read_excerpt, self._shapes, self.owner.read_variable)


class _HandedOver(Exception):
    """A run that was only to be timed would have written the variables of a session."""


class StandaloneChoice(Choice):
    """A plan's compiled region and its fallback. `use` says what they take from `store`."""

    def __init__(
        self,
        region: OnKernels,
        lowered: Lowered,
        fallback: Fallback,
        store: StateStore,
        use: StateUse,
        executor: str,
        timeout_ms: int,
    ) -> None:
        self._region, self.lowered, self._fallback = region, lowered, fallback
        self._store, self._use = store, use
        self._executor, self._settings = executor, Settings(None, None, timeout_ms)
        self.executable = self._executable(self._settings)

    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        if self._fallback.owner.has_session and not self._use.writes:
            return self._fallback.successor().choice.time_ops(run, on_tensorflow)
        trace = Trace()
        try:
            run(self._executable(self._settings._replace(trace=trace)))
        except _HandedOver:
            return None
        return trace.times()

    def _stop_timing(self, feeds: list[Array], check_deadline: Callable[[], None]) -> NoReturn:
        self._fallback.pass_on(feeds, check_deadline)
        raise _HandedOver

    def explain(self) -> str:
        return "\n".join(self._region.explain(self.executable) + self.lowered.explain())

    def for_merged_requests(self) -> Executable:
        """Spare the other requests the interpreter, if one of them needs it."""
        return self._without_fallback()

    def for_steady_runs(self) -> Executable | None:
        if not self._region.is_steady():
            return None
        return self._executable(self._settings._replace(may_fall_back=False), lambda *_: None)

    def _without_fallback(self) -> Executable:
        return self._executable(self._settings._replace(may_fall_back=False))

    def _executable(self, settings: Settings, decline: Answer | None = None) -> Executable:
        fallback, use = self._fallback, self._use
        compiled, limit_ms = self._region.executable(settings), settings.limit_ms
        answer: Answer = fallback if settings.may_fall_back else decline or fallback.decline
        if use.fed and settings.may_fall_back:
            # The interpreter's values are stored as the programs' are, and a session has its own.
            compiled = StandaloneRun(compiled, fallback.interpret, self._executor, limit_ms)
            answer = self._stop_timing if settings.trace and use.writes else fallback.pass_on
        if use.fed:
            compiled = StatefulRun(compiled, self._store, use, not settings.trace, limit_ms)
        run = StandaloneRun(compiled, answer, self._executor, limit_ms)
        fallback.owner.track(run)
        return run
