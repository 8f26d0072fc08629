from typing import Any

import numpy as np
from typing_extensions import Self, disjoint_base

__all__ = ["Call"]

@disjoint_base
class Call:
    def __new__(cls, target: object, /, *args: object, **inputs: object) -> Self: ...
    @property
    def inputs(self) -> tuple[np.ndarray[Any, Any], ...]: ...
    def result(self) -> Any: ...
