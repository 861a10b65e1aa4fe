"""What audits look at."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

from pyspark.sql import DataFrame

from spark_ice.changes import SIGN, ChangeSet
from spark_ice.common.options import public
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.names import TableName, pick_columns


@dataclass(frozen=True)
class Scope:
    """What an audit is prepared against: the shape of the rows, and the other tables that are staged with them."""

    engine: Engine
    rows: DataFrame
    table: TableName | None = None
    staged: Mapping[TableName, DataFrame] = field(default_factory=dict)

    def column(self, name: str) -> str:
        return pick_columns([name], self.rows.columns, self.table or "The DataFrame")[0]

    def read(self, name: str) -> DataFrame:
        resolved = self.engine.resolve(name)
        return self.staged[resolved] if resolved in self.staged else self.engine.fresh(name)


@public
class Batch:
    """A stage's work. `new` and `removed` are net: rows that a rewrite only carried over are in neither.

    But in the rebuild of a materialized view, which is `whole`, all of its rows are new.
    """

    def __init__(
        self, engine: Engine, loaded: LoadedTable, base: int | None, head: int, cleanup: ExitStack, whole: bool = False
    ) -> None:
        self.engine, self.loaded, self.base, self.head, self.whole = engine, loaded, base, head, whole
        self.changes = cleanup.enter_context(ChangeSet(engine, loaded, None if whole else base, head))
        self._cleanup = cleanup

    @cached_property
    def table(self) -> DataFrame:
        """The table as it will be."""
        return read_snapshot(self.engine, self.loaded, self.head)

    @cached_property
    def before(self) -> DataFrame:
        """The table as it was."""
        return read_snapshot(self.engine, self.loaded, self.base)

    @cached_property
    def new(self) -> DataFrame:
        """The rows that come: inserted ones, and the new versions of updated ones."""
        return self._side(">")

    @cached_property
    def removed(self) -> DataFrame:
        """The rows that go: deleted ones, and the old versions of updated ones."""
        if self.whole:
            return Batch(self.engine, self.loaded, self.base, self.head, self._cleanup).removed
        return self._side("<")

    @cached_property
    def listed_rows(self) -> int | None:
        """How many rows come, where the manifests say."""
        files = self.changes.files
        exact = not files.added or not any(scan.deletes for scan in files.added)
        return sum(scan.records for scan in files.added) if exact and files.only_adds else None

    @cached_property
    def added_files(self) -> Comparison | None:
        """The added files with their statistics, if every new row is in one of them."""
        files = self.changes.files
        restores = any(old.deletes - new.deletes for old, new in zip(files.before, files.after, strict=True))
        return None if restores or not files.added else Comparison(self.loaded, self.changes.start, self.head)

    def total(self, snapshot_id: int | None) -> int:
        """The rows of the table at either end."""
        if snapshot_id is None:
            return 0
        summary = self.loaded.state.snapshots[snapshot_id].summary
        if summary.get("total-delete-files") == "0" and "total-records" in summary:
            return int(summary["total-records"])
        return self.count(self.table if snapshot_id == self.head else self.before)

    def count(self, rows: DataFrame) -> int:
        """The number of these rows."""
        return int(self.engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": rows})[0][0])

    @cached_property
    def _net(self) -> DataFrame:
        rows = self.changes.net()
        return rows if self.changes.files.only_adds else self._cleanup.enter_context(self.engine.materialize(rows))

    def _side(self, comparison: str) -> DataFrame:
        return self._net.where(f"{SIGN} {comparison} 0").drop(SIGN)
