from typing import final

from tfcy._backends.executable import Executable
from tfcy._libtf.graph import Node
from tfcy._session import Route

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
        writes: bool,
    ) -> SessionRun: ...
    @property
    def route(self) -> Route: ...
