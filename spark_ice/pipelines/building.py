"""Brings the chosen models up to date, side by side, on one snapshot of each table."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from spark_ice.derived.catch_up import SyncResult, version_after
from spark_ice.derived.definition import Definition
from spark_ice.derived.version import Version, blame_expiry
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, SparkStopped, UsageError
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.monitoring.outcomes import TableRun, synced
from spark_ice.names import TableName
from spark_ice.pipelines.model import Function, Model
from spark_ice.pipelines.passing import Pass
from spark_ice.pipelines.project import Project
from spark_ice.pipelines.scheduling import Waiting
from spark_ice.views.run import Run, in_attempts
from spark_ice.views.unchanged import Refreshed
from spark_ice.wap.quarantine import create_side, like_quarantined


@dataclass(frozen=True)
class Order:
    """What to build. With `only_these`, other derived tables are read as they are. `lacking` is that of `Pass`."""

    chosen: Collection[TableName]
    lacking: Mapping[TableName, str]
    only_these: bool
    full: bool
    workers: int
    upkeep: Upkeep | None
    began: Callable[[str], None]
    ended: Callable[[TableRun], None]


def build(project: Project, order: Order) -> None:
    """Where another copy gets ahead, it starts again. The models that are done then have nothing new."""
    done: set[TableName] = set()
    in_attempts(lambda is_last: _Build(project, order, done, is_last=is_last).run())


class _SharedRun(Run):
    """For several threads. A chosen model is never refreshed from its stored definition, but waited for."""

    def __init__(self, engine: Engine, pending: Collection[TableName], *, as_they_are: bool, is_last: bool) -> None:
        super().__init__(engine, {}, is_last=is_last)
        self._pending, self._as_they_are, self._lock = set(pending), as_they_are, threading.RLock()
        self.identities: dict[str, TableName] = {}

    def version(self, name: TableName, *, asked: bool = False) -> Version:
        with self._lock:
            if name in self._pending:
                raise Waiting(name)
            return super().version(name, asked=asked)

    def unchanged(self, found: LoadedTable | None, wanted: Definition) -> Refreshed | None:
        with self._lock:
            return super().unchanged(found, wanted)

    def finish(self, name: TableName, version: Version) -> None:
        with self._lock:
            self._by_name[name] = self._versions[version.uuid] = version
            self._pending.remove(name)

    def _refreshed(self, found: LoadedTable, full: bool) -> Version:
        if model := self.identities.get(found.state.uuid):  # read in another case, or by another name for its catalog
            if model in self._pending:
                raise Waiting(model)
            raise UsageError(f"{found.name} is the model {model}. For a development run, spell it as its file does.")
        if self._as_they_are and Definition.in_force(found):
            self._left[found.state.uuid] = f"{found.name} is behind, and this run leaves it as it is."
            return Version.of(found, found.state.head())
        return super()._refreshed(found, full)


class _Build(Pass):
    def __init__(self, project: Project, order: Order, done: set[TableName], *, is_last: bool) -> None:
        super().__init__(project, order.chosen, order.lacking)
        self._order, self._done, barred = order, done, [*self._chosen, *self._filling, *order.lacking]
        self._engine = project.overlay.engine if project.is_development else project.engine
        self._run = _SharedRun(project.engine, barred, as_they_are=order.only_these, is_last=is_last)
        self._found: dict[TableName, LoadedTable | SparkIceError | None] = {}
        self._opening, self._functions = threading.Lock(), project.analyst.functions
        project.overlay.reset(barred)
        self._functions.release()

    def run(self) -> None:
        for name in self._chosen:  # before any source, so that none is older than what another copy has published
            try:
                self._found[name] = found = self._project.find(name)
                if original := self._project.engine.find(name) if self._project.is_development else found:
                    self._run.identities[original.state.uuid] = name
            except SparkStopped:
                raise
            except SparkIceError as failure:
                self._found[name] = failure
        self._go(self._order.workers)
        for other in (one for one in self._run.results.values() if one.mode in ("incremental", "full")):
            self._order.ended(TableRun(other.target, other.mode, f"{other.reason}; it is no model, but one reads it"))

    def _work(self, model: Model) -> TableRun:
        if isinstance(found := self._found[model.name], SparkIceError):
            raise found
        table = TableHandle(self._project.engine, self._project.target(model.name))
        with self._run.racing():
            (result, made_from), inputs = self._refresh(model, found)
        version = self._tidied(model, table, version_after(table, found, result), result)
        self._finish(model.name, replace(version, made_from=made_from))
        self._done.add(model.name)
        return synced(result, version.table.state, found.state.head() if found else None, inputs)

    def _open(self, side: TableName) -> None:
        """It is made here if no row was dropped yet."""
        project, maker = self._project, self._filling[side][-1]
        with self._opening:
            if side in project.overlay.barred:
                table = TableHandle(project.engine, project.quarantine(maker, written=True) or side)
                made = self._run.version(maker).table
                like = like_quarantined(project.engine, read_snapshot(project.engine, made, None))
                create_side(table, like, made.state.format_version)
                self._finish(side, Version(found := table.load(), found.state.head()))

    def _finish(self, name: TableName, version: Version) -> None:
        self._run.finish(name, version)
        self._functions.hold(name, version.table)
        self._project.overlay.show(name, version.table if self._project.is_development else None)

    def _called(self, model: Model, function: Function) -> DataFrame:
        """A function may look at rows. So it is called again until all that it read was at the run's versions."""
        while True:
            called = self._functions.call(function)
            for name in called.unheld:
                self._functions.hold(name, self._run.version(name).table)
            if not called.unheld:
                self._run.require_agreement(model.name, called.read)
                if isinstance(called.outcome, Exception):
                    blame_expiry(self._engine, map(self._run.version, called.read), called.outcome)
                return called.rows()

    def _refresh(self, model: Model, found: LoadedTable | None) -> tuple[Refreshed, tuple[str, ...]]:
        analyst, full = self._project.analyst, self._order.full and model.name not in self._done
        query = model.query if isinstance(model.query, str) else self._called(model, model.query)
        call = self._project.call(model, query, self._engine, full=full)
        if known := call.unchanged(self._run, found):
            return known, ()
        analyst.check_options(model, analyst.rows(model) if isinstance(query, str) else query)
        view = call.view(self._run, found)
        self._order.began(str(view.target.name))
        return view.refresh(), tuple(str(one.table.name) for one in view.design.sources.values())

    def _tidied(self, model: Model, table: TableHandle, version: Version, result: SyncResult) -> Version:
        """Upkeep comes before the readers. They would else have its compaction left to follow in the next run."""
        if result.mode == "noop" or self._order.upkeep is None:
            return version
        try_upkeep(table, self._order.upkeep, version.table.state)
        if (side := self._project.quarantine(model.name, written=True)) and table.engine.find(side):
            try_upkeep(TableHandle(table.engine, side), self._order.upkeep)
        now = table.load()
        since = now.state.between(version.head, now.state.head())
        is_same = since is not None and all(commit.operation == "replace" for commit in since)
        return Version(now, now.state.head()) if is_same and now.state.schema == version.table.state.schema else version

    def _ended(self, name: TableName, run: TableRun) -> None:
        self._order.ended(run)
