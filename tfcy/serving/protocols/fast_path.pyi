from typing import Any, final

from tfcy.serving.metrics import Metrics
from tfcy.serving.protocols.routes import Route
from tfcy.serving.repository.repository import Repository

@final
class FastPath:
    def __new__(
        cls, repository: Repository, route: Route, metrics: Metrics, max_body_bytes: int
    ) -> FastPath: ...
    @property
    def models(self) -> Any: ...
    def accepts(self, scope: Any) -> bool: ...
    def answer(self, body: bytes, start: float) -> bytes | None: ...

def is_at_most(content_length: str | None, limit: int) -> bool: ...
