"""How far a position is behind its source, from metadata alone."""

from __future__ import annotations

import datetime as dt
import itertools

from spark_ice.iceberg.state import MAIN, Snapshot, TableState, now_ms


def unseen(state: TableState, position: int | None, ref: str = MAIN) -> list[Snapshot] | None:
    """The commits that changed rows and were added or taken back since; None if the history no longer shows them."""
    head = state.head(ref)
    line = {snapshot.id for snapshot in state.ancestors(head)}
    taken_back = list(itertools.takewhile(lambda snapshot: snapshot.id not in line, state.ancestors(position)))
    added = state.between(position, head)
    if added is not None:
        taken_back = []
    elif not taken_back or (added := state.between(taken_back[-1].parent, head)) is None:
        return None
    return [commit for commit in (*taken_back, *added) if commit.operation != "replace"]


def lag(state: TableState, position: int | None, ref: str = MAIN) -> dt.timedelta | None:
    """The age of the oldest change since `position`, a rollback included; None if expiry hides it."""
    commits = unseen(state, position, ref)
    if not commits:
        return None if commits is None else dt.timedelta()
    if position is None or state.between(position, state.head(ref)) is not None:
        since = min(commit.timestamp_ms for commit in commits)
    else:
        since = _left_at(state, position, ref)
    return dt.timedelta(milliseconds=max(0, now_ms() - since))


def _left_at(state: TableState, position: int, ref: str) -> int:
    """When the branch last moved away from a snapshot. Only main has a log; without one, the earliest possible time."""
    log = (state.raw.get("snapshot-log") or ()) if ref == MAIN else ()
    moves = [after["timestamp-ms"] for entry, after in itertools.pairwise(log) if entry["snapshot-id"] == position]
    return int(moves[-1]) if moves else state.snapshots[position].timestamp_ms
