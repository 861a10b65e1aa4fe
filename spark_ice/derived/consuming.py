"""Hands a table's changes to a user's function, from a durable named position."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.changes import ChangeSet, changelog
from spark_ice.consumers.pins import PIN_AGE, Pin
from spark_ice.derived.following import Mode, SyncResult
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import PublishConflict, SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.publish.receipts import Receipts
from spark_ice.records.model import parse
from spark_ice.wap import Position, Stage


def consume(
    source: TableHandle,
    name: str,
    function: Callable[..., object],
    *,
    keys: str | Sequence[str] = (),
    into: TableHandle | None = None,
    pin: bool = True,
    pin_for: dt.timedelta = PIN_AGE,
    restart: bool = False,
    **stage_options: Any,
) -> SyncResult:
    """See `Table.consume`."""
    if not name or (into is None and (stage_options or not pin)):
        raise UsageError("A consumer needs a name. Without into=, its position lives in the source, and is pinned.")
    key = f"consume {name}"
    receipt = Receipts(into.load(), stage_options.get("target", MAIN)).position(key) if into else None
    loaded, holder = source.load(), Pin(source, name, "function", pin_for if pin else None)
    state, head = loaded.state, loaded.state.head()
    stored = (receipt.positions[key] if receipt else None) if into else _stored(state, holder)
    start = None if restart or stored is None else _usable(loaded, name, stored)
    mode: Mode = "full" if restart or stored is None else "noop" if start == head else "incremental"
    reason = {"full": "first run: the whole table, as inserts", "noop": "nothing new"}.get(
        mode, "changes since the position"
    )
    target, snapshot, files = str(into.name) if into else name, None, None
    pinned = mode == "noop" and holder.keep(state, head)
    if mode != "noop":
        pinned = holder.hold(head)
        with ChangeSet(source.engine, loaded, start, head) as changes:
            rows, files = changelog(changes, keys), len(changes.files.paths)
            if into:
                position = Position(
                    key, {"source": state.uuid, "snapshot": head}, receipt.snapshot_id if receipt else None
                )
                snapshot = _into(into, position, rows, function, stage_options)
                pinned = pinned and holder.settle(head, holder.tags(state))
            else:
                if changes.files:
                    function(rows)
                source.edit(lambda now: _advancing(now, holder, stored, head, holder.tags(state)))
    return SyncResult(str(source.name), target, mode, reason, head, snapshot, pinned, files)


def _into(
    into: TableHandle, position: Position, rows: DataFrame, function: Callable[..., object], options: dict[str, Any]
) -> int | None:
    stage = Stage(into, position=position, **options)
    try:
        with stage:
            function(rows, stage)
    except PublishConflict:
        stage.discard()
        raise
    return stage.result.snapshot_id


def _stored(state: TableState, pin: Pin) -> dict[str, Any] | None:
    text = state.properties.get(pin.key)
    return None if text is None else parse(text, f"The table property {pin.key}")


def _usable(source: LoadedTable, name: str, stored: dict[str, Any]) -> int | None:
    start: int | None = stored["snapshot"]
    if stored.get("source", source.state.uuid) != source.state.uuid or (
        start is not None and start not in source.state.snapshots
    ):
        raise SnapshotNotFound(
            f"The position of {name!r} is no longer in {source.name}: it expired, or the table was recreated."
            " Nothing was consumed. Clear what the consumer built, and pass restart=True to get the whole table again."
        )
    return start


def _advancing(state: TableState, pin: Pin, read: dict[str, Any] | None, head: int | None, old_tags: list[str]) -> Edit:
    if _stored(state, pin) != read:
        raise PublishConflict(
            f"Another copy of the consumer {pin.consumer!r} ran at the same time, on the same changes."
        )
    return pin.settling(state, head, old_tags)
