"""The two ways in: a socket with SASL PLAIN, and HTTP with basic authentication. Either may be within TLS."""

from __future__ import annotations

import base64
import io
import logging
import select
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

from spark_ice.serving.clients import Clients, Peer
from spark_ice.serving.rights import Rights
from spark_ice.serving.service import Service
from spark_ice.serving.settings import Limits
from spark_ice.serving.wire import TooLarge, answered

log = logging.getLogger(__name__)
_START, _BAD, _COMPLETE = 1, 3, 5
_GREETING_SECONDS, _GREETING_BYTES, _REFUSING = 10, 4096, 20
_WRONG_LOGIN = "The user's name or password is wrong."


@dataclass(frozen=True)
class Doors:
    """What the listeners share. `log_in` takes a name and a password, or None for a client that gives neither."""

    service: Service
    clients: Clients
    limits: Limits
    tls: ssl.SSLContext | None
    log_in: Callable[[tuple[str, str] | None], Rights | None]


class Listener(socketserver.ThreadingTCPServer):
    """A connection beyond the limit is told so. One that is far beyond is only closed."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: str, port: int, handler: Any, doors: Doors) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.doors, self.connections, self._lock = doors, set[socket.socket](), threading.Lock()
        super().__init__((address, port), handler)

    @property
    def is_full(self) -> bool:
        return len(self.connections) > self.doors.limits.connections

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return len(self.connections) < self.doors.limits.connections + _REFUSING

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_GREETING_SECONDS)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if self.doors.tls:
            request = self.doors.tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        self.connections.add(request)
        try:
            super().finish_request(request, client_address)
        except Exception as failure:
            level = logging.DEBUG if isinstance(failure, EOFError | OSError) else logging.WARNING
            log.log(level, "The connection from %s has ended: %s", client_address[0], type(failure).__name__)
        finally:
            self.connections.discard(request)
            request.close()

    def hang_up(self) -> None:
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Binary(socketserver.StreamRequestHandler):
    server: Listener

    def handle(self) -> None:
        doors = self.server.doors
        self._is_framed, self._left = self.rfile.peek(1)[:1] == bytes([_START]), 0  # type: ignore[attr-defined]
        if (rights := self._greeted() if self._is_framed else doors.log_in(None)) is None:
            return
        peer = Peer(rights, lambda: _has_hung_up(self.connection), lasting=True)
        self.connection.settimeout(doors.limits.idle.total_seconds())
        try:
            while True:
                self._send(answered(self._read, doors.limits.message_size, doors.service, peer))
        except TooLarge as refusal:
            self._send(refusal.reply)
            _discard(self.connection)
        finally:
            doors.clients.close(lambda client: client.peer is peer)

    def _greeted(self) -> Rights | None:
        mechanism = self._greeting()
        login = self._greeting().decode().split("\0") if mechanism == b"PLAIN" else []
        if self.server.is_full or len(login) != 3:
            rights, why = None, _full(self.server) if self.server.is_full else "The server takes only SASL PLAIN."
        else:
            rights, why = self.server.doors.log_in((login[1], login[2])), _WRONG_LOGIN
        told = b"" if rights else why.encode()
        self.wfile.write(struct.pack(">BI", _COMPLETE if rights else _BAD, len(told)) + told)
        return rights

    def _greeting(self) -> bytes:
        _, size = struct.unpack(">BI", _exactly(self.rfile, 5))
        return _exactly(self.rfile, size) if size <= _GREETING_BYTES else b""

    def _read(self, size: int) -> bytes:
        if not self._is_framed:
            return _exactly(self.rfile, size)
        data = b""
        while len(data) < size:
            self._left = self._left or struct.unpack(">I", _exactly(self.rfile, 4))[0]
            data += (piece := _exactly(self.rfile, min(self._left, size - len(data))))
            self._left -= len(piece)
        return data

    def _send(self, message: bytes) -> None:
        self.wfile.write(struct.pack(">I", len(message)) + message if self._is_framed else message)


class Http(BaseHTTPRequestHandler):
    server: Listener
    protocol_version, server_version, sys_version = "HTTP/1.1", "spark-ice", ""

    def do_POST(self) -> None:
        doors, size = self.server.doors, self.headers.get("Content-Length", "")
        if self.server.is_full:
            return self._refuse(503, _full(self.server))
        # A web page can send requests to this machine's loopback, but can't leave out its origin.
        if "Origin" in self.headers or not size.isdecimal():
            return self._refuse(400, "This is a Thrift server. A request needs a length, and may not come from a page.")
        if (rights := doors.log_in(self._login())) is None:
            return self._refuse(401, _WRONG_LOGIN)
        if int(size) > doors.limits.message_size:
            return self._refuse(
                413, f"The message is larger than the server's limit of {doors.limits.message_size:,} bytes."
            )
        body, peer = (
            io.BytesIO(_exactly(self.rfile, int(size))),
            Peer(rights, lambda: _has_hung_up(self.connection), False),
        )
        self._reply(200, "application/x-thrift", answered(lambda n: _exactly(body, n), int(size), doors.service, peer))
        self.connection.settimeout(doors.limits.idle.total_seconds())
        return None

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _login(self) -> tuple[str, str] | None:
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        with suppress(ValueError):
            name, _, password = base64.b64decode(encoded).decode().partition(":")
            return (name, password) if scheme.lower() == "basic" else None
        return None

    def _refuse(self, status: int, why: str) -> None:
        self.close_connection = True
        self._reply(status, "text/plain", why.encode(), why)
        _discard(self.connection)

    def _reply(self, status: int, kind: str, body: bytes, why: str | None = None) -> None:
        self.send_response(status, why)
        headers = {"Content-Type": kind, "Content-Length": str(len(body))}
        headers |= {"Connection": "close", "WWW-Authenticate": 'Basic realm="spark-ice"'} if why else {}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _full(listener: Listener) -> str:
    return f"The server has its limit of {listener.doors.limits.connections} connections. Try again later."


def _exactly(stream: io.BufferedIOBase, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def _has_hung_up(connection: socket.socket) -> bool:
    """A client that waits for an answer sends nothing, so all that can come is the end."""
    return connection.fileno() < 0 or bool(select.select([connection], [], [], 0)[0])


def _discard(connection: socket.socket) -> None:
    """Closing with bytes unread would reset the connection before the client has the refusal."""
    connection.settimeout(0.3)
    with suppress(OSError):
        for _ in range(1024):
            if not connection.recv(2**16):
                break
