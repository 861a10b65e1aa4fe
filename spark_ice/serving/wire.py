"""Reads one Thrift message of bounded size, and encodes its answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from TCLIService import TCLIService
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TApplicationException, TMessageType, TType
from thrift.transport.TTransport import TMemoryBuffer, TTransportBase

from spark_ice.serving.clients import Peer
from spark_ice.serving.service import Service


class TooLarge(Exception):
    """The rest of the message is unread, so its connection is of no more use. `reply` says why."""

    def __init__(self, reply: bytes = b"") -> None:
        super().__init__()
        self.reply = reply


class _Bounded(TTransportBase):  # type: ignore[misc]
    def __init__(self, read: Callable[[int], bytes], most: int) -> None:
        self._read, self._left = read, most

    def readAll(self, sz: int) -> bytes:
        self._left -= sz
        if self._left < 0 or sz < 0:
            raise TooLarge
        return self._read(sz)


def answered(read: Callable[[int], bytes], most: int, service: Service, peer: Peer) -> bytes:
    """`read` gives just so many bytes, or raises EOFError."""
    protocol = TBinaryProtocol(_Bounded(read, most), strictRead=True)
    call, _, number = protocol.readMessageBegin()
    try:
        if not service.answers(call):
            protocol.skip(TType.STRUCT)
            return _failed(call, number, TApplicationException.UNKNOWN_METHOD, f"Invalid method name: '{call}'")
        (arguments := getattr(TCLIService, f"{call}_args")()).read(protocol)
    except TooLarge:
        refusal = f"The message is larger than the server's limit of {most:,} bytes."
        raise TooLarge(_failed(call, number, TApplicationException.PROTOCOL_ERROR, refusal)) from None
    result = getattr(TCLIService, f"{call}_result")(service.answer(call, arguments.req, peer))
    return _message(call, TMessageType.REPLY, number, result)


def _failed(call: str, number: int, kind: int, why: str) -> bytes:
    return _message(call, TMessageType.EXCEPTION, number, TApplicationException(kind, why))


def _message(call: str, kind: int, number: int, body: Any) -> bytes:
    protocol = TBinaryProtocol(buffer := TMemoryBuffer())
    protocol.writeMessageBegin(call, kind, number)
    body.write(protocol)
    return bytes(buffer.getvalue())
