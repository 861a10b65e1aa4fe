"""Expires the snapshots that hold the rows, with the kit's own refs to them, and deletes the files that this frees."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from spark_ice.common.retry import any_conflict, retrying
from spark_ice.consumers.pins import FUNCTION, consumer_records, function_records
from spark_ice.engine.jvm.scans import with_snapshots
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.actions import commit_expiry
from spark_ice.engine.maintenance.listing import Store, manifests_of
from spark_ice.erasing import branches, stages
from spark_ice.erasing.marker import Marker
from spark_ice.erasing.member import Member
from spark_ice.erasing.results import HolderKind
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import CommitConflict, DataError
from spark_ice.iceberg.properties import may_delete
from spark_ice.iceberg.state import MAIN, Ref, TableState, instant, now_ms
from spark_ice.maintenance.cleanup import lost_refs
from spark_ice.maintenance.reachable_files import freed_files, read_latest
from spark_ice.operations.refs import adoption_pin
from spark_ice.records import keys
from spark_ice.wap.record import records

AGAIN = "run the erasure again."
_OWN_REFS = (keys.PIN_REF_PREFIX, keys.HISTORY_REF_PREFIX, keys.STAGE_REF_PREFIX, keys.MEMORY_REF_PREFIX)


@dataclass(frozen=True)
class Permits:
    """`followers` are the UUIDs of the derived tables within the erasure. With `foreseen`, the work that comes before
    expiry is taken as done. `standing` is the branch of CDC's memory that its target names."""

    remove_tags: bool
    idle_for: dt.timedelta
    followers: Collection[str]
    foreseen: bool = False
    standing: str | None = None


