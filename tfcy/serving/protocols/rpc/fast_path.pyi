from collections.abc import Awaitable
from typing import Any, final

from tfcy.serving.budget import Reservation
from tfcy.serving.protocols.rpc.parsing import MessageParser
from tfcy.serving.protocols.rpc.plain_reading import PlainRequest
from tfcy.serving.repository.repository import Repository, Served

@final
class FastPath:
    def __new__(cls, repository: Repository, parser: MessageParser) -> FastPath: ...
    def read(self, data: bytes) -> PlainRequest | None: ...
    def answer(
        self, request: PlainRequest, reservation: Reservation
    ) -> bytes | Awaitable[Any] | None: ...
    def learn(
        self, request: PlainRequest, message: Any, served: Served | None, reservation: Reservation
    ) -> None: ...
