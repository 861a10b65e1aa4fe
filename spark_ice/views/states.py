"""Names and drops a view's state tables, and the pins that they and the view hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from spark_ice.consumers.pins import forget
from spark_ice.derived.definition import Definition, Name, absolute
from spark_ice.derived.target import DerivedRecord
from spark_ice.engine.handle import TableHandle
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName
from spark_ice.operations import definition


def state_name(view: TableName, stored: Definition | None, identity: str) -> TableName:
    """A view that was renamed keeps the state tables that it has."""
    suffix = f"_ice_state_{identity[:12]}"
    known = (absolute(name, view) for name in (stored.states if stored else ()) if name[-1].endswith(suffix))
    return next(known, view.sibling(view.name + suffix))


def drop_states(view: TableHandle, states: Iterable[Name], sources: Sequence[Name]) -> None:
    """`sources` are the tables in which they may have pins."""
    handles = [TableHandle(view.engine, absolute(name, view.name)) for name in states]
    found = [(handle, table) for handle in handles if (table := handle.find())]
    if own := [(handle, table) for handle, table in found if DerivedRecord.of(table.state).kind == "state"]:
        unpin(view, [table.state.uuid for _, table in own], sources)
    for handle, _ in own:
        definition.drop(handle, purge=True, if_exists=True)


def unpin(view: TableHandle, identities: Sequence[str], sources: Iterable[Name]) -> None:
    for name in sources:
        with suppress(SparkIceError):  # it may be gone, or read-only. A pin runs out by itself
            forget(TableHandle(view.engine, absolute(name, view.name)), identities)


def drop(table: TableHandle, *, purge: bool, if_exists: bool) -> bool:
    """Any table. A materialized view takes its state tables with it."""
    found, stored = table.find(), None
    with suppress(SparkIceError):  # a damaged definition is no reason to keep the table
        stored = Definition.of(found.state) if found else None
    was_there = definition.drop(table, purge=purge, if_exists=if_exists)
    if found and stored and stored.kind == "view":
        drop_states(table, stored.states, stored.sources)
        unpin(table, [found.state.uuid], stored.sources)
    return was_there
