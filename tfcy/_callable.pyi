from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typing_extensions import disjoint_base

from tfcy._plan import Plan

@disjoint_base
class Callable(Plan):
    def __call__(self, *values: object) -> Any: ...
    def run_batch(self, requests: Iterable[Sequence[object]]) -> list[Any]: ...
    @property
    def executor(self) -> str: ...
    @property
    def traits(self) -> Any: ...

@disjoint_base
class SessionBase:
    def run(
        self,
        fetches: object,
        feed_dict: Mapping[Any, object] | None = None,
        options: object = None,
        run_metadata: object = None,
        *,
        timeout: float | None = None,
    ) -> Any: ...
