from typing import final

from tfcy._backends.executable import Executable
from tfcy._cpu.compiled import StateUse
from tfcy._run.state_store import StateStore

@final
class StatefulRun(Executable):
    def __new__(
        cls,
        pure: Executable,
        store: StateStore,
        use: StateUse,
        commits: bool,
        timeout_ms: int,
    ) -> StatefulRun: ...
