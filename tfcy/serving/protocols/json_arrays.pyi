from collections.abc import Callable
from typing import Any

import numpy as np

MARK: str

def extract(
    text: bytes, on_many: Callable[[int], object] | None = None
) -> tuple[bytes, list[np.ndarray[Any, Any]]]: ...
def overflow_as_float32(array: np.ndarray[Any, Any]) -> None: ...
def mixes_strings_and_numbers(item: Any) -> bool: ...
