from contextvars import ContextVar
from typing import Any

from typing_extensions import disjoint_base

from tfcy._run.plan import Plan

call_in_trace: ContextVar[Any]

@disjoint_base
class NamedPlan(Plan):
    def named(self, request: object) -> dict[str, Any]: ...
    def request(self, args: tuple[object, ...], inputs: dict[str, object]) -> object: ...

@disjoint_base
class SignatureBase:
    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
    async def run_async(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
    @property
    def _plan(self) -> NamedPlan: ...
    @property
    def executor(self) -> str: ...

@disjoint_base
class ModelBase:
    _default: Any
    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
    async def run_async(self, /, *args: object, **inputs: object) -> dict[str, Any]: ...
