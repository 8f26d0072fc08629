from collections.abc import Callable
from typing import Any, TypeVar, final

_T = TypeVar("_T")

@final
class Nest:
    def __new__(
        cls, fetches: object, number: Callable[[Any], int | None], depth: int = 0
    ) -> Nest: ...

def register_leaf(cls: type) -> None: ...
def leaves(fetches: object) -> list[Any]: ...
def from_arguments(cls: Callable[..., _T], children: list[Any]) -> _T: ...
