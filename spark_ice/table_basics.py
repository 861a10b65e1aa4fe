"""The part of a table's handle that is plain Iceberg: definition, reads, single writes, evolution and refs."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_ice.audits.auditor import prepare
from spark_ice.audits.batch import Scope
from spark_ice.audits.model import audit_list
from spark_ice.clauses import UPSERT, Clause
from spark_ice.common.durations import Age
from spark_ice.engine.failures import translated
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import evolve
from spark_ice.engine.jvm.scans import read_snapshot, spark_schema
from spark_ice.errors import PublishConflict
from spark_ice.iceberg.state import MAIN
from spark_ice.operations import definition, evolution, reads, refs
from spark_ice.operations.reads import Point
from spark_ice.operations.refs import RefInfo, RollbackResult
from spark_ice.wap import PublishResult, Stage
from spark_ice.wap.history import Commit, history


class TableBasics:
    """Each write is one snapshot, and takes `token` (then it happens once), `audits`, and `target` (a branch)."""

    def __init__(self, handle: TableHandle) -> None:
        self.handle = handle

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def name(self) -> str:
        """The full name, as Spark SQL takes it."""
        return str(self.handle.name)

    @property
    def spark(self) -> SparkSession:
        return self.handle.engine.spark

    @property
    def snapshot_id(self) -> int | None:
        """Main's head now, or None if nothing was ever written."""
        return self.handle.load().state.head()

    @property
    def schema(self) -> StructType:
        return spark_schema(self.handle.load())

    @property
    def properties(self) -> dict[str, str]:
        return dict(self.handle.load().state.properties)

    @property
    def location(self) -> str:
        return self.handle.load().state.location

    def exists(self) -> bool:
        return self.handle.find() is not None

    def create(
        self,
        schema: StructType | str | DataFrame,
        *,
        partition_by: str | Sequence[str] = (),
        sort_by: str | Sequence[str] = (),
        identifier_fields: str | Sequence[str] = (),
        properties: Mapping[str, object] | None = None,
        format_version: int | None = None,
        file_format: Literal["parquet", "orc", "avro"] | None = None,
        mode: Literal["copy-on-write", "merge-on-read"] | None = None,
        location: str | None = None,
        replace: bool = False,
        if_not_exists: bool = False,
    ) -> bool:
        """See `Lake.create_table`. Returns False if the table was there and `if_not_exists` is set."""
        return definition.create(
            self.handle,
            schema,
            partition_by=partition_by,
            sort_by=sort_by,
            identifier_fields=identifier_fields,
            properties=definition.table_properties(properties, format_version, file_format, mode),
            location=location,
            rows=schema if isinstance(schema, DataFrame) else None,
            replace=replace,
            if_not_exists=if_not_exists,
        )

    def rename(self, new_name: str) -> None:
        """Rename the table in its catalog. This handle follows it."""
        renamed = TableHandle(self.handle.engine, self.handle.engine.resolve(new_name))
        definition.rename(self.handle, renamed.name)
        self.handle = renamed

    def drop(self, *, purge: bool = False, if_exists: bool = False) -> bool:
        """Remove the table from its catalog; with `purge`, delete its files too. Returns whether it was there."""
        return definition.drop(self.handle, purge=purge, if_exists=if_exists)

    def set_properties(self, properties: Mapping[str, object]) -> None:
        """Set table properties in one commit. A value of None removes one."""
        definition.set_properties(self.handle, properties)

    def read(
        self, *, snapshot: int | None = None, ref: str | None = None, as_of: dt.datetime | None = None
    ) -> DataFrame:
        """The rows of main, or of one snapshot, branch, tag or instant (a datetime with a zone)."""
        return reads.read(self.handle, snapshot, ref, as_of)

    def metadata(self, kind: str) -> DataFrame:
        """One of Iceberg's metadata tables: `snapshots`, `files`, `partitions`, `manifests`, `refs` and so on."""
        return reads.metadata_table(self.handle, kind)

    def history(self, ref: str = MAIN) -> list[Commit]:
        """The retained commits of a branch, newest first, with who published each and what its audits found."""
        loaded = self.handle.load()
        return history(loaded.state, reads.snapshot_at(loaded, ref))

    def append(self, rows: DataFrame, *, evolve: bool = False, **options: Any) -> PublishResult:
        if evolve:
            self._try_audits(rows, options)
        return self._write(lambda stage: stage.append(rows, evolve=evolve), allow_schema_change=evolve, **options)

    def overwrite(self, rows: DataFrame, where: str | Column | None = None, **options: Any) -> PublishResult:
        """Replace the rows that match `where`, or all rows."""
        return self._write(lambda stage: stage.overwrite(rows, where), **options)

    def overwrite_partitions(self, rows: DataFrame, **options: Any) -> PublishResult:
        """Replace the partitions that the rows fall into."""
        return self._write(lambda stage: stage.overwrite_partitions(rows), **options)

    def update(
        self, values: Mapping[str, str | Column], where: str | Column | None = None, **options: Any
    ) -> PublishResult:
        """Set columns to SQL expressions: `orders.update({"total": "total * 2"}, where="id = 7")`."""
        return self._write(lambda stage: stage.update(values, where), **options)

    def delete(self, where: str | Column, **options: Any) -> PublishResult:
        return self._write(lambda stage: stage.delete(where), **options)

    def merge(
        self,
        rows: DataFrame,
        keys: str | Sequence[str],
        *,
        clauses: Sequence[Clause] = UPSERT,
        sequence_by: str | Sequence[str] = (),
        immutable: str | Sequence[str] = (),
        evolve: bool = False,
        **options: Any,
    ) -> PublishResult:
        """See `Stage.merge`."""

        def write(stage: Stage) -> None:
            stage.merge(rows, keys, clauses=clauses, sequence_by=sequence_by, immutable=immutable, evolve=evolve)

        if evolve:
            self._try_audits(rows, options)
        return self._write(write, allow_schema_change=evolve, **options)

    def evolve(self, **changes: Any) -> None:
        """Change columns, partitioning and order, all in one commit and without rewriting a file.

            orders.evolve(add={"address.zip": "string"}, rename={"total": "amount"}, add_partition=["days(ts)"])

        Columns: `add` and `widen` (name to type), `drop`, `rename`, `make_optional`, `comment`, and `move` (name to the
        column it comes after, or None for first); these go by the names from before the call. Layout: `add_partition`,
        `drop_partition`, `sort_by` and `identifier_fields`; these go by the new names.
        """
        loaded, engine = self.handle.load(), self.handle.engine
        evolve(engine, loaded, evolution.requested(engine, loaded.state.columns, **changes))

    def refs(self) -> list[RefInfo]:
        return refs.list_refs(self.handle.load().state)

    def create_branch(
        self,
        name: str,
        at: Point = MAIN,
        *,
        retain: Age | None = None,
        min_snapshots: int | None = None,
        max_snapshot_age: Age | None = None,
        replace: bool = False,
    ) -> RefInfo:
        """`retain` counts from now. The other two say which of the branch's snapshots expiry keeps."""
        history_kept: dict[str, Any] = {"min_snapshots": min_snapshots, "max_snapshot_age": max_snapshot_age}
        return refs.create_ref(self.handle, name, "branch", at, retain=retain, move=replace, **history_kept)

    def create_tag(self, name: str, at: Point = MAIN, *, retain: Age | None = None, replace: bool = False) -> RefInfo:
        return refs.create_ref(self.handle, name, "tag", at, retain=retain, move=replace)

    def drop_branch(self, name: str, *, if_exists: bool = False) -> None:
        refs.drop_ref(self.handle, name, "branch", if_exists=if_exists)

    def drop_tag(self, name: str, *, if_exists: bool = False) -> None:
        refs.drop_ref(self.handle, name, "tag", if_exists=if_exists)

    def rollback(self, to: Point) -> RollbackResult:
        """Move main back to a snapshot, a tag or an instant. Tokens and positions go back with it."""
        result = refs.rollback(self.handle, to)
        self.handle.engine.refresh_cached(self.handle.name)
        return result

    def _try_audits(self, rows: DataFrame, options: Mapping[str, Any]) -> None:
        """Refuse an audit that could not run on the evolved table, before the schema changes for good."""
        if audits := audit_list(options.get("audits", ())):
            engine = self.handle.engine
            stored = read_snapshot(engine, self.handle.load(), None)
            with translated():
                shape = stored.unionByName(engine.adopt(rows).limit(0), allowMissingColumns=True)
            prepare(Scope(engine, shape, self.handle.name), audits)

    def _write(self, write: Callable[[Stage], None], **options: Any) -> PublishResult:
        stage = Stage(self.handle, **options)
        try:
            with stage:
                write(stage)
        except PublishConflict as conflict:
            stage.discard()  # the caller still has all that it takes to write again
            raise PublishConflict(str(conflict).partition(" It is kept")[0]) from conflict.__cause__
        return stage.result
