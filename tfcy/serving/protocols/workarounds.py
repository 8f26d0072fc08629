"""The places where the server depends on how granian and grpcio work inside.

Each exists because the library has no public way to do it, and each has a test that fails when the
library changes.
"""

from __future__ import annotations

import logging
import os
import re
import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from granian.net import SocketHolder  # type: ignore[attr-defined]
from granian.server.embed import Server

_BYTES_ACKED = struct.Struct("120xQ")  # `tcpi_bytes_acked` in Linux's `struct tcp_info`


class HttpServer(Server):
    """granian's server on a socket of ours, since it has no way to set a socket's options."""

    def __init__(self, target: Any, listener: socket.socket, **settings: Any) -> None:
        super().__init__(target, *listener.getsockname()[:2], **settings)
        self._listener = listener

    def _init_shared_socket(self) -> None:
        holder = SocketHolder(self._listener.detach(), False, self.backlog)  # type: ignore[call-arg]
        self._ssp, self._shd = None, holder  # type: ignore[assignment]


def granian_log_config() -> dict[str, Any]:
    """Return a logging configuration that passes only granian's errors to our handler.

    granian sets up its logger from such a dictionary, in which the logger's private name is a key.
    """
    return {"handlers": {}, "loggers": {"_granian": {"level": "ERROR"}}}


def has_connection_on(port: int) -> bool:
    """Tell whether this process has a client's connection open on a port.

    A stopping granian closes each connection after its last answer, but does not report when it has
    closed them all. So this looks through the open file descriptors.
    """
    return any(type(own) is tuple and own[1] == port for _, own, _ in _connections())


def close_grpc_connections(peers: Collection[str], socket_path: str | None) -> int:
    """Close the connections of the clients that gRPC knows as `peers`, and return their number.

    grpcio cannot cancel a call whose answer waits to be sent. It gives the clients of a Unix socket
    no names, so they all count as one.
    """
    addresses = set(map(_address_of, peers))
    has_unix_peer = any(peer.startswith("unix") for peer in peers)
    count = 0
    for connection, own, peer in _connections():
        if type(peer) is tuple:
            is_meant = _grpc_address(*peer[:2]) in addresses
        else:
            is_meant = has_unix_peer and own == socket_path
        if is_meant:
            with suppress(OSError):
                # Without lingering, the system drops the unsent bytes too.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RDWR)
                count += 1
    return count


def bytes_sent_to(peers: Collection[str]) -> dict[str, int]:
    """Return how many bytes each TCP client among `peers` has taken. grpcio does not tell."""
    by_address, counts = {_address_of(peer): peer for peer in peers}, {}
    for connection, _, address in _connections():
        if type(address) is tuple and (peer := by_address.get(_grpc_address(*address[:2]))):
            with suppress(OSError, struct.error):
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
                [counts[peer]] = _BYTES_ACKED.unpack(info)
    return counts


def _address_of(peer: str) -> str:
    return re.sub(r"^ipv.:|%[^]]*", "", unquote(peer))  # less any zone


def _grpc_address(host: str, port: int) -> str:
    host = host.removeprefix("::ffff:") if "." in host else host.partition("%")[0]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _connections() -> Iterator[tuple[socket.socket, Any, Any]]:
    """Yield a copy of each connected socket of this process, with the addresses of both ends."""
    for entry in Path("/dev/fd").iterdir():
        # A descriptor may have been closed, or be a file or a listener, which has no peer.
        with suppress(OSError), _copy_socket(int(entry.name)) as copy:
            yield copy, copy.getsockname(), copy.getpeername()


def _copy_socket(descriptor: int) -> socket.socket:
    copy = os.dup(descriptor)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise


def hide_late_grpc_answers() -> None:
    """Keep grpcio from logging an error when a call ends just before its answer is sent.

    grpcio ignores such a failure only if the end of the call reached the event loop first.
    """
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_a_late_answer)


def _is_not_a_late_answer(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not str(error).startswith('Failed "execute_batch"')
