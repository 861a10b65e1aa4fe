"""The Iceberg tables that an analyzed plan reads."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import TableName

_SELECTORS = ("branch_", "tag_", "snapshot_id_", "at_timestamp_")
_HARMLESS_OPTIONS = {"path", "versionasof", "timestampasof"}


def relations(engine: Engine, rows: DataFrame) -> list[Relation]:
    """Every read of an Iceberg table's rows, those in views, CTEs and subqueries too. No Spark job runs."""
    plan = engine.adopt(rows)._jdf.queryExecution().analyzed()
    return [found for leaf in leaves(engine, plan) if (found := Relation.of(engine, leaf))]


def leaves(engine: Engine, plan: Any) -> list[Any]:
    items = engine.jvm.items
    return [leaf for part in (plan, *items(plan.subqueriesAll())) for leaf in items(part.collectLeaves())]


def reads(engine: Engine, rows: DataFrame, table: LoadedTable) -> bool:
    """Whether the rows are read from any branch or snapshot of that table."""
    return any(relation.uuid == table.state.uuid for relation in relations(engine, rows))


class Relation:
    """One leaf of a plan. All but `uuid` and `snapshot_id` need it to be `in_catalog`."""

    def __init__(self, engine: Engine, node: Any, table: Any, java: Any, *, is_file_set: bool) -> None:
        self._engine = engine
        self._node = node
        self._table = table
        self._java = java
        self._is_file_set = is_file_set

    @classmethod
    def of(cls, engine: Engine, node: Any) -> Relation | None:
        """None unless the leaf reads the rows of an Iceberg table; a metadata table has none of them."""
        if node.nodeName() != "DataSourceV2Relation":
            return None
        table = node.table()
        kind = table.getClass().getName()
        if not kind.endswith((".SparkTable", ".SparkRewriteTable")):
            return None
        java = table.table()
        if engine.jvm.cls("py4j.reflection.TypeUtil").isInstanceOf("org.apache.iceberg.BaseMetadataTable", java):
            return None
        return cls(engine, node, table, java, is_file_set=kind.endswith(".SparkRewriteTable"))

    @property
    def in_catalog(self) -> bool:
        """Whether this is a whole table that a catalog gave by name."""
        is_a = self._engine.jvm.cls("py4j.reflection.TypeUtil").isInstanceOf
        is_named = not self._is_file_set and self._node.identifier().isDefined()
        return bool(is_named and is_a("org.apache.iceberg.BaseTable", self._java))

    @cached_property
    def uuid(self) -> str:
        return str(self._java.uuid().toString())

    @property
    def followed_branch(self) -> str | None:
        """The branch whose head is read; None for a fixed snapshot or set of files."""
        return str(self._table.branch() or MAIN) if self.in_catalog and self._pinned is None else None

    @property
    def snapshot_id(self) -> int | None:
        """The snapshot that was asked for, or else the head of the branch as this leaf's copy of the table has it."""
        if self._is_file_set:
            return None
        if self._pinned is not None:
            return self._pinned
        head = self._java.snapshot(self._table.branch() or MAIN)
        return None if head is None else int(head.snapshotId())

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
        if self.uuid != state.uuid:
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

    def has_schema(self, state: TableState) -> bool:
        """Whether the analyzer was given the columns that this version of the table has."""
        given = json.loads(self._engine.jvm.iceberg("SchemaParser").toJson(self._java.schema()))["fields"]
        names = self._node.schema().fieldNames()
        return bool(given == state.fields and list(names) == state.columns and self._has_types)

    @property
    def _has_types(self) -> bool:
        """The table object may have been refreshed since."""
        now = self._engine.jvm.iceberg("spark.SparkSchemaUtil").convert(self._java.schema())
        return bool(now.sameType(self._node.schema()))

    @property
    def reads_metadata_columns(self) -> bool:
        return "__metadata_col" in self._node.schema().json()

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
