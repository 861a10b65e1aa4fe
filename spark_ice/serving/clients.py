"""The open sessions and their statements, by the handles that clients hold."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from TCLIService import ttypes

from spark_ice.serving.operations import Operation
from spark_ice.serving.rights import Refused, Rights
from spark_ice.serving.session import Session
from spark_ice.serving.settings import Limits


@dataclass(eq=False)
class Peer:
    """Who is asking. The sessions of a `lasting` connection end with it."""

    rights: Rights
    is_gone: Callable[[], bool]
    lasting: bool


@dataclass(eq=False)
class Client:
    session: Session
    peer: Peer
    heard_at: float = field(default_factory=time.monotonic)
    operations: dict[bytes, Operation] = field(default_factory=dict)


class Clients:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._lock = limits, threading.RLock()
        self._clients: dict[bytes, Client] = {}
        self._owners: dict[bytes, Client] = {}

    @property
    def operations(self) -> list[Operation]:
        with self._lock:
            return [operation for client in self._clients.values() for operation in client.operations.values()]

    def open(self, session: Session, peer: Peer) -> Any:
        with self._lock:
            if len(self._clients) >= self._limits.connections:
                raise Refused(f"The server has its limit of {self._limits.connections} sessions. Try again later.")
            self._clients[key := secrets.token_bytes(32)] = Client(session, peer)
        return ttypes.TSessionHandle(ttypes.THandleIdentifier(key[:16], key[16:]))

    def client(self, handle: Any, peer: Peer) -> Client:
        return self._heard(self._clients.get(_key(handle.sessionId)), peer, "session")

    def add(self, client: Client, operation: Operation, kind: int) -> Any:
        """Some clients never close a statement, so the oldest that has been read makes room."""
        with self._lock:
            if len(client.operations) >= self._limits.open_statements:
                done = (
                    key for key, one in client.operations.items() if one.failure or (one.cursor and one.cursor.is_read)
                )
                if (oldest := next(done, None)) is None:
                    raise Refused(f"The session has its limit of {len(client.operations)} open statements. Close one.")
                self._drop(oldest)
            key = secrets.token_bytes(32)
            client.operations[key], self._owners[key] = operation, client
        return ttypes.TOperationHandle(ttypes.THandleIdentifier(key[:16], key[16:]), kind, True)

    def operation(self, handle: Any, peer: Peer) -> Operation:
        with self._lock:
            key = _key(handle.operationId)
            operation = self._heard(self._owners.get(key), peer, "statement").operations[key]
        operation.heard_at = time.monotonic()
        return operation

    def close_operation(self, handle: Any, peer: Peer) -> None:
        with self._lock:
            self.operation(handle, peer)
            self._drop(_key(handle.operationId))

    def close(self, chosen: Callable[[Client], bool]) -> None:
        with self._lock:
            for key, client in [pair for pair in self._clients.items() if chosen(pair[1])]:
                for operation in list(client.operations):
                    self._drop(operation)
                del self._clients[key]

    def expire(self, busy: list[Operation]) -> None:
        """Over HTTP, silence is all that shows that a client has gone."""
        now, silence = time.monotonic(), self._limits.silence.total_seconds()
        with self._lock:
            for client in (client for client in self._clients.values() if not client.peer.lasting):
                for operation in client.operations.values():
                    if operation in busy and now - operation.heard_at > silence:
                        operation.stop(f"its client has not asked about it for {silence:g} s")
        idle = self._limits.idle.total_seconds()
        self.close(lambda client: now - client.heard_at > idle and not set(busy) & set(client.operations.values()))

    def _heard(self, client: Client | None, peer: Peer, what: str) -> Client:
        if client is None or client.peer.rights.user != peer.rights.user:
            raise Refused(f"This {what} is closed, or has been idle for too long. Invalid {what.capitalize()}Handle.")
        client.heard_at = time.monotonic()
        return client

    def _drop(self, key: bytes) -> None:
        self._owners.pop(key).operations.pop(key).stop("it was closed")


def _key(identifier: Any) -> bytes:
    return bytes(identifier.guid + identifier.secret)
