"""Several tables that publish together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from typing_extensions import Unpack

from spark_ice.audits import Audit
from spark_ice.common.options import public
from spark_ice.common.results import Result
from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.interrupts import StillRunning
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.jvm.transactions import TransactionalCatalog
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import AuditFailed, PartialPublish, SparkIceError, UsageError
from spark_ice.names import TableName
from spark_ice.publish.branch import land
from spark_ice.wap.options import GroupOptions
from spark_ice.wap.result import PublishResult
from spark_ice.wap.stage import Stage


@dataclass(frozen=True)
class GroupResult(Result):
    """`found_published` lists the tables that an earlier, interrupted run had published while others were not."""

    published: bool
    atomic: bool
    found_published: tuple[str, ...]
    tables: tuple[PublishResult, ...]


@public
class StageGroup:
    """Get one from `Lake.wap`. `group[name]` is a table's stage."""

    def __init__(
        self, engine: Engine, tables: Mapping[str, Sequence[Audit]], token: str, **options: Unpack[GroupOptions]
    ) -> None:
        names = [engine.resolve(name) for name in tables]
        if not token or not names or len(set(names)) < len(names):
            raise UsageError("Publishing together needs one or more distinct tables, and a token to finish a rerun by.")
        if not options.get("publish", True):
            raise UsageError("Tables that publish together do so as their block ends, so publish=False can't be used.")
        self._engine, self._atomic = engine, False
        self._stages: dict[TableName, Stage] = {}
        try:
            for name, audits in zip(names, tables.values(), strict=True):
                self._stages[name] = Stage(TableHandle(engine, name), audits=audits, token=token, **options)
                self._stages[name].publisher.others = self._staged
        except BaseException:
            self._discard()
            raise
        self._found = tuple(str(name) for name, stage in self._stages.items() if stage.already_published)

    def __getitem__(self, table: str) -> Stage:
        if (name := self._engine.resolve(table)) not in self._stages:
            raise UsageError(f"{name} is not one of the tables that publish together.")
        return self._stages[name]

    @property
    def result(self) -> GroupResult:
        """What came of each stage."""
        results = tuple(stage.result for stage in self._stages.values())
        partial_run = self._found if len(self._found) < len(results) else ()
        return GroupResult(any(result.published for result in results), self._atomic, partial_run, results)

    def __enter__(self) -> StageGroup:
        for stage in self._stages.values():
            stage.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self._discard()
            return
        try:
            self._finish()
        except StillRunning:
            raise
        except (KeyboardInterrupt, SystemExit):
            with suppress(SparkIceError):
                self._discard()
            raise

    def _finish(self) -> None:
        for stage in self._stages.values():
            stage.seal()
        try:
            self._audit()
        except SparkIceError:
            self._discard(sparing="failed")
            raise
        catalogs = {name.catalog for name in self._stages}
        catalog = TransactionalCatalog.find(self._engine, catalogs.pop()) if len(catalogs) == 1 else None
        try:
            self._publish_in_turn() if catalog is None else retrying(partial(self._publish_at_once, catalog))
        except AuditFailed:  # a table moved, and failed its second audit
            self._discard(sparing="failed")
            raise

    def _audit(self) -> None:
        """Again for as long as rows go to a quarantine, since another table's rows may have referred to them."""
        while True:
            heads = [stage.publisher.record.head for stage in self._open()]
            for stage in self._open():
                stage.audit()
            if heads == [stage.publisher.record.head for stage in self._open()]:
                for stage in self._open():
                    stage.publisher.verdict_is_new = True
                return

    def _publish_in_turn(self) -> None:
        for stage in self._open():
            try:
                stage.publish()
            except SparkIceError as failure:
                done = [str(name) for name, other in self._stages.items() if other not in self._open()]
                if not done:
                    raise
                waiting = [other.result.table for other in self._open()]
                raise PartialPublish(
                    f"{', '.join(done)} published, but {', '.join(waiting)} did not. Run the job again with the same"
                    f" token to finish. {failure}",
                    published=done,
                    waiting=waiting,
                ) from failure

    def _publish_at_once(self, catalog: TransactionalCatalog) -> None:
        ready: list[tuple[Stage, LoadedTable, Edit]] = []
        for stage in self._open():
            loaded, edit = stage.publisher.get_ready()
            stage.close(edit) if isinstance(edit, PublishResult) else ready.append((stage, loaded, edit))
        if edits := [(loaded, edit) for _, loaded, edit in ready]:
            land(self._engine, edits, partial(catalog.commit, edits))
        for stage, loaded, edit in ready:
            stage.close(stage.publisher.finish(loaded, edit))
        self._atomic = not self._found

    def _open(self) -> list[Stage]:
        return [stage for stage in self._stages.values() if not stage.closed]

    def _staged(self) -> dict[TableName, DataFrame]:
        """So that a reference from one table of the group to another sees the staged rows."""
        staged = {}
        for name, stage in self._stages.items():
            if not stage.closed:
                loaded = self._engine.load(name)
                staged[name] = read_snapshot(self._engine, loaded, loaded.state.head(stage.branch))
        return staged

    def _discard(self, sparing: str | None = None) -> None:
        for stage in self._open():
            if stage.publisher.record.state != sparing:
                stage.discard()
