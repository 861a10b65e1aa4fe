"""Stands between the jobs and a catalog, and on request loses the reply to a commit that succeeded."""

import re
import select
import socket
import socketserver
import threading
from contextlib import suppress

from tests.stack.services.base import HOST, free_port

# For each catalog: a pattern for the request that commits to a table, and one for the reply that it succeeded.
COMMITS = {
    "postgres": (rb"", rb"UPDATE 1\0Z\0\0\0\x05I"),  # one row was changed, and no transaction is open
    "hive": (rb"", rb"(?s)\x80\x01\0\x02....alter_table_with_environment_context....\0\Z"),  # with no exception
    "rest": (rb"\APOST \S*/tables/[^/ ]+ HTTP", rb"\AHTTP/1.1 200"),
}


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, catalog, upstream_port):
        self.port, self.upstream_port = free_port(), upstream_port
        self._request, self._reply = map(re.compile, COMMITS[catalog])
        self._to_lose, self._lost = threading.Semaphore(0), threading.Semaphore(0)
        self.asked = threading.Event()
        super().__init__((HOST, self.port), Relay)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lose_a_reply(self, timeout):
        """Wait for the next commit, and say whether one came."""
        self._to_lose.release()
        return self._lost.acquire(timeout=timeout) or (not self._to_lose.acquire(False) and self._lost.acquire())

    def is_asked(self, timeout):
        """Wait for the next request, and say whether one came."""
        self.asked.clear()
        return self.asked.wait(timeout)

    def loses(self, request, reply):
        if self._request.search(request) and self._reply.search(reply) and self._to_lose.acquire(blocking=False):
            self._lost.release()
            return True
        return False

    def server_close(self):
        self.shutdown()
        super().server_close()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection((HOST, self.server.upstream_port)) as upstream:
            other, request = {self.request: upstream, upstream: self.request}, b""
            for side in other:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for side in select.select(list(other), [], [])[0]:
                    data = side.recv(1 << 16)
                    if not data or (side is upstream and self.server.loses(request, data)):
                        return
                    request = b"" if side is upstream else request or data
                    other[side].sendall(data)
                    if request:
                        self.server.asked.set()
