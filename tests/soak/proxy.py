"""Stands between the jobs and PostgreSQL, and on request loses the reply to a commit that succeeded."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

from tests.stack.services.base import HOST, free_port

# PostgreSQL's answer to a swap of a table's metadata pointer, followed by "no transaction is open".
COMMITTED = b"UPDATE 1\0Z\0\0\0\x05I"


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, upstream_port):
        self.port, self.upstream_port = free_port(), upstream_port
        self._to_lose, self._lost = threading.Semaphore(0), threading.Semaphore(0)
        super().__init__((HOST, self.port), Relay)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lose_a_reply(self, timeout):
        """Wait for the next commit, and say whether one came."""
        self._to_lose.release()
        return self._lost.acquire(timeout=timeout) or not self._to_lose.acquire(blocking=False)

    def loses(self, reply):
        if COMMITTED in reply and self._to_lose.acquire(blocking=False):
            self._lost.release()
            return True
        return False

    def server_close(self):
        self.shutdown()
        super().server_close()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection((HOST, self.server.upstream_port)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            for side in other:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for side in select.select(list(other), [], [])[0]:
                    data = side.recv(1 << 16)
                    if not data or (side is upstream and self.server.loses(data)):
                        return
                    other[side].sendall(data)
