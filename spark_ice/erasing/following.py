"""Brings derived tables past an erasure, and tells whether their rows are made from sources without the erased."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from spark_ice.common.retry import any_conflict, retrying
from spark_ice.consumers.pins import consumer_records, forget, move_record
from spark_ice.derived.definition import Definition
from spark_ice.derived.following import RUN_ATTEMPTS
from spark_ice.derived.target import DerivedRecord, SourcePosition, TargetPosition
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import view
from spark_ice.erasing.member import Member
from spark_ice.erasing.side_tables import filed_by, filed_names
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import UsageError
from spark_ice.publish.ledger import Receipt
from spark_ice.records.keys import SOURCE_POSITION
from spark_ice.reflections import storage
from spark_ice.reflections.definition import readable, stored
from spark_ice.views.calls import refreshed
from spark_ice.views.run import Run, not_refreshable


class Followers:
    """Each table is looked at once, when it is first asked about. `first` is a version that is in hand."""

    def __init__(self, members: Sequence[Member], first: Survey | None = None) -> None:
        self._members = {member.uuid: member for member in members}
        self._seen = {first.member.uuid: first} if first else {}

    def __getitem__(self, member: Member) -> Survey:
        if member.uuid not in self._seen:
            self._seen[member.uuid] = survey(member)
        return self._seen[member.uuid]

    def lags(self, member: Member) -> bool:
        """Whether it stands on a snapshot that is to expire, and its source has moved on."""
        progress = TargetPosition.of(self[member].loaded).progress
        reached = (one for one in (progress.reached if progress else ()) if one.source in self._members)
        pairs = ((one.snapshot, self[self._members[one.source]]) for one in reached)
        return any(snapshot in source.doomed and snapshot != source.state.head() for snapshot, source in pairs)

    def has_clean_rows(self, member: Member, snapshot: int | None) -> bool:
        found = self[member]
        if snapshot is None or not member.is_active:
            return True
        if snapshot not in found.state.snapshots:
            return False
        if member.role == "quarantine" and member.is_opaque and snapshot == found.state.head():
            return not any(self.has_old_rejects(owner) for owner in member.owners)
        if not member.is_derived or found.is_sealed(snapshot):
            return snapshot not in found.doomed or found.is_sealed(snapshot)
        if not member.is_opaque and snapshot not in found.doomed:
            return True
        position = self._position(found, snapshot)
        return position is not None and all(self.has_clean_rows(*pair) for pair in self._inputs(position))

    def has_old_rejects(self, owner: Member) -> bool:
        """A view's quarantine follows no delete, so only a rebuild takes the erased out of it."""
        for side in (one for one in self._members.values() if one.role == "quarantine" and owner in one.owners):
            found, engine = self[side], side.handle.engine
            if side.is_active and not found.is_sealed(found.state.head() or 0):
                is_old = f"_ice_at <= timestamp_millis({found.marker.at_ms})" if found.marker else "true"
                is_own = filed_by(filed_names(owner.handle.name, self[owner].state, found.state))
                text = f"SELECT 1 FROM {view('rows')} r WHERE {is_own} AND {is_old}"
                if engine.rows(f"{text} LIMIT 1", {"rows": read_snapshot(engine, found.loaded, found.state.head())}):
                    return True
        return False

    def _position(self, found: Survey, snapshot: int) -> SourcePosition | None:
        if snapshot == found.state.head():
            standing = TargetPosition.of(found.loaded)
            return None if standing.lost else standing.progress
        for commit in found.state.ancestors(snapshot):
            if (receipt := Receipt.of(commit)) and receipt.positions.get(SOURCE_POSITION):
                return receipt.position(SOURCE_POSITION, SourcePosition)
            if commit.operation != "replace":
                break
        return None

    def _inputs(self, position: SourcePosition) -> list[tuple[Member, int | None]]:
        """Its sources, and the tables that went into it by another way, such as a model's function."""
        reached: Mapping[str, int | None] = {one.source: one.snapshot for one in position.reached}
        known = {
            key: at for key, at in position.upstream.items() if key in self._members and not self._members[key].reads
        }
        return [(self._members[key], at) for key, at in {**known, **reached}.items() if key in self._members]


def correct_records(source: Member, members: Sequence[Member]) -> None:
    """A follower's record in a source must not hold a snapshot from which the follower itself has moved on."""
    followers = {one.uuid: one for one in members if one.is_derived}
    found = survey(source)
    for record in consumer_records(found.state):
        if record.identity not in followers or record.snapshot not in found.doomed:
            continue
        if progress := TargetPosition.of(followers[record.identity].handle.load()).progress:
            reached = {one.source: one.snapshot for one in progress.reached}
            if source.uuid not in reached:
                forget(source.handle, [record.identity])
            elif reached[source.uuid] != record.snapshot:
                move_record(source.handle, record, reached[source.uuid])


def obstacle(member: Member, found: LoadedTable) -> str | None:
    """Why the erasure can't refresh it."""
    definition = Definition.in_force(found)
    can = member.role == "reflection" or (definition is not None and not definition.unstored)
    return None if can else not_refreshable(found.name, definition)


def refresh(member: Member, members: Sequence[Member], *, full: bool) -> bool:
    """One catch-up, as its own call would make it. A view takes its state tables along, even if a rebuild is cheaper.

    Says whether anything was committed.
    """
    engine, name = member.handle.engine, member.handle.name

    def attempt() -> str:
        found = member.handle.load()
        if member.role == "reflection":
            source = next(one for one in members if one.uuid == DerivedRecord.of(found.state).source_uuid)
            definitions = filter(None, map(readable, stored(source.handle.load().state.properties).values()))
            own = next(one for one in definitions if one.table_in(name.catalog) == name)
            return storage.refresh(source.handle, own, full=False, upkeep=None).mode
        if (definition := Definition.in_force(found)) is None or definition.unstored:
            raise UsageError(obstacle(member, found))
        if definition.kind == "view":
            return Run(engine, {}).stored_view(found, definition, full=full, with_states=True).refresh()[0].mode
        if (result := refreshed(engine, [name], full=full, raising=True)[str(name)]).mode == "failed":
            raise UsageError(result.reason)
        return result.mode

    mode = retrying(attempt, limit=RUN_ATTEMPTS, when=any_conflict)
    if member.done.refreshed != "full":
        member.done = replace(member.done, refreshed="full" if mode == "full" else "incremental")
    return mode != "noop"
