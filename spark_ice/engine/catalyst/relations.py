"""What a leaf of an analyzed plan reads, where that is an Iceberg table."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import TableName

_SELECTORS = ("branch_", "tag_", "snapshot_id_", "at_timestamp_")
_HARMLESS_OPTIONS = {"path", "versionasof", "timestampasof"}


class Relation:
    def __init__(self, engine: Engine, node: Any, table: Any) -> None:
        self._engine = engine
        self._node = node
        self._table = table
        self._java = table.table()

    @classmethod
    def of(cls, engine: Engine, node: Any) -> Relation | None:
        """None unless the leaf is a whole Iceberg table of a catalog; a metadata table is not."""
        if node.nodeName() != "DataSourceV2Relation" or node.identifier().isEmpty():
            return None
        table, is_a = node.table(), engine.jvm.cls("py4j.reflection.TypeUtil").isInstanceOf
        if not is_a("org.apache.iceberg.spark.source.SparkTable", table):
            return None
        found = cls(engine, node, table)
        return found if is_a("org.apache.iceberg.BaseTable", found._java) else None

    def has_property(self, prefix: str) -> bool:
        """A quick first look, which may say yes wrongly."""
        return prefix in self._java.properties().keySet().toString()

    @cached_property
    def name(self) -> TableName:
        identifier = self._node.identifier().get()
        parts = list(identifier.namespace())
        last = identifier.name()
        if parts and last.startswith(_SELECTORS) and not self._java.name().endswith(".".join([*parts, last])):
            last = parts.pop()
        return TableName(self._node.catalog().get().name(), tuple(parts), last)

    def as_analyzed(self, known: TableState | None) -> LoadedTable:
        """The version of the table that the analyzer was given."""
        return LoadedTable(self._engine.jvm, self.name, self._java, known)

    @property
    def may_be_cached(self) -> bool:
        return (self._engine.setting(f"spark.sql.catalog.{self.name.catalog}.cache-enabled") or "").lower() != "false"

    def obstacle(self, state: TableState, columns: str) -> str | None:
        """Why this might read other rows than a snapshot of `state`, or other columns than `columns`."""
        options = self._node.options()
        if not options.isEmpty() and (odd := set(self._engine.jvm.texts(options.keySet())) - _HARMLESS_OPTIONS):
            return f"the table is read with the option {min(odd)}"
        if str(self._java.uuid().toString()) != state.uuid:
            return "the table was made anew since the query was analyzed"
        if self._pinned is not None and self._pinned not in state.snapshots:
            return "the snapshot that the query reads has expired"
        schema = self._java.schema() if self._pinned is None else self._schema_of(self._pinned)
        if schema.schemaId() != state.schema["schema-id"]:
            return "the query reads the table in an earlier schema"
        if self._node.schema().catalogString() != columns:
            return "the query reads a metadata column, or the table in an earlier schema"
        if (branch := self._table.branch()) not in (None, MAIN, *state.refs):
            return f"the branch {branch} is gone"
        return None

    def snapshot_in(self, state: TableState) -> int | None:
        """The snapshot that the query would read if it ran on that version of the table."""
        return state.head(self._table.branch() or MAIN) if self._pinned is None else self._pinned

    @property
    def follows_main(self) -> bool:
        return self._pinned is None and self._table.branch() in (None, MAIN)

    @cached_property
    def _pinned(self) -> int | None:
        # From Spark 4.1 on every loaded table has a snapshot id, and only this field tells that it was asked for.
        if self._engine.version >= (4, 1) and self._engine.jvm.field(self._table, "timeTravel") is None:
            return None
        snapshot: int | None = self._table.snapshotId()
        return snapshot

    def _schema_of(self, snapshot_id: int) -> Any:
        return self._engine.jvm.iceberg("util.SnapshotUtil").schemaFor(self._java, snapshot_id)