@dataclass
class Expiry:
    """What goes of one version of a table, and what holds the rest."""

    found: Survey
    permits: Permits
    refs: dict[str, Ref | None] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    holders: list[tuple[HolderKind, str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._state, self._doomed = self.found.state, self.found.doomed
        self._held: set[int | None] = set()
        self._spared: set[str] = set()
        self._branches()
        self._stages()
        self._consumers()
        self._unfinished_runs()
        self._other_refs()
        self._unpublished()
        self.snapshots = self._doomed - self._held
        if self._doomed and not may_delete(self._state):
            self.snapshots, self.refs, self.tags = set(), {}, []
            advice = f"If no other table shares its files, set it to true and {AGAIN}"
            self.holders.append(("file", "Its history was left, since gc.enabled is not true.", advice))

    def _branches(self) -> None:
        member = self.found.member
        for name in [*branches.user_branches(self.found), *filter(None, [self.permits.standing])]:
            self._spared.add(name)
            is_reachable = name == MAIN or not member.is_opaque
            if self._state.head(name) in self._doomed and not (self.permits.foreseen and is_reachable):
                self._held.add(self._state.head(name))
                if not is_reachable:
                    self.holders.append(("branch", f"The branch {name} may have the rows.", f"Drop it, and {AGAIN}"))
                elif not member.holders:
                    advice = f"Stop what writes them or keeps this table busy, and {AGAIN}"
                    self.holders.append(
                        ("branch", f"The branch {name} still has the rows, or a trace of them.", advice)
                    )

    def _stages(self) -> None:
        holding = stages.holding(self.found)
        for record in records(self._state):
            own = {name for name in self._state.refs if name.startswith(keys.STAGE_REF_PREFIX + record.branch.id)}
            self._spared |= own
            if record not in holding or (
                self.permits.foreseen and not stages.is_in_use(self.found, record, self.permits.idle_for)
            ):
                continue
            base = record.branch.base
            for head in (*map(self._state.head, own), self._state.head(record.branch.target)):
                self._held |= {base, head, *(commit.id for commit in self._state.between(base, head) or ())}
            is_open = record.state == "writing"
            message = f"The stage {record.name!r} has the rows or names them" + (
                ", and is being written." if is_open else "."
            )
            advice = "Let it end, or pass idle_for if its writer is gone" if is_open else "Publish or discard it"
            self.holders.append(("stage", message, f"{advice}; then {AGAIN}"))

    def _consumers(self) -> None:
        for record in consumer_records(self._state):
            self._spared.add(record.tag)
            is_followed = record.identity in self.permits.followers
            if record.snapshot not in self._doomed or (self.permits.foreseen and is_followed):
                continue
            self._held.add(record.snapshot)
            if is_followed:
                advice = f"Refresh it as you usually do, and {AGAIN}"
            elif record.kind == FUNCTION:
                advice = f"Run it, so that it gets the deletes, or release it. Then {AGAIN}"
            else:
                advice = f"This session does not find it. Refresh it and erase there, or release it. Then {AGAIN}"
            self.holders.append(
                ("consumer", f"The {record.kind} {record.name} stands at a snapshot with the rows.", advice)
            )

    def _unfinished_runs(self) -> None:
        """A function may have read the rows, and be about to make that snapshot its position. It can't be rebuilt."""
        for record in function_records(self._state):
            tags = set(record.tags(self._state)) - self._spared
            self._spared |= tags
            if held := {self._state.refs[name].snapshot_id for name in tags} & self._doomed:
                self._held |= held
                message = f"The function {record.name} has an unfinished run on a snapshot with the rows."
                advice = (
                    "Let that end and run it again, or release it. It gets no deletes for what a failed run has read,"
                    f" so clear those rows yourself. Then {AGAIN}"
                )
                self.holders.append(("consumer", message, advice))

    def _other_refs(self) -> None:
        names = [MAIN, *branches.user_branches(self.found)]
        adopted = {adoption_pin(target, branch): branch for target, branch in itertools.product(names, names)}
        for name, ref in self._state.refs.items():
            if name in self._spared or ref.snapshot_id not in self._doomed:
                continue
            if (head := self._state.head(adopted.get(name, ""))) is not None:  # it also shows by which way rows came
                self.refs[name] = replace(ref, snapshot_id=head)
            elif name.startswith(_OWN_REFS) or self.permits.remove_tags:
                self.refs[name] = None
                self.tags += [] if name.startswith(_OWN_REFS) else [name]
            else:
                self._held.add(ref.snapshot_id)
                self.holders.append(("tag", f"The tag {name} has the rows.", "Pass remove_tags to give it up."))

    def _unpublished(self) -> None:
        """Iceberg's own write-audit-publish stages a snapshot without any ref."""
        state = self._state
        reached = {one.id for ref in state.refs.values() for one in state.ancestors(ref.snapshot_id)}
        reached |= {entry["snapshot-id"] for entry in state.raw.get("snapshot-log") or ()}
        published = {one.summary.get("published-wap-id") for one in state.snapshots.values()}
        for one in (state.snapshots[key] for key in self._doomed - reached):
            if (name := one.summary.get("wap.id")) and name not in published and not self.permits.remove_tags:
                self._held.add(one.id)
                advice = f"Publish it and {AGAIN} Or pass remove_tags to give it up."
                self.holders.append(("tag", f"The snapshot staged under the wap.id {name} has the rows.", advice))

    def report(self) -> None:
        member, times = self.found.member, [instant(self._state.snapshots[key].timestamp_ms) for key in self.snapshots]
        member.count(snapshots_expired=len(times), tags_removed=tuple(map(member.condition.texts.hidden_in, self.tags)))
        member.done = replace(member.done, lost_from=min(times, default=None), lost_until=max(times, default=None))
        for holder in self.holders:
            member.hold(*holder)


def expire(member: Member, permits: Permits) -> None:
    """The same commit records what expired, so that a rerun can delete the files if this run is killed."""

    def attempt() -> tuple[Expiry, str | None]:
        plan = Expiry(found := survey(member), permits)
        if not (plan.snapshots or plan.refs):
            return plan, None
        marker = Marker.own_or_new(found.state, member.condition.text)
        gone = (_bare(raw) for raw in found.state.raw["snapshots"] if raw["snapshot-id"] in plan.snapshots)
        stored = replace(marker, freed=(*marker.freed, *gone), freed_ms=now_ms()).stored
        edit = Edit(refs=plan.refs, remove_snapshots=plan.snapshots, properties=stored)
        return plan, lost_refs(found.loaded, edit, commit_expiry(found.loaded, edit))

    plan, loss = retrying(attempt, when=any_conflict)
    if loss:
        raise DataError(
            f"No file of {member.handle.name} was deleted yet. {loss} Then {AGAIN}", table=member.handle.name
        )
    plan.report()
    if plan.snapshots:
        _delete(member, plan.found.loaded, plan.snapshots)
    delete_freed(member)


def _bare(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """A summary may name a partition."""
    return {
        key: snapshot[key] for key in ("snapshot-id", "timestamp-ms", "manifest-list", "manifests") if key in snapshot
    }


def delete_freed(member: Member) -> None:
    """Delete what is left of the snapshots that any erasure's marker lists, and take them off it."""
    loaded = member.handle.load()
    listed = {raw["snapshot-id"]: raw for marker in Marker.all_of(loaded.state) for raw in marker.freed}
    if not (listed and _delete(member, with_snapshots(loaded, list(listed.values())), listed)):
        return

    def plan(state: TableState) -> Edit:
        properties: dict[str, str | None] = {}
        for marker in Marker.all_of(state):
            properties |= replace(marker, freed=tuple(r for r in marker.freed if r["snapshot-id"] not in listed)).stored
        return Edit(properties=properties)

    member.handle.edit(plan)


def _delete(member: Member, before: LoadedTable, snapshots: Collection[int]) -> bool:
    """Data files go before their manifests, and those before their lists, so that a rerun can find what is left."""
    store = Store(before)
    freed = read_latest(member.handle, partial(_freed, before, snapshots))
    lists = {raw.get("manifest-list") for raw in before.state.raw["snapshots"]}
    manifests = {one.path for one in manifests_of(before, snapshots, lenient=True)}
    for part in (freed.keys() - lists - manifests, freed.keys() & manifests, freed.keys() & lists):
        if left := store.delete(sorted(part)):
            member.hold("file", f"{len(left):,} files could not be deleted.", f"Check the permissions, and {AGAIN}")
            return False
        member.count(files_deleted=len(part))
    return True


def _freed(before: LoadedTable, snapshots: Collection[int], after: LoadedTable) -> dict[str, int]:
    if after.state.uuid != before.state.uuid:
        raise CommitConflict(f"{after.name} is another table by now.", table=after.name)
    going = set(snapshots) - after.state.snapshots.keys()
    return freed_files(before, going, after, exact=True) if going else {}
