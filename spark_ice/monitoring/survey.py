"""Reads the metadata of every table in a lake: through the catalogs' own clients, or through Spark."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from spark_ice.config import Profile, TableLocation
from spark_ice.config.locate import locate_all
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, TableNotFound, UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.metadata import read_metadata_json
from spark_ice.monitoring.judging import Tables
from spark_ice.names import TableName

_READERS = 8


def without_spark(profile: Profile) -> Tables:
    """Raises ConfigError for a catalog that only Spark can reach."""
    found: dict[TableName, TableState | SparkIceError] = {}
    for catalog in profile.catalogs:
        read = _read_all(locate_all(profile, catalog))
        if any(isinstance(state, SparkIceError) for state in read.values()):  # a commit may have deleted the file
            again = [one for one in locate_all(profile, catalog) if not isinstance(read.get(one.name), TableState)]
            read = {name: state for name, state in read.items() if isinstance(state, TableState)} | _read_all(again)
        found |= read
    return found


def with_spark(engine: Engine) -> Tables:
    found: dict[TableName, TableState | SparkIceError] = {}
    for catalog in engine.iceberg_catalogs():
        for namespace in engine.all_namespaces((catalog,)):
            for name in (TableName(catalog, namespace, one) for one in engine.listed(catalog, namespace, "listTables")):
                try:
                    found[name] = engine.load(name).state
                except SparkIceError as failure:
                    is_another_format = isinstance(failure, UsageError) and failure.__cause__ is None
                    if not (is_another_format or isinstance(failure, TableNotFound)):
                        found[name] = failure
    return found


def _read_all(places: Sequence[TableLocation]) -> dict[TableName, TableState | SparkIceError]:
    with ThreadPoolExecutor(_READERS) as pool:
        return dict(zip((place.name for place in places), pool.map(_read, places), strict=True))


def _read(place: TableLocation) -> TableState | SparkIceError:
    try:
        return TableState(read_metadata_json(place.metadata_location, place.io_properties), place.metadata_location)
    except SparkIceError as failure:
        return failure
    except KeyError as key:
        return SparkIceError(f"Its metadata file lacks {key}. `spark-ice verify` says more.", table=place.name)
