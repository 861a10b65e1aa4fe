"""Decides which snapshots expire: Iceberg's rules, less all that a consumer, a stage or a receipt still needs."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from spark_ice.common.durations import duration_text
from spark_ice.common.results import counted
from spark_ice.consumers.pins import consumer_records, function_records
from spark_ice.iceberg.properties import number
from spark_ice.iceberg.state import DEFAULT_SNAPSHOT_AGE_MS, FOREVER_MS, MAIN, Ref, Snapshot, TableState, millis
from spark_ice.maintenance.policy import Policy, Upkeep
from spark_ice.publish.ledger import Ledger, Receipt
from spark_ice.records.keys import HISTORY_REF_PREFIX, PIN_REF_PREFIX, STAGE_REF_PREFIX
from spark_ice.wap.record import records

_MOST_HISTORY_TAGS = 20
_LEAST, _AGE = "history.expire.min-snapshots-to-keep", "history.expire.max-snapshot-age-ms"

Holds = dict[str, set[int | None]]
"""Each holder in words, and the snapshots that it needs."""


@dataclass(frozen=True)
class Expiry:
    """`refs` are set or dropped as the snapshots go. With `renews_receipt`, main must get a new receipt first."""

    snapshots: frozenset[int]
    refs: Mapping[str, Ref | None]
    lapsed: tuple[str, ...]
    renews_receipt: bool
    reason: str


@dataclass(frozen=True)
class Retention:
    """A branch keeps at least its newest `count` snapshots, and all that are younger than `age_ms`.

    A branch's own retention replaces this, as in Iceberg. Under upkeep it can only add to it.
    """

    count: int
    age_ms: int
    is_upkeep: bool

    @classmethod
    def of(cls, state: TableState, policy: Policy, *, is_upkeep: bool) -> Retention:
        count, age = policy.keep_snapshots, None if policy.keep_for is None else millis(policy.keep_for)
        if is_upkeep:
            least, oldest = number(state, _LEAST, 1, signed=True), number(state, _AGE, 0, signed=True)
            return cls(max(count or 1, least), max(age or 0, oldest), True)
        age = number(state, _AGE, DEFAULT_SNAPSHOT_AGE_MS) if age is None else age
        return cls(count or number(state, _LEAST, 1), age, False)

    def on_branch(self, name: str, ref: Ref) -> tuple[int, int]:
        count, age = ref.min_snapshots_to_keep, ref.max_snapshot_age_ms
        if not self.is_upkeep:
            return count or self.count, age or self.age_ms
        # A job hurries only main's history away, and that of a branch which has asked for it.
        return max(count or 1, self.count), max(age or (0 if name == MAIN else FOREVER_MS), self.age_ms)

    def __str__(self) -> str:
        age = duration_text(dt.timedelta(milliseconds=min(self.age_ms, 2**50)))
        return f"older than {age} and not among the last {self.count:,}"


def plan_expiry(
    state: TableState, policy: Policy, now_ms: int, without_stages: Collection[str] = (), upkeep: Upkeep | None = None
) -> Expiry:
    """`without_stages` names stages to take as gone, which is what a dry run has instead of discarding them.

    `upkeep` is the preset that the policy was made from. It keeps where a consumer or a stage stands, but not each
    commit since then: they need only the former, and with the latter one paused reader would lift all bounds.
    """
    retention = Retention.of(state, policy, is_upkeep=upkeep is not None)
    refs = {name: ref for name, ref in state.refs.items() if not name.startswith(STAGE_REF_PREFIX)}
    lapsed = _lapsed(state, refs, now_ms)
    refs = {name: ref for name, ref in refs.items() if name not in lapsed}
    retained = _retained(state, refs, retention, now_ms)
    edits = {**dict.fromkeys(lapsed), **(_history_tags(state, retained, now_ms) if upkeep else {})}
    old = state.snapshots.keys() - retained - {ref.snapshot_id for ref in {**refs, **edits}.values() if ref}

    holds = _follower_holds(state, without_stages, with_later_commits=upkeep is None)
    renews = False
    for name in (name for name, ref in refs.items() if ref.type == "branch"):
        way = _way_to_receipt(state, name, now_ms)
        # Were main's way kept while other tools write, nothing would ever expire again. A new receipt shortens it,
        # and under upkeep the job's next commit brings one. After mere compactions the way is kept, since it also
        # shows a derived table that nobody else wrote to it.
        if name == MAIN and not upkeep and any(c.operation != "replace" and not Receipt.of(c) for c in way):
            renews = not old.difference(*holds.values()).isdisjoint(commit.id for commit in way)
        else:
            holds[f"the tokens and positions on {name}"] = {commit.id for commit in way}

    verb = "is" if len(old) == 1 else "are"
    parts = [f"{len(old):,} of {counted(len(state.snapshots), 'snapshot')} {verb} {retention}"]
    parts += [f"{len(old & ids):,} kept for {holder}" for holder, ids in holds.items() if old & ids]
    parts += [f"past their retention: the refs {', '.join(lapsed)}"] if lapsed else []
    parts += ["an empty commit carries main's tokens and positions forward"] if renews else []
    return Expiry(frozenset(old.difference(*holds.values())), edits, lapsed, renews, "; ".join(parts))


def _lapsed(state: TableState, refs: Mapping[str, Ref], now_ms: int) -> tuple[str, ...]:
    default = number(state, "history.expire.max-ref-age-ms", FOREVER_MS)
    positions = {consumer.snapshot for consumer in consumer_records(state)}
    # A stage that was published by hand may have made any of a function's tags its position.
    positions |= {state.refs[tag].snapshot_id for record in function_records(state) for tag in record.tags(state)}
    return tuple(
        name
        for name, ref in refs.items()
        if name != MAIN
        and now_ms - state.snapshots[ref.snapshot_id].timestamp_ms > (ref.max_ref_age_ms or default)
        and not (name.startswith(PIN_REF_PREFIX) and ref.snapshot_id in positions)
    )


def _retained(state: TableState, refs: Mapping[str, Ref], retention: Retention, now_ms: int) -> set[int]:
    """What stays for its age, or for its place on a branch."""
    kept, on_a_branch = set[int](), set[int]()
    cutoff = 0 if retention.is_upkeep else now_ms - retention.age_ms
    for name, ref in refs.items():
        if ref.type == "branch":
            history, (count, age) = list(state.ancestors(ref.snapshot_id)), retention.on_branch(name, ref)
            past = (at for at, s in enumerate(history) if at >= count and s.timestamp_ms <= now_ms - age)
            kept.update(snapshot.id for snapshot in history[: next(past, len(history))])
            on_a_branch.update(snapshot.id for snapshot in history)
            if retention.is_upkeep and name == MAIN and len(history) >= count:
                # Upkeep may have no age, so a commit that was rolled back stays as long as its peers on main do.
                cutoff = min(now_ms - age, history[count - 1].timestamp_ms - 1)
    for snapshot in state.snapshots.values():
        # Iceberg's own write-audit-publish stages a snapshot without any ref.
        since = min(cutoff, now_ms - DEFAULT_SNAPSHOT_AGE_MS) if "wap.id" in snapshot.summary else cutoff
        if snapshot.id not in on_a_branch and snapshot.timestamp_ms > since:
            kept.add(snapshot.id)
    return kept


def _history_tags(state: TableState, retained: Collection[int], now_ms: int) -> dict[str, Ref | None]:
    """Others' commits are not the job's to hurry away: tags keep the newest for as long as Iceberg would."""
    tags = {name: ref for name, ref in state.refs.items() if name.startswith(HISTORY_REF_PREFIX)}
    commits = [state.snapshots[ref.snapshot_id] for ref in tags.values()]
    commits += [commit for commit in state.ancestors(state.head()) if commit.id not in retained]
    others = {(c.timestamp_ms, c.id) for c in commits if c.operation != "replace" and not _has_position(c)}
    young = [key for at, key in sorted(others) if at > now_ms - DEFAULT_SNAPSHOT_AGE_MS][-_MOST_HISTORY_TAGS:]
    wanted = {f"{HISTORY_REF_PREFIX}{key}": Ref(key, "tag", DEFAULT_SNAPSHOT_AGE_MS) for key in young}
    return {name: wanted.get(name) for name in sorted(tags.keys() ^ wanted.keys())}


def _has_position(commit: Snapshot) -> bool:
    receipt = Receipt.of(commit)
    return bool(receipt and receipt.positions)


def _follower_holds(state: TableState, gone: Collection[str], *, with_later_commits: bool) -> Holds:
    """What the consumers and the open stages need."""

    def onward(start: int | None, branch: str) -> set[int | None]:
        later = state.between(start, state.head(branch)) if with_later_commits else None
        return {start, *(commit.id for commit in later or ())}

    holds: dict[str, set[int | None]] = {}
    for one in consumer_records(state):  # a function has a record for each table that it writes into
        holds.setdefault(f"the {one.kind} {one.name}", set()).update(onward(one.snapshot, one.ref))
    unclaimed = {name: ref for name, ref in state.refs.items() if name.startswith(STAGE_REF_PREFIX)}
    for stage in records(state):
        own = [unclaimed.pop(name) for name in list(unclaimed) if name.startswith(STAGE_REF_PREFIX + stage.branch.id)]
        if stage.name not in gone:
            holds[f"the stage {stage.name!r}"] = onward(stage.branch.base, stage.branch.target) | _staged(state, own)
    return holds | {f"the ref {name}": {ref.snapshot_id} for name, ref in unclaimed.items()}


def _staged(state: TableState, refs: Collection[Ref]) -> set[int]:
    """A stage's own commits, on each of its branches, and the snapshots that those began from."""
    bases = {ref.snapshot_id for ref in refs if ref.type == "tag"}
    branches = (itertools.takewhile(lambda s: s.id not in bases, state.ancestors(ref.snapshot_id)) for ref in refs)
    return bases | {snapshot.id for branch in branches for snapshot in branch}


def _way_to_receipt(state: TableState, branch: str, now_ms: int) -> list[Snapshot]:
    """The commits that lead from a branch's head back to its newest receipt, and so prove that all receipts stand."""
    ledger = Ledger.read(state, branch)
    listed = {receipt.snapshot_id: receipt for receipt in ledger.receipts}
    receipts, way = list(listed.values()), []
    for commit in state.ancestors(state.head(branch)):
        if commit.id in listed:  # its child names it, and the ledger has the rest
            break
        way.append(commit)
        if (receipt := Receipt.of(commit)) and receipt.ref == branch:
            receipts.append(receipt)
            break
    in_force = any(r.positions or any(until > now_ms for until in r.tokens.values()) for r in receipts)
    return way if in_force or ledger.last_end() > now_ms else []
