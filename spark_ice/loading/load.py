"""Loads files into a table through write-audit-publish, each file once."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pyspark.sql.types import StructType
from typing_extensions import Unpack

from spark_ice.audits import Audit
from spark_ice.common.options import public
from spark_ice.common.results import Result
from spark_ice.common.retry import retrying
from spark_ice.decoding.files.inputs import find_files
from spark_ice.decoding.files.reader import group_name
from spark_ice.decoding.files.scan import FileScan, scan_file
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import evolve
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.errors import (
    AuditFailed,
    DataError,
    PublishConflict,
    QueryError,
    SparkIceError,
    TableExists,
    TableNotFound,
    UsageError,
)
from spark_ice.loading.options import LoadKeywords, LoadOptions
from spark_ice.loading.prepare import Prepared, prepare, refuse_damage
from spark_ice.names import display
from spark_ice.operations import definition, evolution
from spark_ice.publish.receipts import Receipts
from spark_ice.wap import Stage, write_once

TOKEN_SPAN = dt.timedelta(days=3650)
PathLike = str | os.PathLike[str]


class LoadTarget(Protocol):
    """A `spark_ice.Table`."""

    @property
    def handle(self) -> TableHandle:
        """The table's name and session."""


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


@public
def load_files(
    table: LoadTarget,
    paths: PathLike | Iterable[PathLike],
    *,
    create: bool = False,
    partition_by: str | Sequence[str] = (),
    audits: Sequence[Audit] = (),
    token: str | None = None,
    **options: Unpack[LoadKeywords],
) -> LoadResult:
    """Append the rows of files, folders and globs as one snapshot, or nothing if a value would change.

    `create` and `extra_columns="add"` make the table and add its columns in a commit before that one.
    A file whose content was loaded in the last ten years is skipped. With a `token`, `undo` finds the load by it, and
    a later load with the same token may bring no new file. `options` are those of `LoadOptions`.

        load_files(lake.table("shop.orders"), "exports/*.csv", create=True, null_markers=["NA"])
    """
    settings, handle = LoadOptions.parse(**options), getattr(table, "handle", None)
    if not isinstance(handle, TableHandle):
        raise UsageError(f"load_files takes a table, as in load_files(lake.table('shop.orders'), ...), not {table!r}.")
    named = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise UsageError(f"load_files takes a path or a list of paths, not {paths!r}.")
    if not create and handle.find() is None:
        message = f"The table {handle.name} does not exist. Pass --create to make it from the files."
        raise TableNotFound(message, table=handle.name)
    notes: list[str] = []
    files = [scan_file(file, settings) for file in find_files(named, handle.engine.spark, notes)]
    load = _Load(TableHandle(handle.engine.plain(), handle.name), files, settings, partition_by, audits, token)
    # Every attempt but one leaves fewer files, so this limit is never what ends them.
    notes += retrying(load.attempt, limit=len(files) + 2, when=load.was_overtaken)
    loaded = [one.file.name for one in load.files]
    skipped = {one.file.name for one in files}.difference(loaded)
    return LoadResult(
        table=str(handle.name),
        loaded=tuple(loaded),
        skipped=tuple(one.file.name for one in files if one.file.name in skipped),
        rows=load.rows,
        snapshot_id=load.snapshot_id,
        created=load.created,
        added_columns=load.added,
        notes=tuple(notes),
    )


def foresee(table: TableHandle, paths: Sequence[str], options: LoadOptions) -> tuple[int, StructType | None]:
    """How many files a load would take, and the table's columns afterwards if it may change them. It only reads."""
    spark, found = table.engine.plain().spark, table.find()
    files = _Load(table, [scan_file(file, options) for file in find_files(paths, spark, [])], options).fresh()
    if not files or (found and options.extra_columns != "add"):
        return len(files), None
    with prepare(spark, files, spark_schema(found) if found else None, options, []) as prepared:
        return len(files), prepared.schema


@dataclass
class _Load:
    """One load's attempts, and what they did to the table. `files` shrinks to those that this load publishes."""

    table: TableHandle
    files: list[FileScan]
    options: LoadOptions
    partition_by: str | Sequence[str] = ()
    audits: Sequence[Audit] = ()
    token: str | None = None
    created: bool = False
    rows: int = 0
    added: dict[str, str] = field(default_factory=dict)
    snapshot_id: int | None = None

    def attempt(self) -> list[str]:
        """Returns the notes on the files."""
        self.files = self.fresh()
        if self.files and self._token_is_used():
            raise UsageError(
                f"The token {self.token!r} was used by an earlier load, and {group_name(self.files)} is new since."
                " Nothing was loaded. Undo that load, or give this one another token.",
                table=self.table.name,
            )
        if not self.files:
            return []
        table, engine, found, notes = self.table, self.table.engine, self.table.find(), list[str]()
        try:
            with prepare(
                engine.spark, self.files, spark_schema(found) if found else None, self.options, notes
            ) as prepared:
                added = {display(*path): kind for path, kind in prepared.added.items()}
                if found is None:
                    self.created = definition.create(table, prepared.schema, partition_by=self.partition_by)
                elif added:
                    found = table.load()
                    evolve(engine, found, evolution.requested(engine, found.state.columns, add=added))
                self.added |= {name: kind.simpleString() for name, kind in added.items()}
                self._publish(prepared)
        except (DataError, AuditFailed, UsageError, QueryError) as error:
            # A ref would be another writer's rows, or its open stage.
            if self.created and not table.load().state.refs:
                definition.drop(table, purge=True, if_exists=False)
            if isinstance(error, AuditFailed):
                error.path = group_name(self.files)
            if isinstance(error, DataError):
                error.args, error.table = (f"{error}\nNothing was loaded into {table.name}.",), str(table.name)
            raise
        return notes

    def was_overtaken(self, failure: SparkIceError) -> bool:
        """Another load made the table first, so that its schema counts, or took some of the files."""
        if isinstance(failure, TableExists):
            return self.table.find() is not None
        return isinstance(failure, PublishConflict) and (self.fresh() != self.files or self._token_is_used())

    def _token_is_used(self) -> bool:
        found = self.table.find() if self.token else None
        return bool(found and self.token and Receipts(found).token(self.token))

    def fresh(self) -> list[FileScan]:
        distinct: dict[str, FileScan] = {}
        for one in self.files:
            distinct.setdefault(one.token, one)
        used = Receipts(found).tokens(distinct) if (found := self.table.find()) else {}
        return [one for token, one in distinct.items() if token not in used]

    def _publish(self, prepared: Prepared) -> None:
        def write(stage: Stage) -> None:
            try:
                stage.append(prepared.frame)
            except QueryError as error:  # values that need no check are first read here
                refuse_damage(group_name(self.files), error)
                message = f"Spark failed to read {group_name(self.files)} or to write the rows, so nothing was loaded."
                raise QueryError(f"{message} {error}", table=self.table.name) from error
            # The token and the checks are those of the content as it was first read.
            for one in self.files:
                one.file.require_unchanged()

        tokens = [*filter(None, [self.token]), *(one.token for one in self.files)]
        result = write_once(
            self.table, write, audits=self.audits, token=tokens, on_failure="discard", token_span=TOKEN_SPAN
        )
        if result.already_published:
            self.files = []
        else:
            self.rows, self.snapshot_id = prepared.rows, result.snapshot_id
