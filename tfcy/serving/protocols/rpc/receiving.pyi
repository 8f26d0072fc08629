from collections.abc import Awaitable
from typing import Any, final

from tfcy.serving.budget import Budget

WINDOW_BYTES: int

@final
class MessageReceiver:
    def __new__(cls, budget: Budget) -> MessageReceiver: ...
    def receive(self, context: Any, task: Any) -> Awaitable[bytes]: ...
    def read(self, context: Any) -> Awaitable[Any]: ...
