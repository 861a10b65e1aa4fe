"""A session in which some tables' names stand for other tables, however a query comes to read them.

Each of its catalogs is a copy of Spark's plugin around a cache of its own, and the stand-ins are put into that cache.
So Spark resolves names by its own rules, in SQL, in DataFrame code and within logical views.
"""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from pyspark.sql.types import StructType

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.evolve import iceberg_type
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import TableName

_BARRED = re.compile(r"barred-(\d+)\.metadata\.json")
_CACHING = "org.apache.iceberg.CachingCatalog"
_NEVER_EXPIRE = -1


class Overlay:
    """`engine` is the session. Threads may share an overlay."""

    def __init__(self, original: Engine, namespace: Sequence[str]) -> None:
        self._original, self._jvm = original, original.jvm
        caching = {f"spark.sql.catalog.{name}.cache-enabled": "true" for name in original.iceberg_catalogs()}
        self.engine = original.apart(namespace, caching)
        self.engine.overlaid = set()
        self._io = self._jvm.iceberg("inmemory.InMemoryFileIO")()
        self._caches: dict[str, tuple[Any, Any]] = {}
        self.barred: set[TableName] = set()
        self._barred: list[TableName] = []
        self._lock = threading.RLock()

    def bar(self, name: TableName) -> None:
        """From now on a read of this name fails, in a way that `barred_in` knows."""
        with self._lock, translated():
            if name not in self._barred:
                self._barred.append(name)
            missing = f"barred-{self._barred.index(name)}.metadata.json"
            operations = self._jvm.iceberg("StaticTableOperations")(missing, self._io)
            self._put(name, self._jvm.iceberg("BaseTable")(operations, str(name)))
            self.barred.add(name)

    def barred_in(self, failure: BaseException) -> TableName | None:
        """The name whose read caused this failure."""
        cause: BaseException | None = failure
        while cause is not None and not (found := _BARRED.search(str(cause))):
            cause = cause.__cause__ or cause.__context__
        return None if cause is None or found is None else self._barred[int(found[1])]

    def show(self, name: TableName, table: LoadedTable | None) -> None:
        """The name stands for this table; with None, for what the catalog has."""
        with self._lock, translated():
            self._put(name, None if table is None else table.java)
            self.barred.discard(name)

    def reset(self, barred: Collection[TableName]) -> None:
        """Forget every table that was read or shown, and bar these."""
        with self._lock, translated():
            for _, cache in self._caches.values():
                cache.invalidateAll()
            self.engine.overlaid.clear()
            self.barred.clear()
            for name in barred:
                self.bar(name)

    def empty_table(self, name: TableName, schema: StructType) -> LoadedTable:
        """A table that is in no catalog and has no file."""
        jvm = self._jvm
        with translated():
            columns = jvm.iceberg("Schema")(iceberg_type(self.engine, schema).fields())
            spec, place = jvm.iceberg("PartitionSpec").unpartitioned(), f"memory:/{uuid.uuid4().hex}"
            new = jvm.iceberg("TableMetadata").newTableMetadata(columns, spec, place, {"format-version": "3"})
            parser = jvm.iceberg("TableMetadataParser")
            metadata = parser.fromJson(f"{place}/v1.metadata.json", parser.toJson(new))
            locations = jvm.iceberg("LocationProviders").locationsFor(place, {})
            operations = jvm.iceberg("StaticTableOperations")(metadata, self._io, locations)
            return LoadedTable(jvm, name, jvm.iceberg("BaseTable")(operations, str(name)))

    def plugin(self, catalog: str) -> Any:
        """The catalog's plugin in this session."""
        with self._lock:
            self._cache(catalog)
        return self.engine.catalog(catalog)

    def _put(self, name: TableName, table: Any) -> None:
        """The cache also has the metadata tables that were made from what stood there."""
        (cached, cache), identifier = self._cache(name.catalog), identifier_of(self._jvm, name)
        cache.invalidate(identifier) if table is None else cache.put(identifier, table)
        self.engine.overlaid.discard(name) if table is None else self.engine.overlaid.add(name)
        of_table = self._jvm.hidden(_CACHING, "metadataTableIdentifiers", "org.apache.iceberg.catalog.TableIdentifier")
        cache.invalidateAll(of_table.invoke(cached, self._jvm.arguments(identifier)))

    def _cache(self, catalog: str) -> tuple[Any, Any]:
        """The caching catalog, and its cache."""
        if catalog not in self._caches:
            if catalog not in self._original.iceberg_catalogs():
                raise UsageError(f"{catalog} is not an Iceberg catalog. Put one in front of the table's name.")
            plugin, cached = with_cache(self._jvm, self._original.catalog(catalog))
            self.engine.use_catalog(catalog, plugin)
            self._caches[catalog] = cached, self._jvm.field(cached, "tableCache")
        return self._caches[catalog]


def identifier_of(jvm: Jvm, name: TableName) -> Any:
    return jvm.iceberg("catalog.TableIdentifier").of(jvm.array("java.lang.String", name.parts[1:]))


def with_cache(jvm: Jvm, plugin: Any) -> tuple[Any, Any]:
    """A copy of the plugin, and the caching catalog within it."""
    copy, inner = jvm.shallow_copy(plugin), jvm.field(plugin, "icebergCatalog")
    if plugin.getClass().getSimpleName() == "SparkSessionCatalog":
        inner, cached = with_cache(jvm, inner)
    else:
        inner = cached = jvm.iceberg("CachingCatalog").wrap(inner, True, _NEVER_EXPIRE)
    jvm.set_field(copy, "icebergCatalog", inner)
    return copy, cached
