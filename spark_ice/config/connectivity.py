"""Tells quickly whether a catalog's services answer. Their clients would wait and retry for minutes."""

from __future__ import annotations

import os
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

from spark_ice.config.jdbc import JdbcUri
from spark_ice.config.profile import Profile
from spark_ice.errors import ServiceError

PATIENCE_SECONDS = 18.0
"""For one address, with all its hosts. A third of it is for the connection."""
_PORTS = {"http": 80, "https": 443, "thrift": 9083}
_SERVICES = {"uri": "server", "glue.endpoint": "Glue endpoint", "dynamodb.endpoint": "DynamoDB endpoint"}
_STORES = {"s3.endpoint": "S3 endpoint"}
# The kernel accepts connections for a frozen server too, so each is asked something that needs no login.
# MySQL and MariaDB speak first.
_GREETINGS = {
    "postgresql": struct.pack("!II", 8, 80877103),  # SSLRequest
    "thrift": struct.pack("!II9sIB", 0x80010001, 9, b"getStatus", 0, 0),
}


@dataclass(frozen=True)
class _Host:
    protocol: str
    name: str
    port: int

    @property
    def greeting(self) -> bytes:
        if not self.protocol.startswith("http"):
            return _GREETINGS.get(self.protocol, b"")
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"OPTIONS / HTTP/1.1\r\nHost: {name}:{self.port}\r\nConnection: close\r\n\r\n".encode()


def check_reachable(profile: Profile, catalog: str, *, storage: bool = True) -> None:
    """Raises `ServiceError` unless each address that the profile gives for this catalog answers."""
    settings = profile.catalog_properties(catalog)
    options = [*settings, *profile.spark, *profile.spark.values()]
    labels = _SERVICES | (_STORES if storage else {})
    with ThreadPoolExecutor() as pool:
        problems = {key: pool.submit(unreachable, settings[key], *options) for key in labels if key in settings}
    for key, problem in problems.items():
        if problem.result():
            label = "metastore" if settings[key].startswith("thrift") else labels[key]
            raise ServiceError(
                f"The {label} of the catalog {catalog!r} can't be reached at {problem.result()}. "
                f"Check that it is running, and its address in the profile {profile.name!r}."
            )


def unreachable(address: str, *options: str) -> str | None:
    """What is wrong with each host of an address, if none answers. `options` are settings that may name a proxy."""
    hosts = [] if address.startswith("http") and _has_proxy(*options) else _hosts(address)
    problems = []
    for host in hosts:
        if (problem := _problem(host, PATIENCE_SECONDS / len(hosts))) is None:
            return None
        problems.append(f"{host.name}:{host.port} ({problem})")
    return ", ".join(problems) or None


def _problem(host: _Host, seconds: float) -> str | None:
    deadline = time.monotonic() + seconds
    try:
        connection = socket.create_connection((host.name, host.port), timeout=seconds / 3)
    except (OSError, UnicodeError, OverflowError) as error:
        return str(getattr(error, "strerror", None) or error)
    try:
        connection.settimeout(max(deadline - time.monotonic(), seconds / 3))
        if host.protocol == "https":
            import ssl

            connection = ssl.create_default_context().wrap_socket(connection, server_hostname=host.name)
        connection.sendall(host.greeting)
        connection.recv(4096)
    except TimeoutError:
        return f"it accepts a connection, but said nothing for {seconds:.0f} s"
    except OSError:
        pass  # A refusal, of the greeting or of a certificate, is an answer. The real client can say more.
    finally:
        connection.close()
    return None


def _hosts(address: str) -> list[_Host]:
    if address.startswith("jdbc:"):
        uri = JdbcUri.parse(address)
        indirect = {"socketFactory", "localSocket"} & set(uri.options)
        return [] if indirect else [_Host(uri.dialect, *host) for host in uri.hosts]
    try:
        urls = [urlsplit(each.strip()) for each in address.split(",")]
        return [
            _Host(url.scheme, url.hostname, url.port or _PORTS[url.scheme])
            for url in urls
            if url.hostname and url.scheme in _PORTS
        ]
    except ValueError as error:
        raise ServiceError(f"An address in the profile is not valid: {error}.") from None


def _has_proxy(*options: str) -> bool:
    """Behind a proxy, a direct connection proves nothing."""
    ambient = any(os.environ.get(name) for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"))
    return ambient or any("proxy" in option.lower() for option in (*options, os.environ.get("JAVA_TOOL_OPTIONS", "")))
