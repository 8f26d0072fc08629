"""The HTTP routes of both protocols, as an application for granian's RSGI interface."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from time import monotonic
from typing import Any

from granian.rsgi import ProtocolClosed, ProtocolError  # type: ignore[attr-defined]

from tfcy import errors
from tfcy.serving import logs, metrics
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.failures import as_op_error, short_message
from tfcy.serving.protocols import (
    compression,
    json_bodies,
    json_writing,
    open_inference_http,
    routes,
)
from tfcy.serving.protocols import open_inference as v2
from tfcy.serving.protocols.fast_path import FastPath, is_at_most
from tfcy.serving.protocols.routes import Route
from tfcy.serving.protocols.stalls import StallWatch
from tfcy.serving.repository.repository import Repository

Headers = list[tuple[str, str]]
Answer = tuple[int, Headers, bytes]

_SMALL_BODY = 64 << 10  # Such a body is read in one step, and reserved afterwards.
_COPIED_AT_ONCE = 4 << 20  # A longer copy would hold up the event loop.
_MAX_KNOWN_ROUTES = 256
_JSON = [("content-type", "application/json")]
_CORS = [
    ("access-control-allow-origin", "*"),
    ("access-control-allow-methods", "POST, GET"),
    ("access-control-allow-headers", "Content-Type, Inference-Header-Content-Length"),
]
_CLIENT_HAS_GONE = (ProtocolClosed, ProtocolError)
_METHODS: dict[str, Callable[..., Awaitable[Any]]] = {
    "predict": json_bodies.predict,
    "classify": json_bodies.classify,
    "regress": json_bodies.regress,
}


class _TooLargeError(errors.ResourceExhaustedError):
    """A body is above the limit. It gets status 413, since trying again would not help."""


_HTTP_STATUSES = {
    errors.CancelledError.error_code: 499,
    errors.InvalidArgumentError.error_code: 400,
    errors.DeadlineExceededError.error_code: 504,
    errors.NotFoundError.error_code: 404,
    errors.AlreadyExistsError.error_code: 409,
    errors.PermissionDeniedError.error_code: 403,
    errors.ResourceExhaustedError.error_code: 429,
    errors.FailedPreconditionError.error_code: 400,
    errors.AbortedError.error_code: 409,
    errors.OutOfRangeError.error_code: 400,
    errors.UnimplementedError.error_code: 501,
    errors.UnavailableError.error_code: 503,
    errors.UnauthenticatedError.error_code: 401,
}


class RestApp:
    """Answers HTTP requests. `answer` is the RSGI application.

    With `on_granian`, the rest of a refused body is read, so that a client that is still sending
    gets to see the answer, and a large answer is handed over in parts. An ASGI server sees to both.
    """

    def __init__(
        self,
        repository: Repository,
        budget: Budget,
        figures: metrics.Metrics,
        on_granian: bool = False,
    ) -> None:
        self._on_granian = on_granian
        self._repository, self._budget, self._metrics = repository, budget, figures
        self._options = options = repository.options
        self._stalls = StallWatch(options.timeout)
        self._routes: dict[tuple[str, str], Route] = {}
        self._fast_paths: dict[str, FastPath] = {}
        self._fast_path_headers = _JSON + _CORS if options.cors else _JSON
        self._small_body = min(_SMALL_BODY, options.max_body_bytes)

    async def answer(self, scope: Any, exchange: Any) -> None:
        """Answer one request, on the fast path if it can. `exchange` is RSGI's protocol."""
        start = monotonic()
        fast_path = self._fast_paths.get(scope.path)
        body: bytes | Exception | None = None
        if fast_path is not None and fast_path.accepts(scope):
            try:
                with self._stalls.waiting_for("the body", start):
                    body = await exchange()
                if (answer := fast_path.answer(body, start)) is not None:
                    exchange.response_bytes(200, self._fast_path_headers, answer)
                    return
            except (errors.OpError, *_CLIENT_HAS_GONE) as error:
                body = error.with_traceback(None)
        await self._answer_in_full(scope, exchange, start, body)

    async def _answer_in_full(
        self, scope: Any, exchange: Any, start: float, received: bytes | Exception | None
    ) -> None:
        """Answer a request of any kind, and record it.

        If the fast path has tried to read the body, `received` is that body or the error.
        """
        options = self._options
        verb, path, headers = scope.method, scope.path, scope.headers
        route = self._routes.get((verb, path)) or self._find_route(verb, path)
        is_small = route is not None and is_at_most(headers.get("content-length"), self._small_body)
        parts = _parts(exchange) if verb == "POST" and not is_small else None
        code = 0
        reservation = Reservation(
            self._budget, options.timeout or None, exchange.client_disconnect, start
        )
        try:
            if route is None:
                answer = await self._answer_other(verb, path)
            elif verb == "GET" and route.method in routes.EXTENSION_METHODS:
                answer = await self._answer_extension(route, b"")
            elif verb == "GET":
                answer = self._describe(route, reservation)
            else:
                if parts is None:
                    body = await self._read_small_body(exchange, received, reservation)
                else:
                    body = await self._read_large_body(parts, headers, reservation)
                answer = await self._answer_post(route, headers, body, reservation)
        except Exception as cause:
            code, answer = _answer_for_error(cause)
        finally:
            reservation.release()
        if route is not None:
            self._metrics.record(route.name, "rest", route.method, code, reservation)
        if len(answer[2]) > _COPIED_AT_ONCE and self._on_granian:
            await self._send_in_parts(exchange, *answer)
        else:
            self._send(exchange, *answer)
        if options.access_log:
            call = f"{verb} {path}"
            logs.log_access("rest", call, answer[0], scope.client, headers.get, reservation)
        elif not code and route is not None and route.method == "predict":
            self._prepare_fast_path(path, route)
        if parts is not None and self._on_granian:
            await self._discard(parts, start)

    async def _answer_post(
        self, route: Route, headers: Any, body: bytes, reservation: Reservation
    ) -> Answer:
        encoding = headers.get("content-encoding")
        if encoding is not None and (coding := compression.coding_of(encoding)):
            body = await asyncio.to_thread(self._unpack, body, coding, reservation)
        name, version, label, method = route
        if method in routes.EXTENSION_METHODS:
            return await self._answer_extension(route, body)
        with self._repository.acquire(name, version, label) as servable:
            reservation.version = servable.version
            if method == "infer":
                return 200, *await open_inference_http.infer(servable, body, reservation, headers)
            return 200, _JSON, await _METHODS[method](servable, body, reservation)

    async def _answer_extension(self, route: Route, body: bytes) -> Answer:
        document = await open_inference_http.describe(self._repository, self._metrics, route, body)
        return 200, _JSON, json_writing.dump(document)

    def _send(self, exchange: Any, status: int, headers: Headers, body: bytes) -> None:
        if self._options.cors:
            headers = headers + _CORS
        try:
            exchange.response_bytes(status, headers, body)
        except _CLIENT_HAS_GONE:
            return

    async def _send_in_parts(
        self, exchange: Any, status: int, headers: Headers, body: bytes
    ) -> None:
        """Send a large answer. granian copies what it is given, and never makes this wait."""
        headers = [*headers, ("content-length", str(len(body)))]
        with suppress(*_CLIENT_HAS_GONE):
            stream = exchange.response_stream(status, headers + _CORS * self._options.cors)
            for start in range(0, len(body), _COPIED_AT_ONCE):
                await stream.send_bytes(body[start : start + _COPIED_AT_ONCE])
                await asyncio.sleep(0)

    def _prepare_fast_path(self, path: str, route: Route) -> None:
        """Make the fast path for a route, unless it has one for the present models."""
        known = self._fast_paths.get(path)
        if known is None or known.models is not self._repository.models:
            if len(self._fast_paths) >= _MAX_KNOWN_ROUTES:
                self._fast_paths.clear()
            self._fast_paths[path] = FastPath(
                self._repository, route, self._metrics, self._small_body
            )

    def _find_route(self, verb: str, path: str) -> Route | None:
        """Parse a path, and remember the route if it names a served model."""
        route = routes.find(verb, path, self._repository.models)
        if route is not None and route.name in self._repository.models:
            if len(self._routes) >= _MAX_KNOWN_ROUTES:
                self._routes.clear()
            self._routes[verb, path] = route
        return route

    async def _answer_other(self, verb: str, path: str) -> Answer:
        """Answer a request that names no model: for health, metadata or metrics."""
        if verb in ("GET", "HEAD"):
            if path in ("/readyz", "/v2/health/ready") and not self._repository.ready:
                return 503, _JSON, _error("not every model is being served")
            if path in ("/healthz", "/readyz"):
                return 200, _JSON, b"{}"
            if path in ("/v2/health/live", "/v2/health/ready"):
                return 200, _JSON, json_writing.dump({path.rpartition("/")[2]: True})
            if path in ("/v2", "/v2/"):
                return 200, _JSON, json_writing.dump(v2.server_metadata())
            if path == self._options.metrics_path:
                page = await asyncio.to_thread(self._metrics.render)
                return 200, [("content-type", metrics.CONTENT_TYPE)], page
        if verb == "OPTIONS" and self._options.cors:
            return 200, _JSON, b"{}"
        if path.lower().startswith("/v1/"):
            return 400, _JSON, _error(f"Malformed request: {verb} {path[:500]}")
        return 404, _JSON, _error(f"there is no route {verb} {path[:500]}")

    def _describe(self, route: Route, reservation: Reservation) -> Answer:
        """Answer a GET request for a model's status, readiness or metadata."""
        name, version, label, method = route
        if method == "status":
            status = self._repository.status(name, version, label)
            return 200, _JSON, json_bodies.write_status(status)
        if method == "ready" and name in self._repository.models:
            is_ready = v2.is_ready(self._repository, name, version)
            body = json_writing.dump({"name": name, "ready": is_ready})
            return 200 if is_ready else 503, _JSON, body
        with self._repository.acquire(name, version, label) as servable:
            reservation.version = servable.version
            if method == "metadata":
                return 200, _JSON, json_bodies.write_metadata(servable)
            metadata = v2.model_metadata(self._repository, servable, version)
            return 200, _JSON, json_writing.dump(metadata)

    async def _read_small_body(
        self, exchange: Any, received: bytes | Exception | None, reservation: Reservation
    ) -> bytes:
        if isinstance(received, Exception):
            raise received
        if received is None:
            with self._stalls.waiting_for("the body", reservation.start):
                received = await exchange()
        reservation.add(len(received))
        return received

    async def _read_large_body(
        self, parts: AsyncIterator[bytes], headers: Any, reservation: Reservation
    ) -> bytes:
        """Read a body that is large or has no declared length, checking the limits at each part."""
        declared = headers.get("content-length") or ""
        if declared.isascii() and declared.isdigit():
            self._check_size(int(declared[:20]))
        received = []
        size = 0
        with self._stalls.waiting_for("the body", reservation.start):
            async for part in parts:
                size += len(part)
                self._check_size(size)
                reservation.add(len(part))
                received.append(part)
        if size > _COPIED_AT_ONCE:
            return await asyncio.to_thread(b"".join, received)
        return b"".join(received)

    async def _discard(self, parts: AsyncIterator[bytes], start: float) -> None:
        """Read what is left of a body, unless that is too large or too slow."""
        allowed = max(self._options.max_body_bytes, 64 << 20)
        # A stopping server cancels this. The answer has been sent, so that is no failure.
        with (
            suppress(errors.OpError, asyncio.CancelledError, *_CLIENT_HAS_GONE),
            self._stalls.waiting_for("the body", start),
        ):
            async for part in parts:
                allowed -= len(part)
                if allowed < 0:
                    return

    def _unpack(self, body: bytes, coding: str, reservation: Reservation) -> bytes:
        content = BytesIO()  # Unlike a list of parts, it needs no second copy at the end.
        for part in compression.unpack(body, coding):
            self._check_size(content.tell() + len(part))
            reservation.add(len(part))
            content.write(part)
        return content.getvalue()

    def _check_size(self, size: int) -> None:
        if size > (limit := self._options.max_body_bytes):
            raise _TooLargeError(f"the body is above the limit of {limit} bytes")


async def _parts(exchange: Any) -> AsyncIterator[bytes]:
    """Yield the parts of a body. Unlike granian's own iterator, this one can be resumed."""
    async for part in exchange:
        yield part


def _answer_for_error(cause: Exception) -> tuple[int, Answer]:
    """Return the error code for the metrics, and the answer for the client."""
    if isinstance(cause, _CLIENT_HAS_GONE):
        cause = errors.CancelledError("the client has gone")
    error = as_op_error(cause)
    status = 413 if isinstance(error, _TooLargeError) else _HTTP_STATUSES.get(error.error_code, 500)
    return error.error_code, (status, _JSON, _error(short_message(error)))


def _error(message: str) -> bytes:
    return json_writing.dump({"error": message})
