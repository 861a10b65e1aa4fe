"""Hands a table's changes to a user's function, from a durable named position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from typing_extensions import Unpack

from spark_ice.changes import ChangeSet, changelog, repair_between, replaced_column
from spark_ice.common.durations import Age
from spark_ice.common.retry import retrying
from spark_ice.consumers.pins import FUNCTION, PIN_AGE, ConsumerRecord, Expired, Pin, pin_age
from spark_ice.derived.catch_up import Mode, SyncResult
from spark_ice.derived.following import RUN_ATTEMPTS
from spark_ice.derived.holding import Holds
from spark_ice.derived.pinning import writing_into
from spark_ice.derived.version import Version, unexpired
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import PublishConflict, ReceiptUnprovable, SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import CONSUME_POSITION_PREFIX
from spark_ice.records.model import Record
from spark_ice.wap import Position, write_once
from spark_ice.wap.options import ConsumeOptions


class ConsumerOptions(TypedDict, total=False):
    """The options of `Table.consume`."""

    keys: str | Sequence[str]
    pin: bool
    pin_for: Age
    restart: bool


class ConsumeIntoOptions(ConsumerOptions, ConsumeOptions, total=False):
    """The options of `Table.consume` with `into`: those of the consumer, and those of its stage."""


@dataclass(frozen=True)
class ConsumedPosition(Record):
    """How far a consumer that writes `into` a table has come. `source` is the source's UUID."""

    source: str
    snapshot: int | None


def consume(
    source: TableHandle,
    name: str,
    function: Callable[..., object],
    *,
    keys: str | Sequence[str] = (),
    into: TableHandle | None = None,
    pin: bool = True,
    pin_for: Age = PIN_AGE,
    restart: bool = False,
    **stage_options: Unpack[ConsumeOptions],
) -> SyncResult:
    """See `Table.consume`."""
    if not name or (into is None and (stage_options or not pin)):
        raise UsageError("A consumer needs a name. Without into=, its position lives in the source, and is pinned.")
    holder = Pin(source, name, FUNCTION, pin_age(pin_for, pin), target=name)
    was_called = False

    def call(*arguments: object) -> None:
        nonlocal was_called
        was_called = True  # it may have effects, and may meet an Expired of its own
        function(*arguments)

    attempt = partial(_consume_once, holder, call, keys, into, restart, stage_options)
    return retrying(attempt, limit=RUN_ATTEMPTS, when=lambda failure: isinstance(failure, Expired) and not was_called)


def _consume_once(
    holder: Pin,
    function: Callable[..., object],
    keys: str | Sequence[str],
    into: TableHandle | None,
    restart: bool,
    stage_options: ConsumeOptions,
) -> SyncResult:
    source, name, key = holder.source, holder.consumer, CONSUME_POSITION_PREFIX + holder.consumer
    found, branch = into.load() if into else None, stage_options.get("target", MAIN)
    receipt, unprovable = _standing(found, branch, key, restart) if found else (None, False)
    loaded, stored = source.load(), receipt.position(key, ConsumedPosition) if receipt else None
    holder = writing_into(holder, loaded.state, found, branch, has_position=stored is not None) if found else holder
    if stored and _corrected(holder, loaded.state, stored):
        loaded = source.load()
    state, head = loaded.state, loaded.state.head()
    record = None if into else ConsumerRecord.find(state.properties, holder.key)
    stored = ConsumedPosition(state.uuid, record.snapshot) if record else stored
    start = None if restart or stored is None else _usable(loaded, name, stored)
    result = partial(SyncResult, str(source.name), str(into.name) if into else name)
    mode: Mode = "full" if restart or stored is None else "incremental"
    if mode == "incremental" and start == head:
        holder.drop([tag for tag in holder.tags(state) if state.refs[tag].snapshot_id != head])
        return result("noop", "nothing new", head, None, holder.keep(state, head))
    reason = "first run: the whole table, as inserts" if mode == "full" else "changes since the position"
    version = Version(loaded, head)
    holds = Holds([(holder, version)])  # never let go of: a function can't be rebuilt, and other copies share the tag
    with ExitStack() as cleanup:
        with unexpired(source.engine, [version]):
            changes = cleanup.enter_context(ChangeSet(source.engine, loaded, start, head))
            rows, files = changelog(changes, keys), len(changes.files.paths)
        if into is None:
            if changes.files:
                function(rows)
            source.edit(lambda now: _advancing(now, holder, record, head, holder.tags(state)))
            return result(mode, reason, head, None, holds.are_pinned, files)
        value = ConsumedPosition(state.uuid, head).to_value()
        position = Position(key, value, receipt.snapshot_id if receipt else None, unprovable, restart)
        written = write_once(into, partial(function, rows), position=position, **stage_options)
    if written.published:
        return result(mode, reason, head, written.snapshot_id, holds.settle(), files)
    reason += "; they were not published, so the position has not moved"
    return result(mode, reason, head, written.snapshot_id, holds.are_pinned, files)


def _corrected(pin: Pin, source: TableState, position: ConsumedPosition) -> bool:
    """With `into`, the source's record is a copy. A kill, or a stage that is published by hand, leaves it behind."""
    record, snapshot = ConsumerRecord.find(source.properties, pin.key), position.snapshot
    if position.source != source.uuid or snapshot not in source.snapshots:
        return False
    if record and (record.snapshot, record.into) == (snapshot, pin.into):
        return False
    older = {one.id for one in source.ancestors(snapshot)}  # a later one may be in use by another copy
    passed = [tag for tag in pin.tags(source) if source.refs[tag].snapshot_id in older]
    return pin.settle(snapshot, passed)


def _standing(into: LoadedTable, target: str, key: str, restart: bool) -> tuple[Receipt | None, bool]:
    """The receipt with the consumer's position; and whether none can be proved, which only a restart gets past."""
    try:
        return Receipts(into, target).position(key), False
    except ReceiptUnprovable:
        if restart:
            return None, True
        raise


def _usable(source: LoadedTable, name: str, stored: ConsumedPosition) -> int | None:
    start = stored.snapshot
    if repair := repair_between(source.state, start, source.state.head()):
        raise SnapshotNotFound(
            f"{source.name} was repaired after the position of {name!r} ({repair.reason}), so its changes may not fit"
            " what the consumer has read. Nothing was consumed. Clear what the consumer built, and pass restart=True to"
            " get the whole table again.",
            table=source.name,
            point=start,
        )
    expired = start is not None and start not in source.state.snapshots
    if stored.source != source.state.uuid or expired or replaced_column(source.state, start):
        raise SnapshotNotFound(
            f"The position of {name!r} is no longer in {source.name}: it expired, or the table was recreated, or"
            " replaced with other column types. Nothing was consumed. Clear what the consumer built, and pass"
            " restart=True to get the whole table again.",
            table=source.name,
            point=start,
        )
    return start


def _advancing(state: TableState, pin: Pin, read: ConsumerRecord | None, head: int | None, old_tags: list[str]) -> Edit:
    if ConsumerRecord.find(state.properties, pin.key) != read:
        raise PublishConflict(
            f"Another copy of the consumer {pin.consumer!r} ran at the same time, on the same changes.",
            table=pin.source.name,
        )
    return pin.settling(state, head, old_tags)
