from collections.abc import Hashable, Iterable
from typing import Any, final

import numpy as np

from tfcy._backends.variables import VariableStates
from tfcy._cpu.program import Program

@final
class Weight:
    @staticmethod
    def constant(array: np.ndarray[Any, Any]) -> Weight: ...
    @staticmethod
    def variable(
        code: int, shape: tuple[Any, ...] | None, states: VariableStates, identity: Hashable
    ) -> Weight: ...
    @staticmethod
    def computed(program: Program, sources: Iterable[Weight]) -> Weight: ...
    def read(self) -> np.ndarray[Any, Any]: ...
    @property
    def changes(self) -> bool: ...
