from typing import Any, final

import numpy as np

from tfcy._backends.executable import Executable
from tfcy._backends.variables import VariableState
from tfcy._session import Route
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
        written: list[VariableState],
        by_rows: list[VariableState],
        is_traced: bool = False,
    ) -> SessionRun: ...
    def read_trace(self) -> bytes: ...
    def fetch(self) -> list[np.ndarray[Any, Any]]: ...
    @property
    def route(self) -> Route: ...
