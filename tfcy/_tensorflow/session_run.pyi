from collections.abc import Iterable
from typing import Any, final

import numpy as np

from tfcy._backends.executable import Executable
from tfcy._session import Route, WriteCount
from tfcy._tensor import Tensor
from tfcy._tensorflow.graph import Node

@final
class SessionRun(Executable):
    def __new__(
        cls,
        route: Route,
        feeds: list[tuple[Node, int]],
        fetches: list[tuple[Node, int]],
        echoes: list[int],
        targets: list[Node],
        sharing: str,
        writes: Iterable[WriteCount],
        constants: list[tuple[tuple[Node, int], Tensor]],
        is_traced: bool = False,
    ) -> SessionRun: ...
    def read_trace(self) -> bytes: ...
    def fetch(self) -> list[np.ndarray[Any, Any]]: ...
    @property
    def route(self) -> Route: ...
