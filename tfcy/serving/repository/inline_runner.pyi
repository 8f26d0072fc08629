from typing import Any

from typing_extensions import disjoint_base

from tfcy._backends.executable import Executable
from tfcy._batching.tally import Tally
from tfcy.models.signature import Signature

HANDOVER_SECONDS: float

@disjoint_base
class InlineRunner:
    paused_until: float
    def __init__(
        self,
        signature: Signature,
        executable: Executable,
        tally: Tally,
        sample: dict[str, Any],
        seconds: float,
    ) -> None: ...
    @property
    def tally(self) -> Tally: ...
    @property
    def max_bytes(self) -> float: ...
    def accepts(self, inputs: dict[str, Any]) -> bool: ...
    def run_at_once(self, inputs: dict[str, Any]) -> dict[str, Any] | None: ...
    def pause(self, start: float, excess: float) -> None: ...
    def record(self, inputs: dict[str, Any], seconds: float) -> None: ...

def size_of(inputs: dict[str, Any]) -> float: ...
