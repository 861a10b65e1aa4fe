"""One catch-up of a derived table: decide between nothing, the changes and a rebuild, then publish once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from pyspark.sql import DataFrame

from spark_ice.audits import Audit
from spark_ice.changes import SMALL_TABLE_ROWS, ChangeSet
from spark_ice.common.durations import Age
from spark_ice.common.results import Result
from spark_ice.consumers.pins import PIN_AGE, Pin, pin_age
from spark_ice.derived.holding import Holds
from spark_ice.derived.pinning import former_identities
from spark_ice.derived.target import (
    Reached,
    SourcePosition,
    TargetPosition,
    check_ownership,
    create_target,
    fingerprint,
    mirroring,
    sparing_columns,
)
from spark_ice.derived.version import Version, unexpired
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import require_droppable
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import AuditFailed, CommitConflict, PublishConflict, QueryError, UsageError
from spark_ice.iceberg.fields import Field, walk
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.operations import writes
from spark_ice.operations.writes import Destination
from spark_ice.publish import direct
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import SOURCE_POSITION
from spark_ice.wap import Position, Quarantine, Stage, write_once
from spark_ice.wap.options import OnFailure, failure_policy, quarantine_of
from spark_ice.wap.record import REBUILD, Step, records
from spark_ice.wap.workspace import Workspace

Mode = Literal["noop", "incremental", "full", "failed", "skipped"]
_RECOMPUTE_BEYOND = 1.2


@dataclass(frozen=True)
class SyncResult(Result):
    """`files_read` counts the sources' changed data files; `recomputed_groups` the groups that were reread.

    With several sources, `source` lists them and `source_snapshot_id` is None. Only `Lake.refresh` gives the modes
    `failed` and `skipped`.
    """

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
    """What the target holds, for one version of its sources' schemas. `meaning` has all that decides its values.

    Snapshots and changes come in the order of the sources.
    """

    meaning: Mapping[str, Any]
    properties: Mapping[str, str]

    @property
    def fields(self) -> Sequence[Field]: ...

    def compute(self, snapshots: Sequence[int | None]) -> DataFrame: ...

    def check(self, snapshots: Sequence[int | None]) -> None: ...

    def cost(self, files: FileDiff) -> int:
        """What applying these changes takes, as the number of rows that a rebuild would handle in that time."""

    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        """False if it is known that these changes, which have files, change none of its rows."""

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int: ...

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        """All of the target's rows with the changes applied, if writing those is quicker than `apply`."""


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
    on_failure: OnFailure = "discard"

    def __post_init__(self) -> None:
        failure_policy(self.on_failure)

    @property
    def quarantine(self) -> Quarantine | None:
        return quarantine_of(self.on_failure)

    @property
    def layout(self) -> dict[str, Any]:
        return {"partition_by": self.partition_by, "sort_by": self.sort_by, "properties": self.properties}


