"""Decides which snapshots expire: Iceberg's rules, less all that a consumer, a stage or a receipt still needs."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from spark_ice.common.durations import duration_text
from spark_ice.common.results import counted
from spark_ice.iceberg.state import DEFAULT_SNAPSHOT_AGE_MS, FOREVER_MS, MAIN, Ref, Snapshot, TableState, millis
from spark_ice.maintenance.planner import number
from spark_ice.maintenance.policy import Policy
from spark_ice.publish.ledger import Ledger, Receipt
from spark_ice.records.keys import CONSUMER_PREFIX
from spark_ice.records.keys import STAGE_REF_PREFIX as STAGE_PREFIX
from spark_ice.records.model import parse
from spark_ice.wap.record import StageRecord, records


@dataclass(frozen=True)
class Expiry:
    """`lapsed` are the refs whose own age has run out. With `renews_receipt`, main must get a new receipt first."""

    snapshots: frozenset[int]
    lapsed: tuple[str, ...]
    renews_receipt: bool
    reason: str


def plan_expiry(state: TableState, policy: Policy, now_ms: int, without_stages: Collection[str] = ()) -> Expiry:
    """`without_stages` names stages to take as gone, which is what a dry run has instead of discarding them."""
    least = policy.keep_snapshots or number(state, "history.expire.min-snapshots-to-keep", 1)
    age = number(state, "history.expire.max-snapshot-age-ms", DEFAULT_SNAPSHOT_AGE_MS)
    age = age if policy.keep_for is None else millis(policy.keep_for)
    refs = {name: ref for name, ref in state.refs.items() if not name.startswith(STAGE_PREFIX)}
    lapsed = _lapsed(state, refs, now_ms)
    refs = {name: ref for name, ref in refs.items() if name not in lapsed}
    old = state.snapshots.keys() - _retained(state, refs, least, age, now_ms)

    holds = {**dict(_consumer_holds(state)), **dict(_stage_holds(state, without_stages))}
    renews = False
    for name in (name for name, ref in refs.items() if ref.type == "branch"):
        way = _way_to_receipt(state, name, now_ms)
        # Were main's way kept while other tools write, nothing would ever expire again. A new receipt shortens it.
        # After mere compactions it is kept, since it also shows a derived table that nobody else wrote to it.
        if name == MAIN and any(commit.operation != "replace" and not Receipt.of(commit) for commit in way):
            renews = not old.difference(*holds.values()).isdisjoint(commit.id for commit in way)
        else:
            holds[f"the tokens and positions on {name}"] = {commit.id for commit in way}
    going = frozenset(old.difference(*holds.values()))

    rule = f"older than {duration_text(dt.timedelta(milliseconds=min(age, 2**50)))} and not among the last {least:,}"
    parts = [f"{len(old):,} of {counted(len(state.snapshots), 'snapshot')} {'is' if len(old) == 1 else 'are'} {rule}"]
    parts += [f"{len(old & ids):,} kept for {holder}" for holder, ids in holds.items() if old & ids]
    parts += [f"past their retention: the refs {', '.join(lapsed)}"] if lapsed else []
    parts += ["an empty commit carries main's tokens and positions forward"] if renews else []
    return Expiry(going, lapsed, renews, "; ".join(parts))


def _lapsed(state: TableState, refs: Mapping[str, Ref], now_ms: int) -> tuple[str, ...]:
    default = number(state, "history.expire.max-ref-age-ms", FOREVER_MS)
    positions = {position for _, _, position in _positions(state)}
    return tuple(
        name
        for name, ref in refs.items()
        if name != MAIN
        and now_ms - state.snapshots[ref.snapshot_id].timestamp_ms > (ref.max_ref_age_ms or default)
        and not (name.startswith("ice_pin_") and ref.snapshot_id in positions)
    )


def _retained(state: TableState, refs: Mapping[str, Ref], least: int, age_ms: int, now_ms: int) -> set[int]:
    kept = {ref.snapshot_id for ref in refs.values()}
    on_a_branch = set[int]()
    for ref in (ref for ref in refs.values() if ref.type == "branch"):
        history = list(state.ancestors(ref.snapshot_id))
        count, cutoff = ref.min_snapshots_to_keep or least, now_ms - (ref.max_snapshot_age_ms or age_ms)
        count = next((at for at, s in enumerate(history) if at >= count and s.timestamp_ms <= cutoff), len(history))
        kept.update(snapshot.id for snapshot in history[:count])
        on_a_branch.update(snapshot.id for snapshot in history)
    for snapshot in state.snapshots.values():
        # Iceberg's own write-audit-publish stages a snapshot without any ref.
        span = max(age_ms, DEFAULT_SNAPSHOT_AGE_MS) if "wap.id" in snapshot.summary else age_ms
        if snapshot.id not in on_a_branch and snapshot.timestamp_ms > now_ms - span:
            kept.add(snapshot.id)
    return kept


def _positions(state: TableState) -> Iterator[tuple[str, str, int | None]]:
    """Each consumer in words, the branch that it follows, and its position."""
    for key, text in sorted(state.properties.items()):
        if key.startswith(CONSUMER_PREFIX):
            record = parse(text, f"The table property {key}")
            yield f"the {record['kind']} {record['name']}", record["ref"], record["snapshot"]


def _consumer_holds(state: TableState) -> Iterator[tuple[str, set[int | None]]]:
    for consumer, ref, position in _positions(state):
        yield consumer, _from(state, position, state.head(ref))


def _stage_holds(state: TableState, gone: Collection[str]) -> Iterator[tuple[str, set[int | None]]]:
    stages = records(state)
    for record in stages:
        if record.name not in gone:
            yield f"the stage {record.name!r}", _needed_by(state, record)
    known = tuple(STAGE_PREFIX + record.branch.id for record in stages)
    for name, ref in state.refs.items():
        if name.startswith(STAGE_PREFIX) and not name.startswith(known):
            yield f"the ref {name}", {ref.snapshot_id}


def _needed_by(state: TableState, record: StageRecord) -> set[int | None]:
    """The stage's own commits, on each of its branches, and what its target gained since it began."""
    own = [ref for name, ref in state.refs.items() if name.startswith(STAGE_PREFIX + record.branch.id)]
    bases = {ref.snapshot_id for ref in own if ref.type == "tag"}
    needed = _from(state, record.branch.base, state.head(record.branch.target)) | bases
    for ref in own:
        needed.update(s.id for s in itertools.takewhile(lambda s: s.id not in bases, state.ancestors(ref.snapshot_id)))
    return needed


def _from(state: TableState, start: int | None, head: int | None) -> set[int | None]:
    return {start, *(commit.id for commit in state.between(start, head) or ())}


def _way_to_receipt(state: TableState, branch: str, now_ms: int) -> list[Snapshot]:
    """The commits that lead from a branch's head back to its newest receipt, and so prove that all receipts stand."""
    receipts = Ledger.read(state, branch).receipts
    if not any(receipt.positions or any(until > now_ms for until in receipt.tokens.values()) for receipt in receipts):
        return []
    listed, way = {receipt.snapshot_id for receipt in receipts}, []
    for commit in state.ancestors(state.head(branch)):
        if commit.id in listed:  # its child names it, and the ledger has the rest
            break
        way.append(commit)
        if (receipt := Receipt.of(commit)) and receipt.ref == branch:
            break
    return way
