"""Tells quickly whether a catalog's services answer. Their clients would retry for minutes."""

from __future__ import annotations

import os
import socket
from urllib.parse import urlsplit

from spark_ice.config.jdbc import JdbcUri
from spark_ice.config.profile import Profile
from spark_ice.errors import ServiceError

_TIMEOUT_SECONDS = 6.0
_PORTS = {"http": 80, "https": 443, "thrift": 9083}
_SERVICES = {"uri": "server", "glue.endpoint": "Glue endpoint", "dynamodb.endpoint": "DynamoDB endpoint"}
_STORES = {"s3.endpoint": "S3 endpoint"}


def check_reachable(profile: Profile, catalog: str, *, storage: bool = True) -> None:
    """Raises `ServiceError` unless each address that the profile gives for this catalog takes a connection."""
    settings = profile.catalog_properties(catalog)
    proxied = _has_proxy(profile, settings)
    for key, label in (_SERVICES | (_STORES if storage else {})).items():
        address = settings.get(key, "")
        hosts = [] if proxied and address.startswith("http") else _hosts(address)
        problems = []
        for host, port in hosts:
            try:
                socket.create_connection((host, port), timeout=_TIMEOUT_SECONDS / len(hosts)).close()
                break
            except (OSError, UnicodeError, OverflowError) as error:
                problems.append(f"{host}:{port} ({getattr(error, 'strerror', None) or error})")
        if hosts and len(problems) == len(hosts):
            label = "metastore" if address.startswith("thrift") else label
            raise ServiceError(
                f"The {label} of the catalog {catalog!r} can't be reached at {', '.join(problems)}. "
                f"Check that it is running, and its address in the profile {profile.name!r}."
            )


def _hosts(address: str) -> list[tuple[str, int]]:
    if address.startswith("jdbc:"):
        uri = JdbcUri.parse(address)
        return [] if {"socketFactory", "localSocket"} & set(uri.options) else list(uri.hosts)
    try:
        parts = [urlsplit(each.strip()) for each in address.split(",")]
        return [
            (url.hostname, url.port or _PORTS[url.scheme]) for url in parts if url.hostname and url.scheme in _PORTS
        ]
    except ValueError as error:
        raise ServiceError(f"An address in the profile is not valid: {error}.") from None


def _has_proxy(profile: Profile, settings: dict[str, str]) -> bool:
    """Behind a proxy, a direct connection proves nothing."""
    options = [*settings, *profile.spark, *profile.spark.values(), os.environ.get("JAVA_TOOL_OPTIONS", "")]
    ambient = any(os.environ.get(name) for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"))
    return ambient or any("proxy" in option.lower() for option in options)
