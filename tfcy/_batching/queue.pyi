from collections.abc import Sequence
from typing import Any, final

from tfcy._batching.pending import PendingRequest
from tfcy._batching.tally import Tally
from tfcy._run.plan import Plan
from tfcy._tensor import Tensor
from tfcy.errors import OpError

@final
class RunLimit:
    def __new__(cls, count: int) -> RunLimit: ...

@final
class Queue:
    def __new__(
        cls,
        plan: Plan,
        max_runners: int,
        max_requests: int,
        max_rows: int = 0,
        max_wait: float = 0,
        allowed_sizes: Sequence[int] = (),
        padding: Sequence[Tensor | None] = (),
        assume_independent: bool = False,
        run_limit: RunLimit | None = None,
    ) -> Queue: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def tally(self) -> Tally: ...
    @property
    def needs_replacing(self) -> bool: ...
    def work(self) -> None: ...
    def take_finished(self) -> tuple[list[PendingRequest], bool] | None: ...
    def watch_deadline(self, time: int) -> None: ...
    def close(self, cancel: bool) -> None: ...
    def stats(self) -> tuple[dict[str, Any], int, dict[int, int]]: ...

def fork_error() -> OpError: ...
