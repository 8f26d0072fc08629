from collections.abc import Iterable
from typing import Any, final

from tfcy._batching.tally import Tally
from tfcy._run.plan import Plan

@final
class BatchOwner: ...

@final
class Splitter:
    def __new__(cls, plan: Plan) -> Splitter: ...

def run_merged(
    plan: Plan,
    requests: Iterable[object],
    max_batch_size: int,
    assume_independent: bool,
    tally: Tally | None = None,
) -> list[Any]: ...
