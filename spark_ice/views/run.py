"""Refreshes derived tables upstream first, with one snapshot of each table for the whole run."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from spark_ice.common.results import Result
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.consumers.pins import Expired
from spark_ice.derived.catch_up import FollowSettings, SyncResult, version_after
from spark_ice.derived.definition import Definition, absolute
from spark_ice.derived.following import RUN_ATTEMPTS, Call, follow_once
from spark_ice.derived.replica import Replica
from spark_ice.derived.summary import Summary
from spark_ice.derived.target import DerivedRecord
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst.query import Query
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, QueryError, SparkIceError, SparkStopped, UsageError
from spark_ice.iceberg.state import MAIN
from spark_ice.names import TableName, by_name
from spark_ice.operations.reads import snapshot_at
from spark_ice.records import keys
from spark_ice.views.choosing import Request
from spark_ice.views.design import Design
from spark_ice.views.unchanged import Refreshed, as_analyzed, nothing_new
from spark_ice.views.view import View

log = logging.getLogger(__name__)
_ANALYSES = 3


class Cycle(UsageError):
    """Tables are derived from each other."""


@dataclass(frozen=True)
class RefreshRun(Result):
    """One result for each table, upstream first. `run["gold.sales"]` finds one by its name."""

    ok: bool
    tables: tuple[SyncResult, ...]

    def __getitem__(self, name: str) -> SyncResult:
        return by_name({one.target: one for one in self.tables}, name)


class Run:
    """One attempt. `results` outlasts it, since a later attempt finds nothing new in what this one has refreshed.

    The tables in `rebuilt` are built anew. With `dry`, nothing is refreshed, and each table is taken as it is.
    `is_last` says that no attempt follows.
    """

    def __init__(
        self,
        engine: Engine,
        results: dict[TableName, SyncResult],
        *,
        rebuilt: Sequence[TableName] = (),
        dry: bool = False,
        is_last: bool = False,
    ) -> None:
        self._engine, self.results, self._rebuilt, self._dry = engine, results, rebuilt, dry
        self._is_last = is_last
        self._versions: dict[str, Version] = {}
        self._by_name: dict[TableName, Version] = {}
        self._failures: dict[TableName, SparkIceError] = {}
        self._left: dict[str, str] = {}
        self._path: list[TableName] = []

    def version(self, name: TableName, *, asked: bool = False) -> Version:
        """The table as this run reads it. If it is derived, it is refreshed first. `asked`: it must be refreshable."""
        if name in self._failures:
            raise self._failures[name]
        if name not in self._by_name:
            with self.visiting(name), self.racing():
                found = self._engine.load(name)
                if (uuid := found.state.uuid) not in self._versions:
                    self._versions[uuid] = self._refreshed(found, name in self._rebuilt)
                self._by_name[name] = self._versions[uuid]
        if asked and (why := self._left.get(self._by_name[name].uuid)):
            self.note(name, SyncResult("", str(name), "failed", why, None, None, False))
        return self._by_name[name]

    @contextmanager
    def visiting(self, name: TableName) -> Iterator[None]:
        if name in self._path:
            chain = " reads ".join(map(str, [*self._path[self._path.index(name) :], name]))
            raise Cycle(f"A table can't be derived from itself, but {chain}.")
        self._path.append(name)
        try:
            yield
        except SparkIceError as failure:
            if not isinstance(failure, CommitConflict | Cycle | SparkStopped):
                cause = next((other for other, known in self._failures.items() if known is failure), None)
                why = str(failure) if cause is None else f"{cause} failed"
                self.note(name, SyncResult("", str(name), "skipped" if cause else "failed", why, None, None, False))
                self._failures[name] = failure
            raise
        finally:
            self._path.pop()

    @contextmanager
    def racing(self) -> Iterator[None]:
        """A table that loses to its source's expiry in every attempt fails at last, and so stops no other."""
        try:
            yield
        except Expired as lost:
            if self._is_last:
                raise QueryError(str(lost), table=lost.table) from lost
            raise

    def note(self, name: TableName, result: SyncResult) -> None:
        if result.mode != "noop" or name not in self.results:
            self.results[name] = result

    def view(
        self, target: TableHandle, found: LoadedTable | None, request: Request, rows: Callable[[], DataFrame]
    ) -> View:
        """A view that is ready to refresh, with all upstream of it refreshed. `rows` analyzes its query."""
        for _ in range(_ANALYSES):  # the catalog's cache may be behind, and a refresh may change a source's columns
            query = Query(target.engine, rows())
            sources = {version.uuid: version for version in self._all(list(query.sources.values()))}
            if (misfit := query.misfit({uuid: source.table for uuid, source in sources.items()})) is None:
                design = Design(query, sources, request.definition, request.audits)
                return View(target, found, request, design, self._upstream(target.name, found, sources))
        raise UsageError(
            f"The query was analyzed on other columns of {misfit} than it has now, or on another table of that name."
            " Nothing was changed. If it is a DataFrame, make it again."
        )

    def require_agreement(self, name: TableName, read: Sequence[TableName]) -> None:
        """For tables that go into `name` by another way than its query."""
        self._upstream(name, None, {version.uuid: version for version in self._all(read)})

    def unchanged(self, found: LoadedTable | None, wanted: Definition) -> Refreshed | None:
        """A view's outcome, if it is plain without analyzing its query that it has nothing to do."""
        if found is None or (stored := as_analyzed(found, wanted)) is None:
            return None
        if len(sources := self._known_sources(found, stored)) < len(stored.sources):
            return None
        return nothing_new(found, stored, sources)

    def stored_view(
        self, found: LoadedTable, stored: Definition, *, full: bool = False, with_states: bool = False
    ) -> View:
        engine = stored.engine(self._engine, found.name)
        self._known_sources(found, stored)
        request = Request(stored, stored.checks, full=full, with_states=with_states)
        return self.view(TableHandle(engine, found.name), found, request, lambda: engine.stored_sql(stored.query))

    def _known_sources(self, found: LoadedTable, stored: Definition) -> list[Version]:
        """Those that its query read last time, as far as they are still there."""
        names = (name for name in (absolute(name, found.name) for name in stored.sources) if name not in self._path)
        return self._all([name for name in names if name in self._by_name or self._engine.find(name)])

    def _all(self, names: Sequence[TableName]) -> list[Version]:
        return [self.version(name) for name in names]

    def _refreshed(self, found: LoadedTable, full: bool) -> Version:
        stored = Definition.in_force(found)
        if keys.DERIVED in found.state.properties and (why := self._obstacle(found, stored)):
            self._left[found.state.uuid] = why
            if stored:
                log.warning("%s is read as it is. %s", found.name, why)
        if stored is None or found.state.uuid in self._left or self._dry:
            return Version.of(found, found.state.head())
        if stored.kind != "view":
            result, made_from = self._follow(found, stored, full)
        else:
            known = None if full else self.unchanged(found, stored)
            result, made_from = known or self.stored_view(found, stored, full=full).refresh()
        self.note(found.name, result)
        return replace(version_after(TableHandle(self._engine, found.name), found, result), made_from=made_from)

    def _obstacle(self, found: LoadedTable, stored: Definition | None) -> str | None:
        """Why it can't be refreshed. A copy may be all that is left of its source, so it follows no other."""
        if stored is None or stored.unstored:
            return not_refreshable(found.name, stored)
        if stored.kind == "view":
            return None
        source = self._engine.find(name := absolute(stored.sources[0], found.name))
        if source is None or source.state.uuid != DerivedRecord.of(found.state).source_uuid:
            return f"The table that {found.name} follows is no longer {name}. Make its own call to follow another."
        return None

    def _follow(self, found: LoadedTable, stored: Definition, full: bool) -> Refreshed:
        source = self.version(absolute(stored.sources[0], found.name))
        if stored.ref != MAIN:
            source = Version(source.table, snapshot_at(source.table, stored.ref))
        options = FollowSettings(
            **stored.pinning, ref=stored.ref, audits=stored.checks, on_failure=stored.on_failure, full=full
        )
        call = (
            Call("replica", Replica, stored.arguments)
            if stored.kind == "replica"
            else Call("summary", Summary, stored.arguments)
        )
        target = TableHandle(stored.engine(self._engine, found.name), found.name)
        return follow_once(source, target, found, call, options), source.lineage if stored.ref == MAIN else {}

    def _upstream(
        self, name: TableName, found: LoadedTable | None, sources: Mapping[str, Version]
    ) -> dict[str, int | None]:
        """Refuses sources that hold different versions of one table, as one that can't be refreshed may."""
        upstream: dict[str, int | None] = {}
        for source in sources.values():
            if found and found.state.uuid in source.lineage and source.uuid in self._left:
                raise Cycle(
                    f"A table can't be derived from itself, but {name} reads {source.table.name}, which reads it."
                )
            for uuid, snapshot in source.lineage.items():
                if upstream.setdefault(uuid, snapshot) != snapshot and not self._dry:
                    raise UsageError(self._mixed(name, uuid))
        return upstream

    def _mixed(self, name: TableName, uuid: str) -> str:
        shared = self._versions[uuid].table.name if uuid in self._versions else "a table"
        advice = " ".join(why for left, why in self._left.copy().items() if uuid in self._versions[left].made_from)
        return f"{name} would mix two versions of {shared}, so it was not refreshed. {advice}"


def in_attempts(attempt: Callable[[bool], None]) -> None:
    """Starts again after each lost race. `attempt` is told whether it is the last, for its `Run`."""
    numbers = itertools.count(1)
    retrying(lambda: attempt(next(numbers) == RUN_ATTEMPTS), limit=RUN_ATTEMPTS, when=any_conflict)


def not_refreshable(name: TableName, stored: Definition | None) -> str:
    if stored is None:
        return (
            f"{name} stores no definition, so it can't be refreshed from the catalog. If it is a replica or a summary,"
            " make its own call once more."
        )
    return f"{name} can't be refreshed from the catalog, since {stored.unstored}. Make the call that defines it."
