from collections.abc import Iterable
from typing import Any

from typing_extensions import disjoint_base

from tfcy._plan import Plan

@disjoint_base
class NamedPlan(Plan): ...

@disjoint_base
class SignatureBase:
    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
    def run_batch(self, requests: Iterable[object]) -> list[dict[str, Any]]: ...
    @property
    def executor(self) -> str: ...

@disjoint_base
class ModelBase:
    _default: Any
    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
