"""Runs a `ModelServer` on its ports until a signal comes."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tfcy.errors import UnavailableError
from tfcy.serving.intake import WINDOW_BYTES
from tfcy.serving.server import ModelServer

_log = logging.getLogger("tfcy.serving")
_DEFAULT_GRACE_SECONDS = 30
_BACKLOG = 2048
_MAX_HEAD_BYTES = 64 << 10
_GRPC_BACKLOG = 4096  # gRPC's own, 1000, would cancel calls that the default queue has room for


class _HttpProtocol(HttpToolsProtocol):
    """uvicorn's own keeps headers of any length."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are above the limit of {_MAX_HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are for both protocols


def listen(server: ModelServer, host: str, grpc_port: int, rest_port: int) -> None:
    """Serve, and on SIGTERM or SIGINT finish what was accepted. A port of 0 stays closed."""
    uvloop.run(_serve(server, host, grpc_port, rest_port))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UnavailableError(f"cannot listen on {_address(host, port)}: {error}") from None


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio ignores a failed answer to a call that has ended, but only if it heard that first."""
    error = record.exc_info[1] if record.exc_info else None
    return not str(error).startswith('Failed "execute_batch"')


async def _start_grpc(server: ModelServer, host: str, port: int) -> Any:
    import grpc

    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    options = server._options
    grpc_server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", options.max_body_bytes),
            ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
            ("grpc.http2.bdp_probe", 0),  # which would widen that window to megabytes
            ("grpc.server.max_pending_requests", _GRPC_BACKLOG),
            ("grpc.server.max_pending_requests_hard_limit", _GRPC_BACKLOG),
            ("grpc.so_reuseport", 0),  # else a second server would silently take half the calls
        ],
    )
    server.add_to_grpc_server(grpc_server)
    _bind(host, port).close()  # gRPC does not say why it cannot
    grpc_server.add_insecure_port(_address(host, port))
    await grpc_server.start()
    _log.info("gRPC on %s", _address(host, port))
    return grpc_server


async def _serve(server: ModelServer, host: str, grpc_port: int, rest_port: int) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = signal.SIGTERM, signal.SIGINT
    for number in signals:
        loop.add_signal_handler(number, stop.set)
    grace = max(server._options.timeout, _DEFAULT_GRACE_SECONDS)
    listener = _bind(host, rest_port) if rest_port else None
    grpc_server = await _start_grpc(server, host, grpc_port) if grpc_port else None
    endings = []
    if listener is not None:
        settings = uvicorn.Config(
            server.app,
            http=_HttpProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=620,  # longer than load balancers keep theirs
            timeout_graceful_shutdown=int(grace),
        )
        http_server = _HttpServer(settings)
        endings.append(asyncio.create_task(http_server.serve([listener])))
        endings[0].add_done_callback(lambda _: stop.set())
        _log.info("REST on http://%s", _address(host, rest_port))
    await stop.wait()

    _log.info("finishing the accepted requests")
    for number in signals:  # a second one ends the process at once
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
    if listener is not None:
        http_server.should_exit = True
    if grpc_server is not None:
        endings.append(asyncio.create_task(grpc_server.stop(grace)))
    await asyncio.gather(*endings)
    await asyncio.to_thread(server.close)
