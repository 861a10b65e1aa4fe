"""A session for a user's code, above an overlay. It tells which tables the code read, and can hold each at one version.

Its catalogs have two more caches in front of the overlay's: one with the held tables, and before that an empty one.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.scans import unmoving
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.overlay import Overlay, identifier_of, with_cache
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName


class _Layers(NamedTuple):
    seen: Any
    holding: Any
    held: Any


class Observed:
    """`engine` is the session. One piece of code may run on it at a time."""

    def __init__(self, overlay: Overlay, namespace: Sequence[str]) -> None:
        self.engine, jvm = overlay.engine.apart(namespace), overlay.engine.jvm
        self.held: set[TableName] = set()
        self._layers: dict[str, _Layers] = {}
        for catalog in overlay.engine.iceberg_catalogs():
            with suppress(SparkIceError), translated():  # a catalog that can't be opened fails only its readers
                plugin, holding = with_cache(jvm, overlay.plugin(catalog))
                plugin, seen = with_cache(jvm, plugin)
                self.engine.use_catalog(catalog, plugin)
                seen, holding = (jvm.field(layer, "tableCache") for layer in (seen, holding))
                self._layers[catalog] = _Layers(seen, holding, jvm.cls("java.util.HashMap")())

    def hold(self, name: TableName, table: LoadedTable) -> None:
        """From the next `begin` on."""
        with translated():
            self._layers[name.catalog].held.put(identifier_of(self.engine.jvm, name), unmoving(table))
        self.held.add(name)

    def release(self) -> None:
        with translated():
            for layers in self._layers.values():
                layers.held.clear()
        self.held.clear()

    def begin(self) -> None:
        with translated():
            for layers in self._layers.values():
                layers.seen.invalidateAll()
                layers.holding.invalidateAll()
                layers.holding.putAll(layers.held)

    def read(self) -> list[TableName]:
        """Since `begin`, also where the read failed. A metadata table counts as its table."""
        with translated():
            metadata_table = self.engine.jvm.type_named("org.apache.iceberg.BaseMetadataTable")
            found = {
                TableName(catalog, tuple(key.namespace().levels()), key.name())
                for catalog, layers in self._layers.items()
                for key in self.engine.jvm.objects(layers.seen.asMap().keySet())
                if not metadata_table.isInstance(layers.seen.getIfPresent(key))
            }
        return sorted(found, key=str)
