"""The handle to one table. It holds a name and nothing else, so it is never out of date."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from spark_ice import cdc, derived, maintenance, streaming
from spark_ice.audits import Audit
from spark_ice.changes import ChangeSet, changelog
from spark_ice.common.durations import Age, parse_duration
from spark_ice.consumers import pins
from spark_ice.derived import SyncResult
from spark_ice.derived.consuming import consume
from spark_ice.engine.handle import TableHandle
from spark_ice.iceberg.state import MAIN
from spark_ice.operations.reads import Point, snapshot_at
from spark_ice.procedures import Procedures
from spark_ice.publish.receipts import Receipts
from spark_ice.reflections import Reflections
from spark_ice.table_basics import TableBasics
from spark_ice.wap import PublishResult, Quarantine, Stage, StageInfo, promotion
from spark_ice.wap.record import list_stages
from spark_ice.wap.workspace import discard_abandoned

if TYPE_CHECKING:
    from spark_ice.verify import Report


class Table(TableBasics):
    """Get one from `lake.table(name)` or `lake.create_table(...)`."""

    def wap(
        self,
        *,
        audits: Sequence[Audit] = (),
        token: str | Sequence[str] | None = None,
        name: str | None = None,
        target: str = MAIN,
        tag: str | None = None,
        on_failure: Literal["keep", "discard", "quarantine"] | Quarantine = "keep",
        publish: bool = True,
        **options: Any,
    ) -> Stage:
        """Open a stage. A clean exit from its block audits it and publishes it, as one snapshot.

            with orders.wap(audits=[audits.unique("id")], token="2026-01-31") as stage:
                stage.append(df)

        A `token` publishes once: a second stage with it writes nothing. `name` lets `stage(name)` reopen the stage,
        and `publish=False` leaves it for that. Further options: `token_span`, `allow_schema_change`, `owner`,
        `replace` (discard a waiting stage of this name) and `on_conflict="fail"` (never follow a target that moved).
        """
        chosen: dict[str, Any] = {"name": name, "target": target, "tag": tag, "on_failure": on_failure}
        return Stage(self.handle, audits=audits, token=token, publish=publish, **chosen, **options)

    def stage(self, name: str, *, audits: Sequence[Audit] | None = None) -> Stage:
        """Reopen a stage, from any process. It has the audits that it was opened with, unless you pass others."""
        return Stage.reopen(self.handle, name, audits=audits)

    def stages(self) -> list[StageInfo]:
        return list_stages(self.handle.load().state)

    def discard_stages(self, *, idle_for: Age) -> list[StageInfo]:
        """Drop the stages that nothing has touched for so long, and return them."""
        return discard_abandoned(self.handle, parse_duration(idle_for))

    def published(self, token: str, *, target: str = MAIN) -> bool:
        """Whether a publish with this token stands."""
        return Receipts(self.handle.load(), target).token(token) is not None

    def adopt(
        self, branch: str, *, target: str = MAIN, keys: str | Sequence[str] | None = None, **options: Any
    ) -> PublishResult:
        """Audit and publish what a branch gained since it was last adopted. The branch stays, and may grow on.

        That is how another engine's branch reaches main, and how dev is promoted to qa. Rows are matched by `keys`
        (by default the identifier fields), or else whole. Takes `since` and the options of `wap`.
        """
        return promotion.adopt(self.handle, branch, target=target, keys=keys, **options)

    def undo(self, publish: int | str, *, target: str = MAIN) -> PublishResult:
        """Take back a publish, named by its snapshot id or token, and free its token. Later commits stay."""
        return promotion.undo(self.handle, publish, target)

    def changes(
        self, start: Point | None = None, end: Point | None = None, *, keys: str | Sequence[str] = ()
    ) -> DataFrame:
        """The net change after `start` (default: the empty table) up to `end` (default: main), in today's columns.

        `_change_type` is INSERT or DELETE; `keys` pairs those into UPDATE_BEFORE and UPDATE_AFTER. Only the files that
        changed are read. The result is readable until `lake.close()`.
        """
        loaded, engine = self.handle.load(), self.handle.engine
        first = None if start is None else snapshot_at(loaded, start)
        found = ChangeSet(engine, loaded, first, snapshot_at(loaded, MAIN if end is None else end))
        return engine.adopt(changelog(engine.resources.enter_context(found), keys))

    def replicate_to(
        self,
        target: str | Table,
        *,
        keys: str | Sequence[str],
        where: str | None = None,
        columns: Sequence[str] | None = None,
        **options: Any,
    ) -> SyncResult:
        """Bring a copy of this table up to date, in one commit to it; make it if it is missing.

        Options: `pin=False` writes nothing to the source; `pin_for` is how long expiry must keep the position (7
        days); `overwrite` takes over a table that the kit did not make; `full` rebuilds; `ref` follows a branch;
        `audits` guard the publish; `partition_by`, `sort_by` and `properties` lay out a new target.
        """
        return derived.replicate(self.handle, self._other(target), keys=keys, where=where, columns=columns, **options)

    def summarize_to(
        self,
        target: str | Table,
        *,
        by: str | Sequence[str] | Mapping[str, str],
        measures: Mapping[str, str],
        where: str | None = None,
        **options: Any,
    ) -> SyncResult:
        """Bring an aggregate of this table up to date. Takes the options of `replicate_to`.

        orders.summarize_to("mart.sales", by=["region"], measures={"n": "count(*)", "revenue": "sum(total)"})
        """
        return derived.summarize(self.handle, self._other(target), by=by, measures=measures, where=where, **options)

    def consume(
        self, name: str, function: Callable[..., object], *, into: str | Table | None = None, **options: Any
    ) -> SyncResult:
        """Call `function(changes)` with what changed since the position `name`; at first, with the whole table.

        The position moves when the function returns, so it sees each change at least once. With `into`, it is called
        as `function(changes, stage)`, and what it writes to that table's stage lands exactly once.
        """
        return consume(self.handle, name, function, into=None if into is None else self._other(into), **options)

    def consumers(self) -> list[pins.Consumer]:
        """The replicas, summaries, reflections and functions that follow this table, with their lag."""
        return pins.consumers(self.handle.load().state)

    def release(self, consumer: str) -> None:
        """Stop keeping a consumer's position from expiry."""
        pins.release(self.handle, consumer)

    def append_stream(self, stream: Any, *, checkpoint: str | Path, **options: Any) -> StreamingQuery:
        """Start a query that appends a streaming DataFrame, each batch exactly once. See docs/streaming.md.

        orders.append_stream(events, checkpoint=path, trigger="available_now", audits=checks).awaitTermination()
        """
        return streaming.append_stream(self.handle, stream, checkpoint=checkpoint, **options)

    def write_stream(
        self, stream: Any, function: Callable[..., Any], *, checkpoint: str | Path, **options: Any
    ) -> StreamingQuery:
        """Start a query that calls `function(rows, stage)` for each batch. What it writes to the stage lands once."""
        return streaming.write_stream(self.handle, stream, function, checkpoint=checkpoint, **options)

    def apply_changes(self, source: DataFrame, *, keys: str | Sequence[str], sequence_by: Any, **options: Any) -> Any:
        """Apply inserts, updates and deletes that come in any order, any number of times. See docs/cdc.md.

            orders.apply_changes(events, keys=["id"], sequence_by="lsn", apply_as_deletes="op = 'd'")

        A batch is one commit and returns its counts. A stream takes `checkpoint` and returns a StreamingQuery.
        """
        return cdc.apply_changes(self.handle, source, keys=keys, sequence_by=sequence_by, **options)

    def apply_snapshot(self, source: DataFrame, *, keys: str | Sequence[str], **options: Any) -> cdc.ChangesResult:
        """Follow a full dump of the source, in one commit that touches only the rows that differ."""
        return cdc.apply_snapshot(self.handle, source, keys=keys, **options)

    @property
    def reflections(self) -> Reflections:
        """This table's aggregate reflections: `create`, `list`, `refresh` and `drop`."""
        return Reflections(self.handle)

    @property
    def procedures(self) -> Procedures:
        """Iceberg's procedures, under Iceberg's names: `orders.procedures.rewrite_data_files(where="day = 1")`."""
        return Procedures(self.handle)

    def maintain(self, *, dry_run: bool = False, **options: Any) -> maintenance.MaintenanceResult:
        """Compact, expire and clean up, as far as that is worth doing. See docs/maintenance.md.

            orders.maintain(keep_for="7d", checksum=True)

        `options` are the keys of `maintenance.Policy`, and go over the table's stored policy. No row changes, and no
        consumer or stage loses a snapshot that it needs. A step that fails is reported, not raised: look at `.ok`.
        """
        return maintenance.maintain(self.handle, dry_run=dry_run, **options)

    def verify(self, *, depth: str = "files", **options: Any) -> Report:
        """Check the table with the independent verifier. At depth `rows`, also compare what Spark reads."""
        from spark_ice.engine.cross_check import verify_with_spark

        engine, name = self.handle.engine, self.handle.name

        def current() -> str:
            return self.handle.load().state.metadata_location

        options = {"io_properties": engine.io_properties(name.catalog), "refresh": current, **options}
        return verify_with_spark(engine.spark, name, current(), depth=depth, sql=engine.sql, **options)

    def _other(self, table: str | Table) -> TableHandle:
        return TableHandle(
            self.handle.engine, table.handle.name if isinstance(table, Table) else self.handle.engine.resolve(table)
        )
