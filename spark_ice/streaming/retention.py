"""Decides which snapshots of a table that commits often may go."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from spark_ice.iceberg.state import DEFAULT_SNAPSHOT_AGE_MS, MAIN, Ref, Snapshot, TableState, millis
from spark_ice.publish.ledger import Receipt

HISTORY_TAG = "ice_history_"
_MOST_HISTORY_TAGS = 20


@dataclass(frozen=True)
class Retention:
    """`refs` are the tags to set and to drop before `expire` goes."""

    expire: frozenset[int]
    refs: dict[str, Ref | None]


def plan_retention(state: TableState, keep_last: int, keep_for: dt.timedelta | None, now_ms: int) -> Retention:
    """Main keeps an unbroken run of its newest snapshots. Whatever a tag or another branch holds stays too."""
    history = list(state.ancestors(state.head()))
    if not history:
        return Retention(frozenset(), {})
    recent = history[: _kept_count(state, history, keep_last, keep_for, now_ms)]
    refs = _history_tags(state, history[len(recent) :], now_ms)
    kept = {snapshot.id for snapshot in recent}
    for name, ref in {**state.refs, **refs}.items():
        if ref is not None and name != MAIN:
            kept.add(ref.snapshot_id)
            kept.update(snapshot.id for snapshot in state.ancestors(ref.snapshot_id) if ref.type == "branch")
    on_main = {snapshot.id for snapshot in history}

    def may_go(snapshot: Snapshot) -> bool:
        if snapshot.id in on_main:
            return True
        if "wap.id" in snapshot.summary:  # staged by Iceberg's own write-audit-publish, which holds no ref
            return snapshot.timestamp_ms < now_ms - DEFAULT_SNAPSHOT_AGE_MS
        return len(recent) >= keep_last and snapshot.timestamp_ms < recent[-1].timestamp_ms

    return Retention(frozenset(s.id for s in state.snapshots.values() if s.id not in kept and may_go(s)), refs)


def _kept_count(
    state: TableState, history: list[Snapshot], keep_last: int, keep_for: dt.timedelta | None, now_ms: int
) -> int:
    main, setting = state.refs[MAIN], state.properties.get
    least = main.min_snapshots_to_keep or int(setting("history.expire.min-snapshots-to-keep", 0))
    age = main.max_snapshot_age_ms or int(setting("history.expire.max-snapshot-age-ms", 0))
    age = max(age, millis(keep_for) if keep_for else 0)
    young = sum(snapshot.timestamp_ms > now_ms - age for snapshot in history)
    # Main's way back to its newest receipt is what proves that all earlier receipts stand.
    to_receipt = next((count for count, snapshot in enumerate(history, 1) if Receipt.of(snapshot)), 0)
    return max(keep_last, least, young, to_receipt)


def _history_tags(state: TableState, going: list[Snapshot], now_ms: int) -> dict[str, Ref | None]:
    """Others' commits are not the job's to hurry away: tags keep the newest for as long as Iceberg would."""
    tagged = [state.snapshots[ref.snapshot_id] for name, ref in state.refs.items() if name.startswith(HISTORY_TAG)]
    others = {s.id: s.timestamp_ms for s in (*tagged, *going) if s.operation != "replace" and not _has_position(s)}
    young = sorted((at, key) for key, at in others.items() if at > now_ms - DEFAULT_SNAPSHOT_AGE_MS)[
        -_MOST_HISTORY_TAGS:
    ]
    wanted = {f"{HISTORY_TAG}{key}": Ref(key, "tag", DEFAULT_SNAPSHOT_AGE_MS) for _, key in young}
    dropped = {name: None for name in state.refs if name.startswith(HISTORY_TAG) and name not in wanted}
    return {**dropped, **{name: ref for name, ref in wanted.items() if name not in state.refs}}


def _has_position(snapshot: Snapshot) -> bool:
    receipt = Receipt.of(snapshot)
    return bool(receipt and receipt.positions)
