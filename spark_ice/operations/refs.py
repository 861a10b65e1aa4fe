"""Branches, tags and rollback."""

from __future__ import annotations

import datetime as dt
import hashlib
from dataclasses import dataclass, replace

from spark_ice.common.durations import Age, parse_duration
from spark_ice.common.results import Result
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.errors import SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN, Ref, TableState, instant, millis, now_ms
from spark_ice.operations.reads import Point, snapshot_at
from spark_ice.records import keys

_KIT_REFS = (keys.STAGE_REF_PREFIX, keys.PIN_REF_PREFIX)


@dataclass(frozen=True)
class RefInfo(Result):
    """`expires_at` is when snapshot expiry may drop the ref, unless it moves before then."""

    name: str
    type: str
    snapshot_id: int
    expires_at: dt.datetime | None
    min_snapshots: int | None
    max_snapshot_age: dt.timedelta | None


@dataclass(frozen=True)
class RollbackResult(Result):
    """Main's head before and after a rollback."""

    previous_snapshot_id: int | None
    snapshot_id: int


def list_refs(state: TableState) -> list[RefInfo]:
    found = []
    for name, ref in sorted(state.refs.items()):
        end = state.snapshots[ref.snapshot_id].timestamp_ms + (ref.max_ref_age_ms or 2**62)
        age = None if ref.max_snapshot_age_ms is None else dt.timedelta(milliseconds=ref.max_snapshot_age_ms)
        expires = instant(end) if end < 2**47 else None
        found.append(RefInfo(name, ref.type, ref.snapshot_id, expires, ref.min_snapshots_to_keep, age))
    return found


def retained_for(state: TableState, snapshot_id: int, span: Age) -> int:
    """The ref age that ends `span` from now. Iceberg counts from the snapshot's time, not from the ref's."""
    return max(0, now_ms() - state.snapshots[snapshot_id].timestamp_ms) + positive_ms(span, "The retention")


def positive_ms(span: Age, what: str) -> int:
    if not isinstance(span, dt.timedelta | str) or (length := millis(parse_duration(span))) <= 0:
        raise UsageError(f"{what} must be a timedelta above zero, or text such as '7d', not {span!r}.")
    return length


def adoption_pin(target: str, branch: str) -> str:
    """The tag on the last snapshot of `branch` that `target` has adopted. It goes with either of the two."""
    return f"{keys.ADOPTION_REF_PREFIX}{_short(target)}_{_short(branch)}"


def idle_adoption_pins(state: TableState, going: str | None = None) -> list[str]:
    live = {_short(name) for name in (MAIN, *state.refs) if name != going}
    return [
        name
        for name in state.refs
        if name.startswith(keys.ADOPTION_REF_PREFIX) and not live.issuperset(name.split("_")[-2:])
    ]


def _short(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:10]


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name or name == MAIN or name.startswith(_KIT_REFS):
        raise UsageError(f"{name!r} can't name a ref of your own: main, {'* and '.join(_KIT_REFS)}* are taken.")


def create_ref(
    table: TableHandle,
    name: str,
    kind: str,
    at: Point,
    *,
    retain: Age | None = None,
    min_snapshots: int | None = None,
    max_snapshot_age: Age | None = None,
    move: bool = False,
) -> RefInfo:
    check_name(name)
    if (snapshot := snapshot_at(table.load(), at)) is None:
        raise SnapshotNotFound(
            f"{table.name} has no snapshot yet for a {kind} to name. Write to it first.", table=table.name, point=at
        )
    snapshot_age = None if max_snapshot_age is None else positive_ms(max_snapshot_age, "max_snapshot_age")

    def plan(state: TableState) -> Edit:
        if (old := state.refs.get(name)) and not (move and old.type == kind):
            raise UsageError(f"{table.name} has a {old.type} {name!r} already. Pass replace=True to move a {kind}.")
        age = None if retain is None else retained_for(state, snapshot, retain)
        made = Ref(snapshot, kind, age, snapshot_age, min_snapshots)
        same_line = old is not None and state.between(old.snapshot_id, snapshot) is not None
        return Edit(refs={**dict.fromkeys(() if same_line else idle_adoption_pins(state, name)), name: made})

    table.edit(plan)
    return next(ref for ref in list_refs(table.load().state) if ref.name == name)


def drop_ref(table: TableHandle, name: str, kind: str, *, if_exists: bool) -> None:
    check_name(name)

    def plan(state: TableState) -> Edit | None:
        if name in state.refs and state.refs[name].type == kind:
            return Edit(refs=dict.fromkeys([name, *idle_adoption_pins(state, name)]))
        if not if_exists:
            raise SnapshotNotFound(f"{table.name} has no {kind} {name!r}.", table=table.name, point=name)
        return None

    table.edit(plan)


def rollback(table: TableHandle, to: Point) -> RollbackResult:
    loaded = table.load()
    head, snapshot = loaded.state.head(), snapshot_at(loaded, to)
    logged = {entry["snapshot-id"] for entry in loaded.state.raw.get("snapshot-log") or ()}
    tagged = isinstance(to, str) and to in loaded.state.refs and loaded.state.refs[to].type == "tag"
    if snapshot is None or not (tagged or snapshot in logged or loaded.state.between(snapshot, head) is not None):
        raise UsageError(
            f"Main of {table.name} was never at {to!r}, so that is no rollback and may hold unaudited rows."
            " The procedure set_current_snapshot moves main anywhere."
        )

    def plan(state: TableState) -> Edit | None:
        if state.head() != head:
            raise UsageError(f"{table.name} got a new commit just now, which the rollback would undo too. Try again.")
        return None if head == snapshot else Edit(refs={MAIN: replace(state.refs[MAIN], snapshot_id=snapshot)})

    table.edit(plan)
    return RollbackResult(head, snapshot)
