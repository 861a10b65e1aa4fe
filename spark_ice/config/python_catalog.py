"""A profile's catalog as PyIceberg knows it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from spark_ice.common.options import public
from spark_ice.config.catalog_base import BaseCatalog
from spark_ice.config.catalogs import HiveCatalog, JdbcCatalog
from spark_ice.config.connectivity import check_reachable
from spark_ice.config.file_access import io_properties
from spark_ice.config.jdbc import BUSY_TIMEOUT_SECONDS, CONNECT_TIMEOUT_SECONDS, JdbcUri
from spark_ice.config.model import present
from spark_ice.config.profile import Profile
from spark_ice.config.secrets import redact
from spark_ice.errors import ConfigError, ServiceError, SparkIceError

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

_RENAMED = {
    "client.region": "s3.region",
    "client.assume-role.arn": "client.role-arn",
    "client.assume-role.session-name": "client.role-session-name",
    "adls.auth.shared-key.account.name": "adls.account-name",
    "adls.auth.shared-key.account.key": "adls.account-key",
    "oss.endpoint": "s3.endpoint",
    "client.access-key-id": "s3.access-key-id",
    "client.access-key-secret": "s3.secret-access-key",
    "client.security-token": "s3.session-token",
}
_JAVA_ONLY = re.compile(
    r"hadoop\.|jdbc\.|lock[.-]|dynamodb\.|rest\.client\.|rest\.auth\.|client\.(factory|assume-role)|s3\.path-style"
    r"|(io|catalog)-impl$|cache[.-]|token-exchange|type$"
)
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql", "thrift": "hive", "boto3": "glue"}


def known_to_pyiceberg(catalog: BaseCatalog) -> bool:
    return catalog.type not in ("hadoop", "custom") or bool({"type", "py-catalog-impl"} & set(catalog.pyiceberg))


@public
def pyiceberg_properties(profile: Profile, catalog: str | None = None) -> dict[str, str]:
    """What `pyiceberg.catalog.load_catalog` takes. It commits nothing.

    Keep the catalog's name: a JDBC catalog stores it.
    """
    name = profile.catalog_name(catalog)
    model = profile.catalogs[name]
    if not known_to_pyiceberg(model):
        raise ConfigError(
            f"PyIceberg has no counterpart of the {model.type} catalog {name!r}. Open a table by its metadata file "
            "(StaticTable.from_metadata), or give 'type' or 'py-catalog-impl' under the catalog's 'pyiceberg' table."
        )
    java = profile.catalog_properties(name) | io_properties(profile, name)
    settings = {
        _RENAMED.get(key, key): value for key, value in java.items() if key in _RENAMED or not _JAVA_ONLY.match(key)
    }
    if "s3.path-style-access" in java:
        settings["s3.force-virtual-addressing"] = str(java["s3.path-style-access"].lower() != "true").lower()
    if model.azure:
        token = settings.pop(f"adls.sas-token.{model.azure.account}.dfs.core.windows.net", None)
        settings |= present({"adls.account-name": model.azure.account, "adls.sas-token": token})
    if isinstance(model, JdbcCatalog):
        settings |= {"type": "sql", "uri": model.pyiceberg.get("uri") or _sqlalchemy_url(java)}
    elif isinstance(model, HiveCatalog):
        settings |= {"type": "hive", **_kerberos(java)}
    elif model.type == "glue":
        settings |= present({"type": "glue", "glue.region": java.get("client.region")})
    elif model.type == "rest":
        settings |= present({"type": "rest", "rest.sigv4-enabled": java.get("rest.auth.type") == "sigv4" or None})
    return settings | model.pyiceberg


@public
def pyiceberg_catalog(profile: Profile, catalog: str | None = None) -> Catalog:
    """The catalog in PyIceberg, under the same name as in Spark. A missing SQLite file is refused.

    It commits to no table, though PyIceberg makes a JDBC catalog's own SQL tables if they are missing.
    """
    name = profile.catalog_name(catalog)
    return open_catalog(profile, name, pyiceberg_properties(profile, name))


def open_catalog(profile: Profile, name: str, settings: dict[str, str]) -> Catalog:
    from pyiceberg import catalog as catalogs

    model = profile.catalogs[name]
    if isinstance(model, JdbcCatalog):
        require_sqlite_file(model.parts, name)
    check_reachable(profile, name, storage=False)
    with service_errors(name):
        if "py-catalog-impl" in settings:
            return catalogs.load_catalog(name, **settings)
        # Not load_catalog, which would mix in whatever ~/.pyiceberg.yaml holds under this name.
        return catalogs.AVAILABLE_CATALOGS[catalogs.CatalogType(settings["type"])](name, settings)


def require_sqlite_file(uri: JdbcUri, name: str) -> None:
    if uri.dialect == "sqlite" and not Path(uri.database).is_file():
        raise ConfigError(
            f"The catalog {name!r} does not exist yet: there is no {uri.database}. Check the profile or the warehouse."
        )


@contextmanager
def service_errors(name: str) -> Iterator[None]:
    """Turns any failure of a catalog's client into one of the kit's errors, without secrets."""
    try:
        yield
    except SparkIceError:
        raise
    except Exception as error:
        missing = next((e for e in (error, error.__cause__) if isinstance(e, ImportError)), None)
        if missing and (extra := _EXTRAS.get((missing.name or "").split(".")[0])):
            cure = f"pip install '/path/to/spark-ice[{extra}]'"
            raise ConfigError(f"The catalog {name!r} needs a client: {cure}") from error
        told = f"{type(error).__name__}: {getattr(error, 'orig', None) or error}".strip()
        raise ServiceError(
            f"The catalog {name!r} could not be read: {redact(told)}\nCheck its address and credentials in the profile."
        ) from (error if redact(str(error)) == str(error) else None)


def _kerberos(java: Mapping[str, str]) -> dict[str, str]:
    if java.get("hadoop.hive.metastore.sasl.enabled", "").lower() != "true":
        return {}
    service = re.split("[/@]", java.get("hadoop.hive.metastore.kerberos.principal", "hive"))[0]
    return {"hive.kerberos-authentication": "true", "hive.kerberos-service-name": service}


def _sqlalchemy_url(java: Mapping[str, str]) -> str:
    uri = JdbcUri.parse(java["uri"])
    if uri.dialect == "sqlite":
        return f"sqlite:///{uri.database}?timeout={BUSY_TIMEOUT_SECONDS}"
    if not uri.hosts:
        raise ConfigError("This JDBC URI has no known form in Python. Give a SQLAlchemy 'uri' under 'pyiceberg'.")
    options = {key[5:]: value for key, value in java.items() if key.startswith("jdbc.")} | uri.options
    login = ":".join(quote(options[key], safe="") for key in ("user", "password") if key in options)
    login = f"{'' if 'user' in options else ':'}{login}@" if login else ""
    hosts = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in uri.hosts]
    query: list[tuple[str, object]] = [("connect_timeout", CONNECT_TIMEOUT_SECONDS)]
    if uri.dialect != "postgresql":
        return f"mysql+pymysql://{login}{hosts[0]}/{uri.database}?{urlencode(query + _mysql_ssl(options))}"
    if options.get("ssl") == "true":
        options.setdefault("sslmode", "verify-full")
    query += [(key, options[key]) for key in ("sslmode", "sslrootcert", "sslcert", "sslkey") if key in options]
    if "currentSchema" in options:
        query.append(("options", f"-csearch_path={options['currentSchema']}"))
    if len(hosts) > 1:
        query += [("host", host) for host in hosts]
    return f"postgresql+psycopg://{login}{hosts[0] if len(hosts) == 1 else ''}/{uri.database}?{urlencode(query)}"


def _mysql_ssl(options: Mapping[str, str]) -> list[tuple[str, object]]:
    mode = options.get("sslMode", "").lower().replace("_", "-")
    if mode in ("trust", "required"):
        return [("ssl_check_hostname", "false")]  # Any SSL option makes PyMySQL insist on SSL.
    if not mode.startswith("verify"):
        return []
    import ssl

    authority = options.get("serverSslCert") or ssl.get_default_verify_paths().cafile
    return [("ssl_ca", authority), ("ssl_check_hostname", str(mode != "verify-ca").lower())]
