from collections.abc import Callable
from typing import Any, final

import numpy as np

from tfcy._backends.executable import Executable

_Arrays = list[np.ndarray[Any, Any]]

@final
class StandaloneRun(Executable):
    def __new__(
        cls,
        compiled: Executable,
        answer: Callable[[_Arrays, Callable[[], None]], _Arrays | Executable | None],
        executor: str,
        timeout_ms: int,
    ) -> StandaloneRun: ...
    def retire(self) -> None: ...
