from collections.abc import Hashable, Iterable
from typing import Any, final

import numpy as np

from tfcy._backends.executable import Executable
from tfcy._cpu.compiled import StateUse
from tfcy._cpu.linked import ProgramRing
from tfcy._cpu.weights import Weight

@final
class StateStore:
    def __new__(cls, ring: ProgramRing, weights: dict[Hashable, Weight]) -> StateStore: ...
    @property
    def commits(self) -> int: ...
    def initialize(self, identity: Hashable, array: np.ndarray[Any, Any]) -> None: ...
    def read(self, identities: Iterable[Hashable]) -> list[np.ndarray[Any, Any]]: ...
    def seal(self, is_sealed: bool = True) -> None: ...
    def close(self) -> None: ...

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
