"""Adapts `RestApp`, which is written for granian's RSGI interface, to ASGI servers."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from types import SimpleNamespace
from typing import Any

from tfcy.errors import CancelledError
from tfcy.serving.protocols.rest import Headers, RestApp

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class AsgiApp:
    """The ASGI application behind `ModelServer.app`."""

    def __init__(self, rest: RestApp) -> None:
        self._rest = rest

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        exchange = _Exchange(receive)
        await self._rest.answer(_as_rsgi_scope(scope), exchange)
        status, headers, body = exchange.response
        encoded = [(key.encode(), value.encode()) for key, value in headers]
        encoded.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": body})


def _as_rsgi_scope(scope: Message) -> SimpleNamespace:
    path, mount_point = scope["path"], scope.get("root_path")
    if mount_point and path.startswith(mount_point + "/"):
        path = path[len(mount_point) :]
    headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]}
    if "transfer-encoding" in headers:
        # The chunks decide the size of such a body, so its declared length must not be trusted.
        headers.pop("content-length", None)
    client = ":".join(map(str, scope.get("client") or ()))
    return SimpleNamespace(method=scope["method"], path=path, headers=headers, client=client)


class _Exchange:
    """Has the methods of RSGI's protocol object that `RestApp` uses, and keeps the response."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive

    async def __call__(self) -> bytes:
        return b"".join([part async for part in self])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] != "http.request":
                raise CancelledError("the client has gone")
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def client_disconnect(self) -> None:
        await self._receive()

    def response_bytes(self, status: int, headers: Headers, body: bytes) -> None:
        self.response = status, headers, body
