"""Applies one batch of events as one commit: remember first, then merge, then publish with the receipt."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.cdc import moves, target
from spark_ice.cdc.memory import Memory, Pointer
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Rules
from spark_ice.cdc.source import Source
from spark_ice.cdc.writing import Survey, Writer
from spark_ice.engine.handle import TableHandle, attempts
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import CommitConflict, PublishConflict, ReceiptUnprovable, SparkIceError
from spark_ice.publish.receipts import Receipts
from spark_ice.wap import Position, Stage
from spark_ice.wap.record import Step

POSITION = "cdc"
_ATTEMPTS = 12


@dataclass(frozen=True)
class Standing:
    """A target as it is now, and what its receipt says. `notes` are the caller's own, kept from batch to batch."""

    loaded: LoadedTable | None = None
    receipt: int | None = None
    pointer: Pointer | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: TableHandle, *, reset: bool = False) -> Standing:
        loaded = table.find()
        if loaded is None or reset:
            return cls(loaded)
        try:
            receipt = Receipts(loaded).position(POSITION)
        except ReceiptUnprovable as doubt:
            raise ReceiptUnprovable(
                f"{table.name} was rolled back or expired so far that it is not known which deletes it has seen."
                " Nothing was applied. Pass reset_memory=True once, and send the events since that point again."
            ) from doubt
        if receipt is None:
            return cls(loaded)
        value = receipt.positions[POSITION]
        return cls(loaded, receipt.snapshot_id, value["memory"] and Pointer(**value["memory"]), value["notes"])


@dataclass(frozen=True)
class Work:
    """`refine` turns the source's events into those to apply, or into the reason for which there are none."""

    rows: DataFrame
    rules: Rules
    notes: Mapping[str, Any] = field(default_factory=dict)
    refine: Callable[[DataFrame, target.Target, Memory], DataFrame | str] | None = None


def apply_batch(table: TableHandle, plan: Callable[[Standing], Work], *, reset: bool = False) -> ChangesResult:
    """If another job changes the table first, `plan` is asked again: events may be applied any number of times."""
    for last in attempts(_ATTEMPTS):
        standing = Standing.of(table, reset=reset)
        try:
            with ExitStack() as cleanup:
                return _attempt(table, standing, plan(standing), cleanup)
        except CommitConflict:
            if last:
                raise
        except SparkIceError:
            # The winner of a race also drops the loser's branch of the memory, whatever it was doing there.
            if last or reset or Standing.of(table).receipt == standing.receipt:
                raise
    raise AssertionError("unreachable")


def _attempt(table: TableHandle, standing: Standing, work: Work, cleanup: ExitStack) -> ChangesResult:
    engine, rules = table.engine, work.rules
    source = Source.of(engine, work.rows, rules)
    loaded = standing.loaded or target.create(table, source, rules)
    ready = target.prepare(table, loaded, source, rules, is_first=standing.receipt is None)
    memory, state = Memory(table, ready.layout, standing.pointer), ready.loaded.state
    events = source.events(engine, ready.layout)
    refined = work.refine(events, ready, memory) if work.refine else events
    if isinstance(refined, str):
        return _unpublished(ready, refined)
    events = cleanup.enter_context(engine.materialize(refined))
    survey = counts = Survey.of(engine, ready.layout, events, state)
    if not (survey.upserts or survey.remembered):
        return _unpublished(ready, "There were no events.")
    if survey.moves:
        rows = read_snapshot(engine, ready.loaded, state.head()).alias("target").where(survey.target_range)
        earlier = memory.events(f"move IS NOT NULL OR {survey.own_range}")
        events = moves.resolve(engine, ready.layout, events, earlier, rows, cleanup)
        survey = Survey.of(engine, ready.layout, events, state)
    if survey.partial and not (ready.layout.per_column or ready.layout.history):
        ready = target.with_column_sequences(table, ready)
    span = rules.remember_deletes_for
    pointer = memory.remember(state, events, survey.remembered, truncates=bool(survey.truncates), span=span)
    value = {"memory": pointer and asdict(pointer), "notes": {**standing.notes, **work.notes}}
    position = Position(POSITION, value, standing.receipt, force=rules.reset_memory)
    stage = Stage(table, audits=rules.audits, on_failure="discard", position=position)
    try:
        with stage:
            stage.apply(Step("merge", "anything"), Writer(ready.layout, events, survey, memory))
    except PublishConflict:
        stage.discard()
        raise
    return ChangesResult(
        str(table.name),
        True,
        stage.result.snapshot_id,
        counts.upserts,
        counts.deletes,
        counts.truncates,
        tuple(ready.schema_changes),
        stage.result.report if rules.audits else None,
    )


def _unpublished(ready: target.Target, reason: str) -> ChangesResult:
    changes = tuple(ready.schema_changes)
    return ChangesResult(ready.layout.table, False, ready.loaded.state.head(), schema_changes=changes, reason=reason)
