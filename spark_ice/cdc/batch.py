"""Applies one batch of events as one commit: remember first, then merge, then publish with the receipt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.audits.model import audit_list
from spark_ice.cdc import erased, moves, quarantine, target
from spark_ice.cdc.memory import Memory, Pointer
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Rules
from spark_ice.cdc.snapshots import Difference
from spark_ice.cdc.source import Source
from spark_ice.cdc.writing import EventCounts, Writer
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import view
from spark_ice.errors import ReceiptUnprovable, SparkIceError
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import CDC_POSITION
from spark_ice.records.model import Record
from spark_ice.wap import Position, Quarantine, Stage, write_once
from spark_ice.wap.options import failure_policy
from spark_ice.wap.record import Step

_ATTEMPTS = 12


@dataclass(frozen=True)
class CdcPosition(Record):
    """The version of the side table that goes with a publish, and the caller's notes."""

    memory: Pointer | None
    notes: Mapping[str, Any]


@dataclass(frozen=True)
class Applied:
    """A target as it is now, and what its receipt says. `notes` are the caller's own, kept from batch to batch."""

    loaded: LoadedTable | None = None
    receipt: int | None = None
    pointer: Pointer | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: TableHandle, *, reset: bool = False) -> Applied:
        loaded = table.find()
        if loaded is None or reset:
            return cls(loaded)
        try:
            receipt = Receipts(loaded).position(CDC_POSITION)
        except ReceiptUnprovable as doubt:
            raise ReceiptUnprovable(
                f"{table.name} was rolled back or expired so far that it is not known which deletes it has seen."
                " Nothing was applied. Pass reset_memory=True once, and send the events since that point again.",
                table=table.name,
                position=CDC_POSITION,
            ) from doubt
        if receipt is None:
            return cls(loaded)
        value = receipt.position(CDC_POSITION, CdcPosition)
        return cls(loaded, receipt.snapshot_id, value.memory, value.notes)


@dataclass(frozen=True)
class Work:
    """`refine` turns the source's events into those to apply, or into the reason for which there are none."""

    rows: DataFrame
    rules: Rules
    notes: Mapping[str, Any] = field(default_factory=dict)
    refine: Callable[[DataFrame, target.ReadyTarget, Memory], DataFrame | str] | None = None


def apply_batch(table: TableHandle, plan: Callable[[Applied], Work], *, reset: bool = False) -> ChangesResult:
    """If another job changes the table first, `plan` is asked again: events may be applied any number of times."""
    tried: list[Applied] = []

    def attempt() -> ChangesResult:
        tried.clear()
        standing = Applied.of(table, reset=reset)
        if standing.loaded and erased.gave_way(table, standing.loaded.state):
            standing = Applied.of(table, reset=reset)
        tried.append(standing)
        with ExitStack() as cleanup:
            return _attempt(table, standing, plan(standing), cleanup)

    return retrying(attempt, limit=_ATTEMPTS, when=partial(was_beaten, table, () if reset else tried))


def was_beaten(table: TableHandle, tried: Sequence[Applied], failure: SparkIceError) -> bool:
    """The winner of a race also drops the loser's branch of the memory, so the loser may fail in any way."""
    return any_conflict(failure) or (bool(tried) and Applied.of(table).receipt != tried[-1].receipt)


def _attempt(table: TableHandle, standing: Applied, work: Work, cleanup: ExitStack) -> ChangesResult:
    engine, rules = table.engine, work.rules
    source = Source.of(engine, work.rows, rules)
    loaded = standing.loaded or target.create(table, source, rules)
    ready = target.prepare(table, loaded, source, rules, is_first=standing.receipt is None)
    memory, state = Memory(table, ready.layout, standing.pointer), ready.loaded.state
    events = source.events(engine, ready.layout)
    refined = work.refine(events, ready, memory) if work.refine else events
    if isinstance(refined, str):
        return _unpublished(ready, refined)
    events, blocked = erased.admitted(table, state, ready.layout, cleanup.enter_context(engine.materialize(refined)))
    policy, rejects = failure_policy(rules.on_failure), None
    if isinstance(policy, Quarantine):
        dump = source.rows if isinstance(work.refine, Difference) else None
        events, rejects = quarantine.sift(engine, ready, events, audit_list(rules.audits), policy, cleanup, dump)
    survey = counts = EventCounts.of(engine, ready.layout, events, state)
    if not (survey.upserts or survey.remembered or rejects):
        reason = "All events were for erased keys." if blocked else "There were no events."
        return replace(_unpublished(ready, reason), erased=blocked)
    if survey.moves:
        stored = {"stored": read_snapshot(engine, ready.loaded, state.head())}
        rows = engine.sql(f"SELECT * FROM {view('stored')} target WHERE {survey.target_range}", stored)
        earlier = memory.events(f"move IS NOT NULL OR {survey.own_range}")
        events = moves.resolve(engine, ready.layout, events, earlier, rows, cleanup)
        survey = EventCounts.of(engine, ready.layout, events, state)
    if survey.partial and not (ready.layout.per_column or ready.layout.history):
        ready = target.with_column_sequences(table, ready)
    span = rules.memory_span
    pointer = memory.remember(state, events, survey.remembered, truncates=bool(survey.truncates), span=span)
    value = CdcPosition(pointer, {**standing.notes, **work.notes}).to_value()
    position = Position(CDC_POSITION, value, standing.receipt, force=rules.reset_memory)

    def write(stage: Stage) -> None:
        # To take a row out of the stage would undo the batch's other events for it.
        stage.apply(Step("merge", "anything", is_sifted=True), Writer(ready.layout, events, survey, memory))
        if rejects:
            stage.publisher.set_aside(rejects.rows, rejects.count)

    # A stage that runs its write again forgets what it had set aside, so such a batch starts over instead.
    result = write_once(
        table,
        write,
        audits=rules.audits,
        position=position,
        on_failure=policy,
        on_conflict="fail" if rejects else "retry",
    )
    return ChangesResult(
        str(table.name),
        True,
        result.snapshot_id,
        counts.upserts,
        counts.deletes,
        counts.truncates,
        tuple(ready.schema_changes),
        result.report if rules.audits else None,
        erased=blocked,
        quarantined=result.quarantined,
    )


def _unpublished(ready: target.ReadyTarget, reason: str) -> ChangesResult:
    changes = tuple(ready.schema_changes)
    return ChangesResult(ready.layout.table, False, ready.loaded.state.head(), schema_changes=changes, reason=reason)
