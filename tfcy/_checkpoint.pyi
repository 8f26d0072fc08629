import os
from typing import Any, final

import numpy as np

@final
class CheckpointReader:
    def __new__(cls, prefix: os.PathLike[str]) -> CheckpointReader: ...
    def entries(self) -> list[tuple[str, int, tuple[int, ...]]]: ...
    def read(self, name: str) -> np.ndarray[Any, Any]: ...
