"""`MessageParser`, which parses gRPC requests within the limits."""

from __future__ import annotations

import asyncio
from typing import Any

from google.protobuf.message import DecodeError

from tfcy.errors import InvalidArgumentError
from tfcy.serving import messages
from tfcy.serving.budget import FEW_PARSED_BYTES, Reservation
from tfcy.serving.protocols.parsed_size import MessageSchema

SHORT_MESSAGE = 8 << 10  # Whatever it holds, such a message is parsed in a moment.
_PARSED_ON_THE_LOOP = 4 << 20  # Copying this many bytes is over before a thread is worth it.


class MessageParser:
    """Parses the messages of the type with this descriptor."""

    def __init__(self, descriptor: Any) -> None:
        self.type_name: str = descriptor.name
        self._parse = messages.find(descriptor.full_name).FromString
        self._parsed_size = MessageSchema(descriptor).parsed_size

    def is_light(self, data: bytes) -> bool:
        """Tell whether parsing a message needs neither a thread nor a share of the budget."""
        return len(data) <= _PARSED_ON_THE_LOOP and self._parsed_size(data) < FEW_PARSED_BYTES

    async def parse(self, data: bytes, reservation: Reservation) -> Any:
        try:
            if len(data) < SHORT_MESSAGE:
                return self._parse(data)
            if len(data) <= _PARSED_ON_THE_LOOP:
                reservation.expect_parsed(self._parsed_size(data))
                return await reservation.work(0, self._parse, data)
            reservation.expect_parsed(await asyncio.to_thread(self._parsed_size, data))
            return await reservation.work(len(data), self._parse, data)
        except (DecodeError, UnicodeDecodeError):
            raise InvalidArgumentError(f"the bytes are no {self.type_name}") from None
