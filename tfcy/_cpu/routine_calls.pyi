from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

ROUTINES: dict[str, int]

def call_routine(
    name: str,
    inputs: Sequence[np.ndarray[Any, Any]],
    outputs: Sequence[tuple[np.dtype[Any], Sequence[int]]],
    parameters: Sequence[int],
    found_count: int,
    check_deadline: Callable[[], None],
) -> tuple[list[np.ndarray[Any, Any]], list[int]]: ...
def check_size(shape: Sequence[int], dtype: np.dtype[Any]) -> None: ...
