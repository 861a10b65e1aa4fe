"""Reads each type of catalog's pointer to a table. PyIceberg's `load_table` would fail on a damaged table."""

from __future__ import annotations

import functools
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from spark_ice.common.aws import role_keys
from spark_ice.config.catalogs import REST_TIMEOUT_SECONDS
from spark_ice.config.file_access import IO_PREFIXES, io_properties
from spark_ice.config.jdbc import BUSY_TIMEOUT_SECONDS, JdbcUri
from spark_ice.config.profile import Profile
from spark_ice.config.python_catalog import open_catalog, pyiceberg_properties, require_sqlite_file
from spark_ice.config.secrets import remember_secrets
from spark_ice.names import TableName, nearest


class Lookup:
    """Any catalog that PyIceberg can open. Both questions answer None for what does not exist."""

    def __init__(self, profile: Profile, catalog: str) -> None:
        self.profile = profile
        self.catalog = catalog
        self._opened: Any = None
        self.vended: dict[str, str] = {}
        """File access that the catalog handed out with the last table."""

    def metadata_location(self, table: TableName) -> str | None:
        from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

        try:
            return str(self._client().load_table(table.parts[1:]).metadata_location)
        except (NoSuchTableError, NoSuchNamespaceError):
            return None

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        from pyiceberg.exceptions import NoSuchNamespaceError

        try:
            return [identifier[-1] for identifier in self._client().list_tables(namespace)]
        except NoSuchNamespaceError:
            return None

    def namespaces(self, parent: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Those directly under `parent`."""
        return [tuple(found) for found in self._client().list_namespaces(parent) if len(found) > len(parent)]

    def every_table(self, parent: tuple[str, ...] = ()) -> Iterator[tuple[TableName, str]]:
        """Each with its metadata file. `vended` is that of the one in hand."""
        for namespace in self.namespaces(parent):
            for table in (TableName(self.catalog, namespace, name) for name in self.tables(namespace) or ()):
                if location := self.metadata_location(table):
                    yield table, location
            yield from self.every_table(namespace)

    def hint(self, table: TableName) -> str:
        return "Check the name and the profile."

    def _client(self) -> Any:
        if self._opened is None:
            self._opened = open_catalog(self.profile, self.catalog, self._settings)
        return self._opened

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        """PyIceberg assumes a role only for files, and without its external id, so it is given the role's keys."""
        settings = pyiceberg_properties(self.profile, self.catalog)
        if not (keys := role_keys(io_properties(self.profile, self.catalog))):
            return settings
        remember_secrets(keys)
        for_all_clients = {name.replace("s3.", "client."): value for name, value in keys.items()}
        return {
            name: value for name, value in settings.items() if not name.startswith("client.role-")
        } | for_all_clients


class JdbcLookup(Lookup):
    def metadata_location(self, table: TableName) -> str | None:
        rows = self._tables(".".join(table.namespace), table.name)
        return next((row["metadata_location"] for row in rows if row["catalog_name"] == self.catalog), None)

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        name = ".".join(namespace)
        found = [row["table_name"] for row in self._tables(name) if row["catalog_name"] == self.catalog]
        if found:
            return found
        known = [row["namespace"] for row in self._select("iceberg_namespace_properties", catalog_name=self.catalog)]
        known += [row["table_namespace"] for row in self._select("iceberg_tables", catalog_name=self.catalog)]
        return [] if any(f"{each}.".startswith(f"{name}.") for each in known) else None

    def hint(self, table: TableName) -> str:
        rows = self._tables(".".join(table.namespace))
        if others := [row["catalog_name"] for row in rows if row["table_name"] == table.name]:
            return (
                f"The same database has it under the catalog name {others[0]!r}. A JDBC catalog stores its name "
                f"with each table, so call the catalog {others[0]!r} in the profile."
            )
        near = nearest(table.name, [row["table_name"] for row in rows if row["catalog_name"] == self.catalog])
        return f"Did you mean {table.sibling(near)}?" if near else super().hint(table)

    def every_table(self, parent: tuple[str, ...] = ()) -> Iterator[tuple[TableName, str]]:
        for row in filter(_is_table, self._select("iceberg_tables", catalog_name=self.catalog)):
            namespace = tuple(filter(None, row["table_namespace"].split(".")))
            yield TableName(self.catalog, namespace, row["table_name"]), row["metadata_location"]

    def stored_names(self) -> set[str]:
        """The catalog names that have tables in this database."""
        return {row["catalog_name"] for row in self._select("iceberg_tables")}

    def _tables(self, namespace: str, name: str | None = None) -> list[dict[str, Any]]:
        rows = self._select("iceberg_tables", table_namespace=namespace, **({"table_name": name} if name else {}))
        return list(filter(_is_table, rows))

    def _select(self, table: str, **where: str) -> list[dict[str, Any]]:
        query = f"SELECT * FROM {table} WHERE " + (" AND ".join(f"{key} = :{key}" for key in where) or "1 = 1")
        uri = JdbcUri.parse(self.profile.catalog_properties(self.catalog)["uri"])
        if uri.dialect == "sqlite":
            require_sqlite_file(uri, self.catalog)
            address = f"{Path(uri.database).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as database:
                database.row_factory = sqlite3.Row
                exists = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall()
                return [dict(row) for row in database.execute(query, where)] if exists else []
        import sqlalchemy

        url = pyiceberg_properties(self.profile, self.catalog)["uri"]
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            if not sqlalchemy.inspect(connection).has_table(table):
                return []
            return [dict(row) for row in connection.execute(sqlalchemy.text(query), where).mappings()]


class HiveLookup(Lookup):
    def metadata_location(self, table: TableName) -> str | None:
        if len(table.namespace) != 1:
            return None
        with self._client()._client as thrift:
            return self._pointer(thrift, table.namespace[0], table.name)

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        with self._client()._client as thrift:
            if len(namespace) != 1 or namespace[0].lower() not in thrift.get_all_databases():
                return None
            return [name for name in thrift.get_all_tables(namespace[0]) if self._pointer(thrift, namespace[0], name)]

    @staticmethod
    def _pointer(thrift: Any, database: str, name: str) -> str | None:
        from hive_metastore.ttypes import GetTableRequest, NoSuchObjectException  # type: ignore[import-untyped]

        try:
            # Hive 2.3 to 4 all have this call; Hive 4 dropped get_table.
            return _iceberg_pointer(
                thrift.get_table_req(GetTableRequest(dbName=database, tblName=name)).table.parameters
            )
        except NoSuchObjectException:
            return None


class GlueLookup(Lookup):
    def metadata_location(self, table: TableName) -> str | None:
        glue = self._client().glue
        try:
            found = glue.get_table(DatabaseName=".".join(table.namespace), Name=table.name)
        except glue.exceptions.EntityNotFoundException:
            return None
        return _iceberg_pointer(found["Table"].get("Parameters"))


class RestLookup(Lookup):
    def metadata_location(self, table: TableName) -> str | None:
        client = self._client()
        separator = getattr(client, "_namespace_separator", "\x1f")
        url = client.url(
            "namespaces/{namespace}/tables/{table}",
            namespace=quote(separator.join(table.namespace), safe=""),
            table=quote(table.name, safe=""),
        )
        response = client._session.get(url, params={"snapshots": "refs"}, timeout=REST_TIMEOUT_SECONDS)
        if not response.ok:
            # A server that can't read the metadata file has no pointer to give, but it names the file.
            if named := re.search(r"""(?:\b[a-z][a-z0-9]+:)?/[^"':]*?\.metadata\.json(?:\.gz)?""", response.text):
                return named[0]
            if response.status_code == 404:
                return None
            response.raise_for_status()
        body = response.json()
        location = str(body["metadata-location"])
        grants = [grant for grant in body.get("storage-credentials") or [] if location.startswith(grant["prefix"])]
        granted = max(grants, key=lambda grant: len(grant["prefix"]))["config"] if grants else {}
        from_server = {key: value for key, value in client.properties.items() if self._settings.get(key) != value}
        offered = from_server | (body.get("config") or {}) | granted
        self.vended = {key: value for key, value in offered.items() if key.startswith(IO_PREFIXES)}
        return location


def _is_table(row: Mapping[str, Any]) -> bool:
    return row.get("iceberg_type") in (None, "TABLE")  # Schema V0 has no such column.


def _iceberg_pointer(parameters: Mapping[str, str] | None) -> str | None:
    parameters = parameters or {}
    return parameters.get("metadata_location") if parameters.get("table_type", "").lower() == "iceberg" else None
