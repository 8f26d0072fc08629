"""Runs a `ModelServer` on its ports until a signal comes."""

from __future__ import annotations

import asyncio
import gc
import logging
import math
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
import uvloop
from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.http import HTTP1Settings
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tfcy.errors import UnavailableError
from tfcy.serving import messages
from tfcy.serving.options import Options
from tfcy.serving.ports import Ports, TlsText
from tfcy.serving.process.stopping import Stop, seconds_to_stop
from tfcy.serving.protocols import workarounds
from tfcy.serving.protocols.rest import RestApp
from tfcy.serving.protocols.rpc.receiving import WINDOW_BYTES
from tfcy.serving.protocols.rpc.services import SERVICES, Services
from tfcy.serving.protocols.workarounds import HttpServer
from tfcy.serving.server import ModelServer

_log = logging.getLogger("tfcy.serving")
_BACKLOG = 2048
_MAX_HEAD_BYTES = 64 << 10
_GRPC_BACKLOG = 4096  # gRPC's default of 1000 would cancel calls for which our queue has room.
_MAX_HANDSHAKE_SECONDS = 120
# With Python's default, the requests under way alone would set off the collector again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_FOREVER = 1e8


def listen(server: ModelServer, ports: Ports, stop: Stop) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the accepted requests.

    No wait here has a deadline, since `stop` ends the process when the time is over. The host
    must be an IP address, and not a name.
    """
    # With a low limit, idle connections could leave no descriptor for the health route.
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    stop.before_event_loop()
    uvloop.run(_serve(server, ports, stop))


async def _start_grpc(
    server: ModelServer, ports: Ports, services: Services, health_service: Any
) -> Any:
    workarounds.hide_late_grpc_answers()
    grpc_server = grpc.aio.server(options=list(_grpc_arguments(server._options, ports).items()))
    grpc_server.add_generic_rpc_handlers(services.handlers())
    names = [*SERVICES, reflection.SERVICE_NAME]
    if ports.grpc_health:
        health_pb2_grpc.add_HealthServicer_to_server(health_service, grpc_server)
        names.append(health.SERVICE_NAME)
    for module in (health_pb2, reflection_pb2):
        messages.POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    reflection.enable_server_reflection(names, grpc_server, messages.POOL)
    addresses = ports.grpc_addresses()
    for address in addresses:
        _add_grpc_port(grpc_server, address, ports.grpc_tls)
    await grpc_server.start()
    _log.info("gRPC on %s%s", " and ".join(addresses), ", with TLS" if ports.grpc_tls else "")
    return grpc_server


def _grpc_arguments(options: Options, ports: Ports) -> dict[str, int | str]:
    handshake_seconds = min(max(options.timeout or math.inf, 1), _MAX_HANDSHAKE_SECONDS)
    return {
        "grpc.max_receive_message_length": options.max_body_bytes,
        "grpc.http2.lookahead_bytes": WINDOW_BYTES,
        "grpc.http2.bdp_probe": 0,  # Probing would widen that window to megabytes.
        "grpc.server.max_pending_requests": _GRPC_BACKLOG,
        "grpc.server.max_pending_requests_hard_limit": _GRPC_BACKLOG,
        "grpc.server_handshake_timeout_ms": int(handshake_seconds * 1000),
        "grpc.enable_channelz": 0,  # Nothing reads its counts.
        "grpc.so_reuseport": int(ports.is_shared),
        **ports.grpc_arguments,
    }


def _add_grpc_port(grpc_server: Any, address: str, tls: TlsText | None) -> None:
    try:
        if tls is None:
            grpc_server.add_insecure_port(address)
        else:
            credentials = grpc.ssl_server_credentials(
                [(tls.key, tls.cert)], tls.client_ca, tls.verifies_clients
            )
            grpc_server.add_secure_port(address, credentials)
    except RuntimeError:
        cause = ", or its TLS key and certificate are not valid" if tls else ""
        raise UnavailableError(f"cannot listen on {address}{cause}") from None


def _http_server(server: ModelServer, ports: Ports) -> HttpServer:
    tls = ports.rest_tls
    timeout = server._options.timeout and max(server._options.timeout, 1)
    return HttpServer(
        RestApp(server._repository, server._budget, server._metrics, on_granian=True).answer,
        ports.rest_socket(timeout),
        interface=Interfaces.RSGI,
        http=HTTPModes.http1,
        websockets=False,
        backlog=_BACKLOG,
        backpressure=1 << 20,  # This limits connections, so idle ones could keep others out.
        http1_settings=HTTP1Settings(
            header_read_timeout=int((timeout or 24 * 3600) * 1000),
            max_buffer_size=_MAX_HEAD_BYTES,
        ),
        log_dictconfig=workarounds.granian_log_config(),
        log_level="error",
        ssl_cert=tls.cert if tls else None,
        ssl_key=tls.key if tls else None,
        ssl_protocol_min=SSLProtocols.tls12,
        ssl_ca=tls.client_ca if tls else None,
        ssl_client_verify=bool(tls and tls.client_ca),
    )


async def _report_health(server: ModelServer, health_service: Any) -> None:
    """Set the state of the whole server, and of each service under its full and its short name."""
    states = health_pb2.HealthCheckResponse
    state = states.SERVING if server._repository.ready else states.NOT_SERVING
    for name in ("", *SERVICES, *(name.rpartition(".")[2] for name in SERVICES)):
        await health_service.set(name, state)


async def _serve(server: ModelServer, ports: Ports, stop: Stop) -> None:
    loop = asyncio.get_running_loop()
    stop_signal: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int) -> float:
        with suppress(RuntimeError):  # The loop has ended with an error.
            loop.call_soon_threadsafe(stop_signal.set_result, number)
        return seconds_to_stop(number, ports.shutdown_delay, server._options.timeout)

    stop.begin_serving(on_signal)
    listeners = _Listeners(server, ports)
    await listeners.start()
    await listeners.serve_until(stop_signal)
    await listeners.fail_readiness()
    if not stop_signal.done():  # The HTTP server has ended by itself.
        stop.request(signal.SIGINT)
    if await stop_signal == signal.SIGTERM:
        await asyncio.sleep(ports.shutdown_delay)  # A load balancer needs time to notice.
    await listeners.drain()
    await asyncio.to_thread(server.close)


class _Listeners:
    """The gRPC server and the HTTP server in front of a `ModelServer`. Either may be absent."""

    def __init__(self, server: ModelServer, ports: Ports) -> None:
        self._server, self._ports = server, ports
        self._health_service = health.aio.HealthServicer()
        self._services = Services(
            server._repository, server._budget, server._metrics, server._reload, ports.grpc_socket
        )
        self._grpc: Any = None
        self._http: HttpServer | None = None
        self._tasks: list[asyncio.Future[Any]] = []

    async def start(self) -> None:
        server, ports = self._server, self._ports
        await _report_health(server, self._health_service)
        # gRPC opens first, so that an answer on the REST port shows that both are open.
        if ports.grpc_addresses():
            self._grpc = await _start_grpc(server, ports, self._services, self._health_service)
        if ports.rest:
            self._http = _http_server(server, ports)
            self._tasks.append(asyncio.create_task(self._http.serve()))
            scheme = "https" if ports.rest_tls else "http"
            _log.info("REST on %s://%s", scheme, ports.address(ports.rest))

    async def serve_until(self, stop: asyncio.Future[int]) -> None:
        """Keep gRPC's health service current until `stop` is done or the HTTP server ends."""
        watched = [stop, *self._tasks]
        while not any(future.done() for future in watched):
            await asyncio.wait(watched, timeout=0.25, return_when=asyncio.FIRST_COMPLETED)
            await _report_health(self._server, self._health_service)

    async def fail_readiness(self) -> None:
        self._server._repository.is_stopping = True
        await self._health_service.enter_graceful_shutdown()
        _log.info("no longer ready; finishing the accepted requests")

    async def drain(self) -> None:
        """Close the ports, and wait for the last answers to be sent."""
        self._services.streams.end()
        budget = self._server._budget
        # The ports stay open for the requests that are under way, so that probes are answered.
        accepted = budget.begun
        await _wait_until(lambda: budget.ended >= accepted)
        if self._http is not None:
            self._http.stop()  # type: ignore[no-untyped-call]
        if self._grpc is not None:
            self._tasks.append(asyncio.create_task(_stop_grpc(self._grpc, self._is_idle)))
        await asyncio.gather(*self._tasks)
        if self._http is not None:
            await _wait_until(lambda: not workarounds.has_connection_on(self._ports.rest))
        await _wait_until(self._is_idle)

    def _is_idle(self) -> bool:
        budget = self._server._budget
        return budget.ended == budget.begun and self._services.unread.are_all_sent()


async def _stop_grpc(grpc_server: Any, is_idle: Callable[[], bool]) -> None:
    """Stop a gRPC server once its last call has been answered.

    A stream that watches the health never ends by itself, so a graceful stop alone would not
    return.
    """
    stopping = asyncio.create_task(grpc_server.stop(_FOREVER))
    await asyncio.wait([stopping], timeout=0.5)
    await _wait_until(is_idle)
    await asyncio.wait([stopping], timeout=2)
    await grpc_server.stop(0)
    await stopping


async def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(0.01)
