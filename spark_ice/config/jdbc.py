"""JDBC URIs: their parts, and how each driver spells SSL and time-outs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from spark_ice.config.model import present

BUSY_TIMEOUT_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10
_PORTS = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306}
_MYSQL_SSL = {"disable": "DISABLED", "require": "REQUIRED", "verify-ca": "VERIFY_CA", "verify-full": "VERIFY_IDENTITY"}


@dataclass(frozen=True)
class JdbcUri:
    """A JDBC URI in parts. For SQLite, `database` is the file."""

    dialect: str
    hosts: tuple[tuple[str, int], ...]
    database: str
    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, uri: str) -> JdbcUri:
        base, _, query = uri.removeprefix("jdbc:").partition("?")
        dialect, _, rest = base.partition(":")
        options = dict(parse_qsl(query))
        if dialect == "sqlite":
            return cls(dialect, (), unquote(rest[5:]) if rest.startswith("file:") else rest, options)
        found = re.fullmatch(r"(?:[\w:]+:)?//(?:.*@)?([^/]*)/?(.*)", rest)
        if dialect not in _PORTS or not found:
            return cls(dialect, (), rest, options)
        pairs = (re.fullmatch(r"(?:\[(.+)\]|([\w.-]+))(?::(\d+))?", host) for host in found[1].split(","))
        hosts = tuple((pair[1] or pair[2], int(pair[3] or _PORTS[dialect])) for pair in pairs if pair)
        return cls(dialect, hosts, unquote(found[2]), options)


def driver_properties(uri: JdbcUri, ssl: str | None, ssl_ca: Path | None) -> dict[str, str]:
    """The driver's own settings, leaving out those that the URI already has.

    There is no socket time-out. Iceberg would send the update again, and could take a commit that landed late for
    one that failed, and delete its files.
    """
    settings: dict[str, object] = {}
    if uri.dialect == "sqlite":
        settings = {"busy_timeout": BUSY_TIMEOUT_SECONDS * 1000}
    elif uri.dialect == "postgresql":
        settings = {"loginTimeout": CONNECT_TIMEOUT_SECONDS, "sslmode": ssl, "sslrootcert": ssl_ca}
    elif uri.dialect == "mariadb":
        mode = "trust" if ssl == "require" else ssl
        settings = {"connectTimeout": CONNECT_TIMEOUT_SECONDS * 1000, "sslMode": mode, "serverSslCert": ssl_ca}
    elif uri.dialect == "mysql":
        settings = {"connectTimeout": CONNECT_TIMEOUT_SECONDS * 1000, "sslMode": _MYSQL_SSL.get(ssl or "")}
    if uri.dialect in ("mysql", "mariadb"):
        # Otherwise the catalog sees another database's iceberg_tables, and skips making its own.
        settings["nullDatabaseMeansCurrent"] = True
    return present({key: value for key, value in settings.items() if key not in uri.options})
