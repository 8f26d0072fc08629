from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from typing_extensions import disjoint_base

from tfcy._plan import Plan

@disjoint_base
class Callable(Plan):
    def __call__(self, *values: object) -> Any: ...
    def run_batch(
        self,
        requests: Iterable[Sequence[object]],
        *,
        merge: bool = False,
        max_batch_size: int = 1024,
    ) -> list[Any]: ...
    def map(
        self,
        iterable: Iterable[Sequence[object]],
        workers: int = 1,
        prefetch: int | None = None,
        *,
        copy: bool | None = None,
    ) -> Generator[Any]: ...
    async def run_async(self, *values: object) -> Any: ...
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
