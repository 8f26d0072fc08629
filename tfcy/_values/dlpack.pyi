from typing import Any

import numpy as np

CPU: tuple[int, int]

def to_array(value: Any) -> np.ndarray[Any, Any]: ...
def to_capsule(array: np.ndarray[Any, Any], options: dict[str, Any]) -> object: ...
