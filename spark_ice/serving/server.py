"""The server's life: it listens, watches over its statements, and drains."""

from __future__ import annotations

import ssl
import threading
import time

from typing_extensions import Self

from spark_ice.common.extras import require_extra
from spark_ice.common.options import public
from spark_ice.engine.thrift_rows import require_encoder
from spark_ice.errors import ConfigError
from spark_ice.lake import Lake
from spark_ice.serving.passwords import Logins
from spark_ice.serving.query_log import QueryLog
from spark_ice.serving.rights import Rights
from spark_ice.serving.session import Origin
from spark_ice.serving.settings import ServerSettings

_WATCH_SECONDS, _LOG_SECONDS = 0.1, 60


@public
class Server:
    """Serves a lake from now until `stop`, or the end of its block. `port` and `http_port` are those that it has.

        with Server(lake, ServerSettings(port=0)) as server:
            print(server.port)

    It commits what its writers do, and the log of query shapes.
    """

    def __init__(self, lake: Lake, settings: ServerSettings | None = None) -> None:
        require_extra("TCLIService.ttypes", "serve")
        from spark_ice.serving import cache, clients, operations, service, statements, transports

        require_encoder(lake.engine)
        self._settings = settings = settings or ServerSettings()
        origin, limits = Origin(lake), settings.limits
        self._rights = {
            name: Rights(name, tuple(map(origin.engine.namespace, user.namespaces or ())) or None, user.write)
            for name, user in settings.users.items()
        }
        self._logins = Logins({name: user.password_hash for name, user in settings.users.items()})
        self._log, self._clients = QueryLog(origin.engine, settings.query_log), clients.Clients(limits)
        self._workers = operations.Workers(origin.engine, limits.running)
        running = statements.Statements(cache.ResultCache(origin.engine, limits.cache_size), self._log, limits.rows)
        self._service = service.Service(origin, running, self._workers, self._clients, limits)
        doors = transports.Doors(self._service, self._clients, limits, _tls(settings), self._log_in)
        self._listeners: list[transports.Listener] = []
        for port, handler in ((settings.port, transports.Binary), (settings.http_port, transports.Http)):
            try:
                self._listeners += [] if port is None else [transports.Listener(settings.address, port, handler, doors)]
            except OSError as error:
                for listener in self._listeners:
                    listener.server_close()
                raise ConfigError(f"Can't listen on port {port} of {settings.address}: {error.strerror}.") from None
        self.port: int = self._listeners[0].server_address[1]
        self.http_port: int | None = self._listeners[1].server_address[1] if self._listeners[1:] else None
        self._stopped = threading.Event()
        for listener in self._listeners:
            threading.Thread(target=listener.serve_forever, args=(_WATCH_SECONDS,), daemon=True).start()
        for chore in (self._watch, self._keep_log):
            threading.Thread(target=chore, daemon=True).start()

    def stop(self) -> None:
        """Take no new statement, let those in hand be read for up to `limits.drain`, and cancel the rest.

        It commits the log of query shapes.
        """
        self._service.is_draining = True
        self._wait(self._settings.limits.drain.total_seconds(), for_readers=True)
        for listener in self._listeners:
            listener.shutdown()
            listener.server_close()
        self._clients.close(lambda _: True)
        self._wait(10, for_readers=False)
        self._stopped.set()
        for listener in self._listeners:
            listener.hang_up()
        self._workers.close()
        self._log.store()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _log_in(self, login: tuple[str, str] | None) -> Rights | None:
        if not self._settings.users:
            return Rights((login and login[0][:100]) or "anonymous", None, self._settings.write)
        return self._rights[login[0]] if login and self._logins.accepts(*login) else None

    def _wait(self, seconds: float, *, for_readers: bool) -> None:
        def is_reading() -> bool:  # a client asks once more after its last row
            recent = (one for one in self._clients.operations if time.monotonic() - one.heard_at < 1)
            return for_readers and any(operation.failure is None for operation in recent)

        deadline = time.monotonic() + seconds
        while (self._workers.busy or is_reading()) and time.monotonic() < deadline:
            time.sleep(_WATCH_SECONDS)

    def _watch(self) -> None:
        while not self._stopped.wait(_WATCH_SECONDS):
            self._clients.expire(self._workers.busy)
            self._workers.watch()

    def _keep_log(self) -> None:
        while not self._stopped.wait(_LOG_SECONDS):
            self._log.store()


def _tls(settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls.certificate, settings.tls.key, password="")
    except OSError as error:
        raise ConfigError(f"The certificate {settings.tls.certificate} or its key can't be used: {error}") from None
    return context
