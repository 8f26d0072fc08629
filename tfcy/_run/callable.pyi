from collections.abc import Mapping
from typing import Any

from typing_extensions import disjoint_base

from tfcy._run.plan import Plan

@disjoint_base
class CallableBase(Plan):
    def __call__(self, *values: object) -> Any: ...
    async def run_async(self, *values: object) -> Any: ...
    @property
    def _plan(self) -> Plan: ...
    @property
    def backend(self) -> str: ...
    def explain(self) -> str: ...
    @property
    def executor(self) -> str: ...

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
