from typing import Any

from typing_extensions import Self, disjoint_base

from tfcy._feed import FeedSpec
from tfcy._graph import Node
from tfcy._nest import Nest
from tfcy._session import Route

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
        **_for_subclasses: Any,
    ) -> Self: ...
    @property
    def route(self) -> Route: ...
    @property
    def specs(self) -> tuple[FeedSpec, ...]: ...
