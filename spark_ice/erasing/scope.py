"""Finds the tables that an erasure concerns: the table's own side tables, and all that is made from any of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from pyspark.sql import DataFrame

from spark_ice.common.graphs import depths, downstream
from spark_ice.derived.definition import Definition, absolute
from spark_ice.derived.target import DerivedRecord, SourcePosition
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.erasing import memory, side_tables
from spark_ice.erasing.condition import Condition
from spark_ice.erasing.member import Member
from spark_ice.erasing.results import Role
from spark_ice.erasing.side_tables import Lake
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.monitoring.survey import with_spark
from spark_ice.names import TableName, find_column, is_side_table, quote
from spark_ice.publish.ledger import Ledger, Receipt
from spark_ice.records import keys
from spark_ice.reflections.definition import readable, stored


def members(table: TableHandle, root: TableState, condition: Condition) -> list[Member]:
    """The table first, and each other after those that it is made from."""
    found = with_spark(table.engine)
    others = ((name, state) for name, state in found.items() if isinstance(state, TableState))
    # Two catalogs of a session may lead to the same table.
    unique = {
        state.uuid: (name, state) for name, state in sorted(others, key=lambda o: o[0].catalog == table.name.catalog)
    }
    lake = dict({**unique, root.uuid: (table.name, root)}.values())
    reads = {state.uuid: set(_sources(name, state, lake)) - {state.uuid} for name, state in lake.items()}
    _require_own_rows(table.name, root, lake)
    ids = {field["name"]: field["id"] for field in condition.fields}
    first = Member(table, root.uuid, "table", condition, ids, partial(_by_ids, condition, ids), exact=True)
    own = [first, *side_tables.of(first, root, lake), *memory.tables_of(first, root, lake)]
    chosen, rejects = {member.uuid: member for member in own}, _rejects(table, lake)
    for side, views in rejects.items():
        reads[side] |= views
    # What a user's function fills is only looked into, so the erasure does not go on below it.
    ends = {state.uuid for state in lake.values() if not {keys.DERIVED, keys.QUARANTINE} & state.properties.keys()}
    reads = {uuid: sources - (ends - chosen.keys()) for uuid, sources in reads.items()}
    below, depth = downstream(reads, chosen), depths(reads)
    for name, state in sorted(lake.items(), key=lambda pair: (depth[pair[1].uuid], str(pair[0]))):
        if state.uuid in below and state.uuid not in chosen:
            chosen[state.uuid] = _follower(TableHandle(table.engine, name), state, condition, chosen, lake)
    for member in list(chosen.values())[1:]:
        member.reads = frozenset(reads[member.uuid] & chosen.keys())
        if owners := [chosen[view] for view in rejects.get(member.uuid, ()) if view in chosen]:
            member.owners, member.is_opaque = owners, True
        definition = Definition.of(lake[member.handle.name])
        for name in (absolute(name, member.handle.name) for name in (definition.states if definition else ())):
            if name in lake and lake[name].uuid in chosen:
                chosen[lake[name].uuid].owners = [member]
    return list(chosen.values())


def _sources(name: TableName, state: TableState, lake: Lake) -> Iterator[str]:
    """The UUIDs of the tables that it follows, or followed while any of its snapshots was made."""
    receipts = [*Ledger.read(state, MAIN).receipts, *filter(None, map(Receipt.of, state.snapshots.values()))]
    for positions in (receipt.positions for receipt in receipts):
        if value := positions.get(keys.SOURCE_POSITION):
            position = SourcePosition.from_value(value, f"A position of {name}")
            yield from (*(one.source for one in position.reached), *position.upstream)
        consumed = (value for key, value in positions.items() if key.startswith(keys.CONSUME_POSITION_PREFIX) and value)
        yield from (value["source"] for value in consumed)
    if keys.DERIVED in state.properties:
        yield from filter(None, [DerivedRecord.of(state).source_uuid])
        named = (absolute(source, name) for source in (Definition.of(state) or Definition("view", {}, ())).sources)
        yield from (lake[source].uuid for source in named if source in lake)


def _require_own_rows(name: TableName, state: TableState, lake: Lake) -> None:
    if is_side_table(name.name):
        raise UsageError(f"{name} is one of the kit's side tables. Erase from the table that it belongs to.")
    definition, followed = Definition.of(state), DerivedRecord.of(state).source_uuid
    named = [absolute(source, name) for source in definition.sources] if definition and not followed else []
    if sources := [str(one) for one, other in lake.items() if one in named or other.uuid == followed]:
        raise UsageError(
            f"{name} is made from {', '.join(sources)}, so a rebuild would bring the rows back. Nothing was changed."
            " Erase from there, which reaches this table too."
        )


def _rejects(table: TableHandle, lake: Lake) -> dict[str, set[str]]:
    """For each quarantine table of views, those views; all by their UUIDs."""
    found: dict[str, set[str]] = {}
    for name, state in lake.items():
        with suppress(SparkIceError):  # a table that has nothing to do with this erasure may have a damaged record
            if definition := Definition.of(state):
                named = [definition.quarantine.table] if definition.quarantine else []
                for side in side_tables.quarantines(TableHandle(table.engine, name), state, lake, named):
                    found.setdefault(lake[side].uuid, set()).add(state.uuid)
    return found


def _follower(
    table: TableHandle, state: TableState, condition: Condition, known: Mapping[str, Member], lake: Lake
) -> Member:
    record = DerivedRecord.of(state)
    if record.kind == "replica" and (source := known.get(record.source_uuid or "")) and source.exact:
        ids = {name: dict(record.ids).get(key, -1) for name, key in source.ids.items()}
        # Under an earlier schema without one of the columns, the rows had nothing to be told by.
        if all(set(ids.values()) <= {field["id"] for field in schema["fields"]} for schema in state.raw["schemas"]):
            return Member(table, state.uuid, "replica", condition, ids, partial(_by_ids, condition, ids), exact=True)
    alike = {field["name"]: find_column(field["name"], state.columns) for field in condition.fields}
    ids = {name: field["id"] for name, own in alike.items() for field in state.fields if field["name"] == own}
    role = _role(table.name, state, lake)
    return Member(table, state.uuid, role, condition, ids, is_opaque=role != "consumer")


def _role(name: TableName, state: TableState, lake: Lake) -> Role:
    if keys.QUARANTINE in state.properties:
        return "quarantine"
    if keys.DERIVED not in state.properties:
        return "consumer"
    record = DerivedRecord.of(state)
    texts = (
        text for one in lake.values() if one.uuid == record.source_uuid for text in stored(one.properties).values()
    )
    if any(one and one.table_in(name.catalog) == name for one in map(readable, texts)):
        return "reflection"
    roles: dict[str | None, Role] = {"replica": "replica", "summary": "summary", "state": "state"}
    return roles.get(record.kind, "view")


def _by_ids(condition: Condition, ids: Mapping[str, int], loaded: LoadedTable, rows: DataFrame) -> DataFrame:
    own = {field["id"]: quote("r", field["name"]) for field in loaded.state.fields}
    if lost := [name for name, key in ids.items() if key not in own]:
        raise UsageError(f"{loaded.name} has lost the column {lost[0]!r} meanwhile. Run the erasure again.")
    return condition.marked(rows, {name: own[key] for name, key in ids.items()})
