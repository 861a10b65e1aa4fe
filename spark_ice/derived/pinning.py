"""Finds the records in a source that a consumer's own record replaces."""

from __future__ import annotations

from dataclasses import replace

from spark_ice.consumers.pins import FUNCTION, ConsumerRecord, Pin, consumer_records, function_records, uuid_of
from spark_ice.derived.target import SourcePosition
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import display, split
from spark_ice.publish.ledger import Receipt
from spark_ice.records.keys import SOURCE_POSITION


def former_identities(engine: Engine, source: TableState, target: LoadedTable) -> tuple[str, ...]:
    """Those of a dropped table with the target's name, and the target's own from when records were keyed by name."""
    name, records = str(target.name), consumer_records(source)
    found = {name} - {record.name for record in records if record.kind == FUNCTION}
    for record in records:
        if record.kind != FUNCTION and (record.name == name or _is_alias(engine, record, target)):
            found.add(record.identity)
    return tuple(sorted(found - {target.state.uuid}))


def writing_into(pin: Pin, source: TableState, into: LoadedTable, branch: str, *, has_position: bool) -> Pin:
    """A function's pin for one branch of one table. Each has a position of its own, whatever the consumer's name.

    It replaces that for a dropped table of the same name, and those from when records did not name the table.
    """
    identity = f"into {into.state.uuid} {branch}: {pin.consumer}"
    place = display(*into.name.parts, *([] if branch == MAIN else [f"branch_{branch}"]))
    older = (None, f"into: {pin.consumer}") if has_position else ()
    former = {
        record.identity
        for record in function_records(source)
        if record.name == pin.consumer and (record.into == place or record.target in older)
    }
    return replace(pin, target=identity, into=place, former=tuple(sorted(former - {identity})))


def _is_alias(engine: Engine, record: ConsumerRecord, target: LoadedTable) -> bool:
    """Whether a record without a UUID names the target, by another name for its catalog."""
    if record.target is not None or split(record.name)[1:] != target.name.parts[1:]:
        return False
    if (known := uuid_of(engine, record.name)) is not None:
        return known == target.state.uuid
    receipts = filter(None, map(Receipt.of, target.state.snapshots.values()))
    held = (receipt.position(SOURCE_POSITION, SourcePosition) for receipt in receipts)
    return any(position is not None and position.snapshot == record.snapshot for position in held)
