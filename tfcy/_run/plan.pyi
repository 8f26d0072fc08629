from collections.abc import Awaitable, Callable, Iterable
from typing import Any, final

from typing_extensions import Self, disjoint_base

from tfcy._backends.executable import Executable
from tfcy._ir.op_effects import Effect
from tfcy._run.merging import MergeCheck
from tfcy._run.regions import Choice
from tfcy._values.feed import FeedSpec
from tfcy._values.nest import Nest
from tfcy.errors import Explainer

@disjoint_base
class Plan:
    """A run with fixed feeds and fetches, which converts the values and calls an executable.

    A request is a sequence with one value for each feed. `specs` describes those feeds, and `nest`
    the structure of the results. `context` begins the message of each error from a run.
    """

    def __new__(
        cls,
        choice: Choice,
        specs: list[FeedSpec],
        nest: Nest,
        *,
        context: str,
        explainers: list[Explainer],
        outputs: list[tuple[str, tuple[int | None, ...] | None]],
        effects: Effect,
        merge_check: MergeCheck,
        **_for_subclasses: Any,
    ) -> Self: ...
    def _run_on(self, executable: Executable, request: Any) -> Any: ...
    def request(self, args: tuple[object, ...], inputs: dict[str, object]) -> object: ...
    def run_many(self, requests: Iterable[object]) -> list[Any]: ...
    @property
    def executable(self) -> Executable: ...
    @property
    def choice(self) -> Choice: ...
    @property
    def effects(self) -> Effect: ...
    @property
    def merge_check(self) -> MergeCheck: ...
    def _describe(self) -> str: ...
    @property
    def specs(self) -> tuple[FeedSpec, ...]: ...

@final
class Requests:
    def __new__(cls, plan: Plan, requests: Iterable[object]) -> Requests: ...

def to_thread(
    function: Callable[..., Any], /, *args: object, **kwargs: object
) -> Awaitable[Any]: ...
