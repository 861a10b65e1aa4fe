"""Loads files into a table through write-audit-publish, each file once."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from spark_ice.common.results import Result
from spark_ice.errors import AuditFailed, DataError, PublishConflict, QueryError, TableExists, TableNotFound, UsageError
from spark_ice.loading.inputs import find_files
from spark_ice.loading.options import LoadOptions
from spark_ice.loading.prepare import Prepared, prepare
from spark_ice.loading.survey import Survey, survey
from spark_ice.names import display

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import DataType, StructType

TOKEN_SPAN = dt.timedelta(days=3650)
PathLike = str | os.PathLike[str]


class LoadTarget(Protocol):
    """What a load needs of `spark_ice.Table`."""

    @property
    def name(self) -> object: ...
    @property
    def spark(self) -> SparkSession: ...
    @property
    def schema(self) -> StructType: ...
    def exists(self) -> bool: ...
    def create(self, schema: StructType, *, partition_by: Sequence[str]) -> object: ...
    def drop(self, *, purge: bool) -> object: ...
    def refs(self) -> Sequence[object]: ...
    def evolve(self, *, add: Mapping[str, DataType]) -> object: ...
    def published(self, token: str) -> bool: ...
    def wap(
        self, *, audits: Sequence[Any], token: Sequence[str], on_failure: Literal["discard"], token_span: dt.timedelta
    ) -> Any: ...


@dataclass(frozen=True)
class LoadResult(Result):
    """`skipped` files were loaded before. `snapshot_id` is None if nothing was published.

    `added_columns` has the type of each column that the load made: all of them, if it made the table.
    """

    table: str
    loaded: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    rows: int = 0
    snapshot_id: int | None = None
    created: bool = False
    added_columns: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def load_files(
    table: LoadTarget,
    paths: PathLike | Iterable[PathLike],
    *,
    create: bool = False,
    partition_by: Sequence[str] = (),
    audits: Sequence[Any] = (),
    **options: Any,
) -> LoadResult:
    """Append the rows of files, folders and globs as one snapshot, or nothing if a value would change.

    A file whose content was loaded in the last ten years is skipped. `options` are those of `LoadOptions`.

        load_files(lake.table("shop.orders"), "exports/*.csv", create=True, null_markers=["NA"])
    """
    settings = LoadOptions.parse(**options)
    if not create and not table.exists():
        raise TableNotFound(f"The table {table.name} does not exist. Pass --create to make it from the files.")
    notes: list[str] = []
    found = find_files([paths] if isinstance(paths, str | os.PathLike) else paths, table.spark, notes)
    files = [survey(file, settings) for file in found]
    load = _Load(table, settings, [partition_by] if isinstance(partition_by, str) else list(partition_by), audits)
    fresh = _fresh(table, files)
    while fresh:
        read_notes: list[str] = []
        try:
            fresh = fresh if load.run(fresh, read_notes) else []
            notes += read_notes
            break
        except TableExists:
            # Another load made it first, so the files are checked again, against its schema.
            if not table.exists():
                raise
            fresh = _fresh(table, fresh)
        except PublishConflict:
            # Another load may have taken some of these files meanwhile. Each round has fewer, so this ends.
            if (left := _fresh(table, fresh)) == fresh:
                raise
            fresh = left
    loaded = [one.file.name for one in fresh]
    skipped = {one.file.name for one in files}.difference(loaded)
    return LoadResult(
        table=str(table.name),
        loaded=tuple(loaded),
        skipped=tuple(one.file.name for one in files if one.file.name in skipped),
        rows=load.rows,
        snapshot_id=load.snapshot_id,
        created=load.created,
        added_columns=load.added,
        notes=tuple(notes),
    )


def _fresh(table: LoadTarget, files: Sequence[Survey]) -> list[Survey]:
    distinct: dict[str, Survey] = {}
    for one in files:
        distinct.setdefault(one.token, one)
    exists = table.exists()
    return [one for token, one in distinct.items() if not (exists and table.published(token))]


class _Load:
    """One load's attempts, and what they did to the table."""

    def __init__(self, table: LoadTarget, options: LoadOptions, partition_by: list[str], audits: Sequence[Any]) -> None:
        self.table, self.options, self.partition_by, self.audits = table, options, partition_by, audits
        self.created, self.rows = False, 0
        self.added: dict[str, str] = {}
        self.snapshot_id: int | None = None

    def run(self, files: Sequence[Survey], notes: list[str]) -> bool:
        """False if another load published all of these files first."""
        schema = self.table.schema if self.table.exists() else None
        try:
            with prepare(self.table.spark, files, schema, self.options, notes) as prepared:
                if schema is None:
                    self._create(prepared)
                elif prepared.added:
                    self.table.evolve(add={display(*path): kind for path, kind in prepared.added.items()})
                self.added |= {display(*path): kind.simpleString() for path, kind in prepared.added.items()}
                return self._publish(files, prepared)
        except (DataError, AuditFailed, UsageError, QueryError) as error:
            # A ref would be another writer's rows, or its open stage.
            if self.created and not self.table.refs():
                self.table.drop(purge=True)
            if isinstance(error, DataError):
                raise type(error)(f"{error}\nNothing was loaded into {self.table.name}.") from error.__cause__
            raise

    def _create(self, prepared: Prepared) -> None:
        self.table.create(prepared.schema, partition_by=self.partition_by)
        self.created = True

    def _publish(self, files: Sequence[Survey], prepared: Prepared) -> bool:
        tokens = [one.token for one in files]
        with self.table.wap(audits=self.audits, token=tokens, on_failure="discard", token_span=TOKEN_SPAN) as stage:
            stage.append(prepared.frame)
            # The token and the checks are those of the content as it was first read.
            for one in files:
                one.file.require_unchanged()
        if not stage.already_published:
            self.rows, self.snapshot_id = prepared.rows, stage.result.snapshot_id
        return not stage.already_published
