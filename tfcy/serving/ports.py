"""`Ports`, which says where and how a server listens."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tfcy.errors import InvalidArgumentError, UnavailableError


def usable_host(host: str) -> str:
    """Return the host to listen on. '::' is every address, also on a machine without IPv6."""
    return "0.0.0.0" if host == "::" and not socket.has_dualstack_ipv6() else host


@dataclass(frozen=True)
class TlsFiles:
    """The PEM files for TLS. With `client_ca`, clients need a certificate signed by it."""

    cert: Path
    key: Path
    client_ca: Path | None

    def check(self) -> None:
        """Check the files, because granian and gRPC would not say what is wrong with them."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
            if self.client_ca is not None:
                context.load_verify_locations(self.client_ca)
        except OSError as error:
            raise InvalidArgumentError(
                f"the TLS files must be PEM, with the certificate's key unencrypted: {error}"
            ) from None


@dataclass(frozen=True)
class TlsText:
    """The certificates and the key for TLS as PEM text, which gRPC takes in place of files."""

    cert: bytes
    key: bytes = field(repr=False)
    client_ca: bytes | None
    verifies_clients: bool

    @classmethod
    def read(cls, files: TlsFiles) -> TlsText:
        client_ca = files.client_ca.read_bytes() if files.client_ca else None
        return cls(files.cert.read_bytes(), files.key.read_bytes(), client_ca, bool(client_ca))


@dataclass(frozen=True, kw_only=True)
class Ports:
    """The addresses of a server, with their settings. A port of 0 stays closed."""

    host: str
    grpc: int
    rest: int
    grpc_socket: str | None = None
    grpc_arguments: Mapping[str, int | str] = field(default_factory=dict)
    grpc_health: bool = False
    grpc_tls: TlsText | None = None
    rest_tls: TlsFiles | None = None
    is_shared: bool = False
    """Whether other workers listen on the same ports."""
    shutdown_delay: float = 0

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def grpc_addresses(self) -> list[str]:
        addresses = []
        if self.grpc:
            addresses.append(self.address(self.grpc))
        if self.grpc_socket:
            addresses.append(f"unix:{self.grpc_socket}")
        return addresses

    def check_free(self) -> str:
        """Check that the ports are free, and return the host as an IP address.

        granian and gRPC would silently share a port with another program.
        """
        ip_address = self.host
        for port in filter(None, (self.grpc, self.rest)):
            with self._socket_for(port) as probe:  # It does not listen, so no client connects.
                probe.bind((self.host, port))
                ip_address = probe.getsockname()[0]
        return ip_address

    def rest_socket(self, timeout: float) -> socket.socket:
        """Return a socket that is bound to the REST port.

        Its connections end once a client has taken nothing of an answer for `timeout` seconds.
        """
        with self._socket_for(self.rest) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, self.is_shared)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            milliseconds = min(int(timeout * 1000), 2**31 - 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
            listener.bind((self.host, self.rest))
            return listener.dup()

    @contextmanager
    def _socket_for(self, port: int) -> Iterator[socket.socket]:
        """Make a socket to bind to a port, and turn any failure into an error for the user."""
        try:
            with socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET) as made:
                made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                if made.family == socket.AF_INET6:
                    made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                yield made
        except OSError as error:
            raise UnavailableError(f"cannot listen on {self.address(port)}: {error}") from None
