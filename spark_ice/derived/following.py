"""One catch-up of a derived table: decide between nothing, the changes and a rebuild, then publish once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypedDict

from pyspark.sql import DataFrame

from spark_ice.audits import Audit
from spark_ice.changes import SMALL_TABLE_ROWS, ChangeSet
from spark_ice.common.durations import Age
from spark_ice.common.results import Result
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.consumers.pins import PIN_AGE, Pin, pin_age
from spark_ice.derived.pinning import former_identities
from spark_ice.derived.source import Source
from spark_ice.derived.target import (
    SourcePosition,
    TargetPosition,
    check_ownership,
    create_target,
    fingerprint,
    mirroring,
    sparing_columns,
)
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import require_droppable
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import CommitConflict, PublishConflict, QueryError
from spark_ice.iceberg.fields import Field, walk
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.operations import writes
from spark_ice.operations.reads import snapshot_at
from spark_ice.operations.writes import Destination
from spark_ice.publish import direct
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import SOURCE_POSITION
from spark_ice.wap import Position, write_once
from spark_ice.wap.record import Step

Mode = Literal["noop", "incremental", "full"]
_RUN_ATTEMPTS = 20
_RECOMPUTE_BEYOND = 1.2


@dataclass(frozen=True)
class SyncResult(Result):
    """`files_read` counts the source's changed data files; `recomputed_groups` a summary's groups that were reread."""

    source: str
    target: str
    mode: Mode
    reason: str
    source_snapshot_id: int | None
    snapshot_id: int | None
    pinned: bool
    files_read: int | None = None
    recomputed_groups: int = 0
    schema_changes: tuple[str, ...] = ()


class Derivation(Protocol):
    """What the target holds, for one version of the source's schema. `meaning` has all that decides its values."""

    meaning: Mapping[str, Any]
    properties: Mapping[str, str]

    @property
    def fields(self) -> Sequence[Field]: ...

    def compute(self, snapshot: int | None) -> DataFrame: ...

    def check(self, snapshot: int | None) -> None: ...

    def cost(self, files: FileDiff) -> int:
        """What applying these changes takes, as the number of rows that a rebuild would handle in that time."""

    def apply(self, to: Destination, changes: ChangeSet) -> int: ...

    def rewritten(self, target: LoadedTable, changes: ChangeSet) -> DataFrame | None:
        """All of the target's rows with the changes applied, if writing those is quicker than `apply`."""


class FollowOptions(TypedDict, total=False):
    """The options of `Table.replicate_to` and `Table.summarize_to`."""

    pin: bool
    pin_for: Age
    overwrite: bool
    full: bool
    ref: str
    audits: Audit | Sequence[Audit]
    partition_by: str | Sequence[str]
    sort_by: str | Sequence[str]
    properties: Mapping[str, str]
    bindings: Mapping[str, int] | None
    consumer_kind: str | None


@dataclass(frozen=True)
class FollowSettings:
    """See `Table.replicate_to`. `bindings` ties the definition's column names to field ids for good."""

    pin: bool = True
    pin_for: Age = PIN_AGE
    overwrite: bool = False
    full: bool = False
    ref: str = MAIN
    audits: Audit | Sequence[Audit] = ()
    partition_by: str | Sequence[str] = ()
    sort_by: str | Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    bindings: Mapping[str, int] | None = None
    consumer_kind: str | None = None


def follow(
    source: TableHandle, target: TableHandle, define: Callable[[Source], Derivation], options: FollowSettings
) -> SyncResult:
    """Where another copy, or maintenance, moves the target meanwhile, it starts again from where that is then."""
    return retrying(lambda: _CatchUp(source, target, define, options).run(), limit=_RUN_ATTEMPTS, when=any_conflict)


def bind(source: TableHandle, standing: TargetPosition, bindings: Mapping[str, int] | None) -> Source:
    loaded, progress = source.load(), standing.progress
    former = progress.columns if progress and progress.source == loaded.state.uuid else {}
    return Source(source.engine, loaded, former if bindings is None else bindings, bound=bindings is not None)