@dataclass
class CatchUp:
    """`found` is the target as it was before its sources were loaded. Raises CommitConflict if either has moved on.

    `columns` and `upstream` are for its position.
    """

    target: TableHandle
    found: LoadedTable | None
    sources: Sequence[Version]
    derivation: Derivation
    options: FollowSettings
    columns: Mapping[str, int] = field(default_factory=dict)
    upstream: Mapping[str, int | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.standing, self.heads = TargetPosition.of(self.found), [source.head for source in self.sources]
        self.kind: str = self.derivation.meaning["kind"]
        self._followed = self.sources[0].table if self.kind in ("replica", "summary") else None
        self._age = pin_age(self.options.pin_for, self.options.pin)

    def run(self, rebuild: str | None = None) -> SyncResult:
        """`rebuild` is a reason not to build on the stored rows."""
        self.require_not_ahead()
        with unexpired(self.target.engine, self.sources):
            return self._run(self.found or self._checked_and_created(), rebuild)

    def _checked_and_created(self) -> LoadedTable:
        """Keys that repeat leave no replica behind. It has no UUID yet, so its name holds the pin for the check."""
        if self.kind == "replica":
            (source,), name = self.sources, str(self.target.name)
            pin = Pin(TableHandle(self.target.engine, source.table.name), name, self.kind, self._age)
            pin.hold(source.head)
            try:
                self.derivation.check(self.heads)
            finally:
                pin.let_go(source.table.state, source.head)
        return self.create()

    def _run(self, target: LoadedTable, rebuild: str | None) -> SyncResult:
        edit, ids, changed = self._mirroring(target.state)
        require_droppable(target, {column["id"] for _, column in walk(target.state.fields)} - set(ids.values()))
        why = self.obstacle(ids) or ("a rebuild was asked for" if self.options.full else rebuild)
        pins = self.pins(target)
        kept = {} if why else {one.source: one.snapshot for one in self._reached}
        moved = [(pin, source) for pin, source in pins if kept.get(source.uuid, "") != source.head]
        pinned = [pin.keep(source.table.state, source.head) for pin, source in pins if (pin, source) not in moved]
        if not (why or moved or changed):
            return replace(self._result("noop", "nothing new", target.state.head()), pinned=all(pinned))
        first = sparing_columns(edit, target.state) if why else edit
        holds = Holds(moved)
        with holds.letting_go_if_refused(keeps_stage=self.options.on_failure == "keep"):
            if why and self.found:
                self.derivation.check(self.heads)
            if first:
                target.commit(first)
                target = self._reloaded(target, first.schema)
            outcome = self._rebuild(target, why) if why else self._advance(target)
        if first != edit:
            self.target.edit(lambda now: self._mirroring(now)[0])
        return replace(outcome, pinned=holds.settle() and all(pinned), schema_changes=tuple(changed))

    def obstacle(self, ids: Mapping[int, int] | None = None) -> str | None:
        if self.found is None:
            return self.standing.lost
        states, ids = [source.table.state for source in self.sources], ids or self._mirroring(self.found.state)[1]
        return self.standing.obstacle(states, self.derivation.meaning, ids, self.derivation.fields, self.heads)

    def pins(self, target: LoadedTable) -> list[tuple[Pin, Version]]:
        engine, name, kind = self.target.engine, str(self.target.name), self.options.consumer_kind or self.kind

        def pin(table: LoadedTable) -> Pin:
            handle, former = TableHandle(engine, table.name), former_identities(engine, table.state, target)
            return Pin(handle, name, kind, self._age, self.options.ref, target.state.uuid, former)

        return [(pin(source.table), source) for source in self.sources]

    def require_not_ahead(self) -> None:
        """Another copy may have read a later version of a source, and its work is not to be taken back."""
        reached = {one.source: one.snapshot for one in self._reached}
        for source in self.sources:
            if (snapshot := reached.get(source.uuid)) and not _descends(source.table.state, source.head, snapshot):
                now = self.target.engine.load(source.table.name).state
                if _descends(now, now.head(self.options.ref), snapshot):
                    raise CommitConflict(f"Another copy has brought {self.target.name} further.")

    def create(self) -> LoadedTable:
        layout, empty = self.options.layout, self.derivation.compute([None] * len(self.sources))
        options = {
            **layout,
            "properties": {**self.derivation.properties, **layout["properties"]},
            "if_not_exists": True,
        }
        create_target(self.target, empty, [source.table.state for source in self.sources], options)
        created = self.target.load()
        check_ownership(self._followed, created, self.options.overwrite)
        if created.state.head() is not None:
            raise CommitConflict(f"Another copy made {created.name} first.")
        return created

    def publish_directly(self, target: LoadedTable, rows: DataFrame | None) -> int | None:
        """The position, with all of the target's rows; with None, those that it has."""

        def positions(receipts: Receipts) -> dict[str, Any]:
            self._require_same(target, receipts.state)
            return {SOURCE_POSITION: self._position(target).value}

        written = None if rows is None else Written(self.target.engine, target, rows, overwrite=True)
        snapshot = direct.publish(self.target, target, written, positions)
        return snapshot.id if snapshot else None

    @property
    def _reached(self) -> list[Reached]:
        return self.standing.progress.reached if self.standing.progress else []

    def _result(self, mode: Mode, reason: str, snapshot: int | None) -> SyncResult:
        names = ", ".join(str(source.table.name) for source in self.sources)
        head = self.heads[0] if len(self.heads) == 1 else None
        return SyncResult(names, str(self.target.name), mode, reason, head, snapshot, False)

    def _mirroring(self, target: TableState) -> tuple[Edit, dict[int, int], list[str]]:
        return mirroring(target, self._followed, self.kind, self.derivation.fields)

    def _advance(self, target: LoadedTable) -> SyncResult:
        whole = sum(source.rows for source in self.sources)
        with ExitStack() as cleanup:
            changes = [
                cleanup.enter_context(source.since(self.target.engine, start.snapshot))
                for source, start in zip(self.sources, self._reached, strict=True)
            ]
            files = sum((one.files for one in changes), FileDiff())
            if whole >= SMALL_TABLE_ROWS and (cost := self.derivation.cost(files)) > _RECOMPUTE_BEYOND * whole:
                why = f"a recompute is cheaper: the changed files hold {cost:,} rows, and the table {whole:,}"
            else:
                try:
                    snapshot, groups = self._apply(target, changes)
                except QueryError as failure:  # a row that is gone by now can still make an expression fail
                    why = f"the changes could not be applied: {str(failure)[:300]}"
                else:
                    count = len(files.paths)
                    reason = f"{count} of the source's files changed" if count else "no row changed"
                    result = self._result("incremental", reason, snapshot)
                    return replace(result, files_read=count, recomputed_groups=groups)
        self.derivation.check(self.heads)
        return self._rebuild(target, why)

    def _apply(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> tuple[int | None, int]:
        """The target's new snapshot, and how many groups were recomputed."""
        if not (any(one.files for one in changes) and self.derivation.is_reached_by(changes)):
            if self.options.audits:
                return self._publish(target, lambda _: None), 0
            return self.publish_directly(target, None), 0
        if not self.options.audits and (rows := self.derivation.rewritten(target, changes)) is not None:
            return self.publish_directly(target, rows), 0
        groups: list[int] = []
        return self._publish(target, lambda to: groups.append(self.derivation.apply(to, changes))), groups[-1]

    def _rebuild(self, target: LoadedTable, why: str) -> SyncResult:
        rows = self.derivation.compute(self.heads)
        if self._followed is None and not self.options.audits:
            return self._result("full", why, self.publish_directly(target, rows))
        return self._result("full", why, self._publish(target, lambda to: writes.overwrite(to, rows, None), anew=True))

    def _position(self, target: LoadedTable) -> Position:
        states, standing = [source.table.state for source in self.sources], self.standing
        each = [
            Reached(state.uuid, head, state.schema["schema-id"]) for state, head in zip(states, self.heads, strict=True)
        ]
        first, last_id = (each[0], states[0].raw["last-column-id"]) if each else (Reached("", None, 0), 0)
        progress = SourcePosition(
            source=first.source,
            snapshot=first.snapshot,
            definition=fingerprint(self.derivation.meaning),
            columns=self.columns,
            schema_id=first.schema_id,
            source_last_id=last_id,
            target_last_id=target.state.raw["last-column-id"],
            others=tuple(each[1:]),
            upstream=self.upstream,
            target_schema_id=target.state.schema["schema-id"],
        )
        after = standing.receipt.snapshot_id if standing.receipt else None
        return Position(SOURCE_POSITION, progress.to_value(), after, force=standing.unprovable)

    def _publish(self, target: LoadedTable, write: Callable[[Destination], None], *, anew: bool = False) -> int | None:
        def guarded(to: Destination) -> None:
            self._require_same(target, to.table.state)
            try:
                write(to)
            finally:
                self._require_same(target, self.target.load().state)

        quarantine = self.options.quarantine
        verb = "overwrite" if quarantine else self.kind  # a rejected row replaces no other
        step = Step(REBUILD if anew and (self._followed is None or quarantine) else verb, "anything")
        for failed in records(target.state) if self.options.on_failure == "keep" else ():
            if failed.state == "failed" and failed.position and failed.position.name == SOURCE_POSITION:
                Workspace(self.target, failed).discard()  # this run makes its rows again
        try:
            return write_once(
                self.target,
                lambda stage: stage.apply(step, guarded),
                position=replace(self._position(target), starts_over=anew and quarantine is not None),
                audits=self.options.audits,
                on_failure=self.options.on_failure,
                on_conflict="fail",
            ).snapshot_id
        except AuditFailed as failure:
            if not (quarantine and failure.stage):
                raise
            with suppress(UsageError):
                Stage.reopen(self.target, failure.stage).discard()
            findings = str(failure).rpartition("\n")[0]  # its last line says that the stage is kept
            raise AuditFailed(f"{findings}\nThe stage was discarded.", failure.report, table=failure.table) from None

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


def version_after(target: TableHandle, found: LoadedTable | None, result: SyncResult) -> Version:
    """What a catch-up left, for those who read it in the same run."""
    loaded = found if found and result.mode == "noop" else target.load()
    if result.snapshot_id not in (None, *loaded.state.snapshots):
        raise CommitConflict(f"Another copy has brought {target.name} further.")
    return Version(loaded, result.snapshot_id)


def _descends(state: TableState, later: int | None, earlier: int) -> bool:
    return any(snapshot.id == earlier for snapshot in state.ancestors(later))
