from collections.abc import Iterable
from typing import Any, final

import numpy as np

from tfcy._cpu.program import Program
from tfcy._session import WriteCounts

@final
class WeightLock: ...

@final
class Weight:
    @staticmethod
    def constant(code: int, array: np.ndarray[Any, Any]) -> Weight: ...
    @staticmethod
    def variable(
        code: int, shape: tuple[Any, ...], state: WriteCounts, identity: object
    ) -> Weight: ...
    @staticmethod
    def computed(program: Program, sources: Iterable[Weight]) -> Weight: ...
    def read(self) -> np.ndarray[Any, Any]: ...
    @property
    def changes(self) -> bool: ...
