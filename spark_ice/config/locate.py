"""Asks a catalog where a table's metadata is, without a JVM, without opening that file, and changing nothing."""

from __future__ import annotations

from dataclasses import dataclass, field

from spark_ice import names
from spark_ice.common.aws import is_identity
from spark_ice.common.options import public
from spark_ice.config import lookups
from spark_ice.config.connectivity import check_reachable
from spark_ice.config.file_access import io_properties
from spark_ice.config.hadoop_tables import HadoopLookup
from spark_ice.config.profile import Profile
from spark_ice.config.python_catalog import service_errors
from spark_ice.config.secrets import remember_secrets
from spark_ice.errors import TableNotFound, UsageError
from spark_ice.names import TableName

_LOOKUPS: dict[str, type[lookups.Lookup]] = {
    "jdbc": lookups.JdbcLookup,
    "hive": lookups.HiveLookup,
    "glue": lookups.GlueLookup,
    "rest": lookups.RestLookup,
    "hadoop": HadoopLookup,
    "custom": lookups.Lookup,
}


@public
@dataclass(frozen=True)
class TableLocation:
    """A table's current metadata file, which may be missing or damaged, and the settings that open it."""

    name: TableName
    metadata_location: str
    io_properties: dict[str, str] = field(repr=False)


@public
def locate_table(profile: Profile, name: str) -> TableLocation:
    """Where the catalog says that the table is. `name` is written as in Spark SQL. It commits nothing."""
    catalog, parts = _resolve(profile, name, needs=2)
    table = TableName(catalog, parts[:-1], parts[-1])
    with service_errors(catalog):
        lookup = _open(profile, catalog)
        location = lookup.metadata_location(table)
        if location is None:
            raise TableNotFound(f"There is no Iceberg table {table}. {lookup.hint(table)}")
    return _with_access(table, location, io_properties(profile, catalog), lookup.vended)


def locate_all(profile: Profile, catalog: str) -> list[TableLocation]:
    own = io_properties(profile, catalog)
    with service_errors(catalog):
        lookup = _open(profile, catalog)
        return [_with_access(table, location, own, lookup.vended) for table, location in lookup.every_table()]


def _with_access(table: TableName, location: str, own: dict[str, str], vended: dict[str, str]) -> TableLocation:
    remember_secrets(vended)
    if "s3.access-key-id" in vended:
        own = {key: value for key, value in own.items() if not is_identity(key)}
    return TableLocation(table, location, own | vended)


@public
def list_tables(profile: Profile, namespace: str) -> list[TableName]:
    """The Iceberg tables directly in a namespace, by name. It commits nothing.

    A namespace that doesn't exist raises `TableNotFound`.
    """
    catalog, parts = _resolve(profile, namespace, needs=1)
    with service_errors(catalog):
        found = _open(profile, catalog).tables(parts)
    if found is None:
        raise TableNotFound(f"There is no namespace {names.display(catalog, *parts)}. Check the name and the profile.")
    return [TableName(catalog, parts, name) for name in sorted(found)]


def _open(profile: Profile, catalog: str) -> lookups.Lookup:
    kind = profile.catalogs[catalog].type
    check_reachable(profile, catalog, storage=kind == "hadoop")
    return _LOOKUPS[kind](profile, catalog)


def _resolve(profile: Profile, name: str, needs: int) -> tuple[str, tuple[str, ...]]:
    parts = names.split(name)
    named = len(parts) > 1 and parts[0] in profile.catalogs
    catalog, parts = (parts[0], parts[1:]) if named else (profile.catalog_name(), parts)
    if len(parts) < needs and not named and (default := profile.catalog_properties(catalog).get("default-namespace")):
        parts = (*default.split("."), *parts)
    if len(parts) < needs:
        raise UsageError(f"{name!r} has no namespace. Write namespace.table, or catalog.namespace.table.")
    return catalog, parts
