from collections.abc import Awaitable, Callable, Iterable
from typing import Any, final

from typing_extensions import Self, disjoint_base

from tfcy._libtf.graph import Node
from tfcy._session import Route
from tfcy._values.feed import FeedSpec
from tfcy._values.nest import Nest
from tfcy.errors import Explainer

@disjoint_base
class Plan:
    def __new__(
        cls,
        route: Route,
        feeds: list[tuple[Node, int]],
        specs: list[FeedSpec],
        fetches: list[tuple[Node, int]],
        echoes: list[int],
        targets: list[Node],
        nest: Nest,
        *,
        mutable_results: bool,
        read_only_results: bool,
        context: str,
        explainers: list[Explainer],
        outputs: list[tuple[str, tuple[int | None, ...] | None]],
        obstacle: str,
        writes: bool,
        **_for_subclasses: Any,
    ) -> Self: ...
    def request(self, args: tuple[object, ...], inputs: dict[str, object]) -> object: ...
    def run_many(self, requests: Iterable[object]) -> list[Any]: ...
    @property
    def route(self) -> Route: ...
    @property
    def specs(self) -> tuple[FeedSpec, ...]: ...

@final
class Requests:
    def __new__(cls, plan: Plan, requests: Iterable[object]) -> Requests: ...

def to_thread(
    function: Callable[..., Any], /, *args: object, **kwargs: object
) -> Awaitable[Any]: ...