class _CatchUp:
    def __init__(
        self, source: TableHandle, target: TableHandle, define: Callable[[Source], Derivation], options: FollowSettings
    ) -> None:
        # The target is read first, so the source is never older than the position that another copy published.
        self.found = target.find()
        self.standing = TargetPosition.of(self.found)
        self.source = bind(source, self.standing, options.bindings)
        check_ownership(self.source.table, self.found, options.overwrite)
        self.target, self.options, self.derivation = target, options, define(self.source)
        self.head = snapshot_at(self.source.table, options.ref)
        kind = options.consumer_kind or self.derivation.meaning["kind"]
        self.named_pin = Pin(source, str(target.name), kind, pin_age(options.pin_for, options.pin), options.ref)

    def run(self) -> SyncResult:
        state, progress, derivation = self.source.table.state, self.standing.progress, self.derivation
        if self.standing.lost:
            derivation.check(self.head)
        target = self.found or self._create()
        former = former_identities(self.source.engine, state, target)
        pin = replace(self.named_pin, target=target.state.uuid, former=former)
        edit, ids, changed = self._mirroring(target.state)
        require_droppable(target, {column["id"] for _, column in walk(target.state.fields)} - set(ids.values()))
        why = self.standing.obstacle(state, derivation.meaning, ids, derivation.fields)
        why = why or ("a rebuild was asked for" if self.options.full else None)
        if not why and progress and progress.snapshot == self.head and not changed:
            pinned = pin.keep(state, self.head)
            return replace(self._result("noop", "nothing new", target.state.head()), pinned=pinned)
        if why and not self.standing.lost:
            derivation.check(self.head)
        first = sparing_columns(edit, target.state) if why else edit
        if first:
            target.commit(first)
            target = self._reloaded(target, first.schema)
        held = pin.hold(self.head)
        outcome = self._rebuild(target, why) if why else self._advance(target)
        if first != edit:
            self.target.edit(lambda now: self._mirroring(now)[0])
        pinned = held and pin.settle(self.head, pin.tags(state))
        return replace(outcome, pinned=pinned, schema_changes=tuple(changed))

    def _result(self, mode: Mode, reason: str, snapshot: int | None) -> SyncResult:
        return SyncResult(str(self.source.table.name), str(self.target.name), mode, reason, self.head, snapshot, False)

    def _mirroring(self, target: TableState) -> tuple[Edit, dict[int, int], list[str]]:
        return mirroring(target, self.source.table, self.derivation.meaning["kind"], self.derivation.fields)

    def _advance(self, target: LoadedTable) -> SyncResult:
        assert self.standing.progress is not None
        source, start = self.source.table, self.standing.progress.snapshot
        whole = source.state.snapshots[self.head].count("total-records") if self.head else 0
        with ChangeSet(self.source.engine, source, start, self.head) as changes:
            if whole >= SMALL_TABLE_ROWS and (cost := self.derivation.cost(changes.files)) > _RECOMPUTE_BEYOND * whole:
                why = f"a recompute is cheaper: the changed files hold {cost:,} rows, and the table {whole:,}"
            else:
                try:
                    snapshot, groups = self._apply(target, changes)
                except QueryError as failure:  # a row that is gone by now can still make an expression fail
                    why = f"the changes could not be applied: {str(failure)[:300]}"
                else:
                    files = len(changes.files.paths)
                    reason = f"{files} of the source's files changed" if files else "no row changed"
                    result = self._result("incremental", reason, snapshot)
                    return replace(result, files_read=files, recomputed_groups=groups)
        self.derivation.check(self.head)
        return self._rebuild(target, why)

    def _apply(self, target: LoadedTable, changes: ChangeSet) -> tuple[int | None, int]:
        """The target's new snapshot, and how many groups were recomputed."""
        if not changes.files:
            return self._publish(target, lambda _: None), 0
        if not self.options.audits and (rows := self.derivation.rewritten(target, changes)) is not None:
            return self._replace(target, rows), 0
        groups: list[int] = []
        return self._publish(target, lambda to: groups.append(self.derivation.apply(to, changes))), groups[-1]

    def _rebuild(self, target: LoadedTable, why: str) -> SyncResult:
        snapshot = self._publish(target, lambda to: writes.overwrite(to, self.derivation.compute(self.head), None))
        return self._result("full", why, snapshot)

    def _position(self, target: LoadedTable) -> Position:
        state, standing = self.source.table.state, self.standing
        ids = (state.schema["schema-id"], state.raw["last-column-id"], target.state.raw["last-column-id"])
        progress = SourcePosition(state.uuid, self.head, fingerprint(self.derivation.meaning), self.source.used, *ids)
        after = standing.receipt.snapshot_id if standing.receipt else None
        return Position(SOURCE_POSITION, progress.to_value(), after, force=standing.unprovable)

    def _replace(self, target: LoadedTable, rows: DataFrame) -> int | None:
        def positions(receipts: Receipts) -> dict[str, Any]:
            self._require_same(target, receipts.state)
            return {SOURCE_POSITION: self._position(target).value}

        written = Written(self.target.engine, target, rows, overwrite=True)
        snapshot = direct.publish(self.target, target, written, positions)
        return snapshot.id if snapshot else None

    def _publish(self, target: LoadedTable, write: Callable[[Destination], None]) -> int | None:
        def guarded(to: Destination) -> None:
            self._require_same(target, to.table.state)
            try:
                write(to)
            finally:
                self._require_same(target, self.target.load().state)

        step = Step(self.derivation.meaning["kind"], "anything")
        return write_once(
            self.target,
            lambda stage: stage.apply(step, guarded),
            position=self._position(target),
            audits=self.options.audits,
            on_failure="discard",
            on_conflict="fail",
        ).snapshot_id

    def _create(self) -> LoadedTable:
        options = self.options
        properties = {**self.derivation.properties, **options.properties}
        layout = {"partition_by": options.partition_by, "sort_by": options.sort_by, "properties": properties}
        create_target(self.target, self.derivation.compute(None), self.source.table.state, layout)
        created = self.target.load()
        check_ownership(self.source.table, created, options.overwrite)
        if created.state.head() is not None:
            raise CommitConflict(f"Another copy made {created.name} first.")
        return created

    def _reloaded(self, before: LoadedTable, schema: Mapping[str, Any] | None) -> LoadedTable:
        after = self.target.load()
        ids = [
            [field["id"] for field in fields]
            for fields in (after.state.fields, (schema or before.state.schema)["fields"])
        ]
        if after.state.head() != before.state.head() or ids[0] != ids[1]:
            raise CommitConflict(f"Another copy changed {after.name} first.")
        return after

    def _require_same(self, planned: LoadedTable, now: TableState) -> None:
        if (planned.state.head(), planned.state.schema) != (now.head(), now.schema):
            raise PublishConflict(
                f"{planned.name} changed while its next rows were being prepared.", table=planned.name
            )
