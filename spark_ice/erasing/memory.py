"""Erasure from a target of change data capture: block the keys, and give the target a memory without their events."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.cdc import erased
from spark_ice.cdc.batch import Applied, CdcPosition, was_beaten
from spark_ice.cdc.erased import ErasedKeys, KeyTypes
from spark_ice.cdc.layout import DELETE, END_AT, SEQUENCE, UPSERT, listed
from spark_ice.cdc.memory import Pointer, branch_name, open_branch
from spark_ice.cdc.target import stored_settings
from spark_ice.common.options import public
from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot, spark_schema
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.local_rows import Rows
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import view
from spark_ice.erasing import branches
from spark_ice.erasing.condition import MATCH, Condition
from spark_ice.erasing.member import Member
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import PublishConflict, UsageError
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import TableName, pick_columns, quote, same_keys
from spark_ice.publish import direct
from spark_ice.publish.ledger import Ledger
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import CDC_POSITION

_ATTEMPTS = 8


def tables_of(table: Member, state: TableState, lake: Mapping[TableName, TableState]) -> Iterator[Member]:
    """The side table that the target's receipts name, and any that it had before its keys changed."""
    name, values = table.handle.name, (one.positions.get(CDC_POSITION) for one in Ledger.read(state, MAIN).receipts)
    pointers = (CdcPosition.from_value(value, f"A position of {name}").memory for value in values if value)
    named = {pointer.table for pointer in pointers if pointer}
    for other, side in lake.items():
        is_named_alike = other.namespace == name.namespace and other.name.startswith(f"{name.name}_ice_cdc_")
        if other.catalog == name.catalog and (other.parts[1:] in named or is_named_alike):
            own = {field["name"]: field["id"] for field in side.fields}
            ids = {column: own[f"c{key}"] for column, key in table.ids.items() if f"c{key}" in own}
            test = partial(_events, table.handle, table.condition)
            yield Member(TableHandle(table.handle.engine, other), side.uuid, "CDC memory", table.condition, ids, test)


def _events(target: TableHandle, condition: Condition, loaded: LoadedTable, rows: DataFrame) -> DataFrame:
    """An event matches if it is for a blocked key, or has the condition's columns and meets it."""
    state, types = target.load().state, {field.name: field.dataType for field in rows.schema}
    ids, settings = [field["id"] for field in condition.fields], stored_settings(state)
    sets_them = f"NOT arrays_overlap(r.unset, array({listed(ids)})) AND r.last_id >= {max(ids)}"
    only = f"(r.kind = {UPSERT} OR r.move IS NOT NULL) AND {sets_them}"
    if settings and set(ids) <= set(settings.keys):
        only = f"r.kind IN ({UPSERT}, {DELETE})"
    columns = {field["name"]: f"r.c{field['id']}" for field in condition.fields if f"c{field['id']}" in types}
    only = only if len(columns) == len(ids) else "false"
    if (record := ErasedKeys.of(state)) is None:
        return condition.marked(rows, columns, only)
    stored = {int(name[1:]): kind for name, kind in types.items() if name[1:].isdecimal()}
    return condition.marked(
        rows, columns, only, record.condition(stored, types["seq"], "r"), {"erased": record.rows(target)}
    )


def _key_types(loaded: LoadedTable) -> KeyTypes:
    settings, schema = stored_settings(loaded.state), spark_schema(loaded)
    fields = (field for field in loaded.state.fields if settings and field["id"] in settings.keys)
    return {field["id"]: schema[field["name"]].dataType for field in fields}


def keys_to_block(found: Survey, events: Sequence[DataFrame]) -> DataFrame | None:
    """The keys of the rows that are to go. A key that keeps a current row goes on, and loses only its past events."""
    engine, state, settings = found.member.handle.engine, found.state, stored_settings(found.state)
    assert found.member.test is not None
    if not (keys := _key_types(found.loaded)) or settings is None or SEQUENCE not in state.columns:
        return None
    names, is_history = [f"c{key}" for key in keys], END_AT in state.columns
    renamed = listed(f"{quote(field['name'])} AS c{field['id']}" for field in state.fields if field["id"] in keys)
    nothing = f"CAST(NULL AS {type_sql(spark_schema(found.loaded)[SEQUENCE].dataType)})"
    ever = f"SELECT {renamed}, {SEQUENCE} AS seq, {END_AT if is_history else nothing} AS until FROM {view('ever')}"
    views = {"head": found.member.test(found.loaded, read_snapshot(engine, found.loaded, state.head()))}
    for at, rows in enumerate(events):
        ever += f" UNION ALL SELECT {listed(names)}, seq, {nothing} FROM {view(f'events{at}')}"
        views[f"events{at}"] = rows
    current = [f"NOT {MATCH}", *([f"{END_AT} IS NULL"] if is_history else [])]
    current += [f"NOT {quote(settings.deleted_flag)} <=> true"] if settings.deleted_flag else []
    staying = f"SELECT DISTINCT {renamed}, true AS stays FROM {view('head')} WHERE {' AND '.join(current)}"
    ends = "coalesce(max(seq), max(until)) AS seq, max(until) AS until"
    spans = f"SELECT {listed(names)}, {ends} FROM ({ever}) GROUP BY {listed(names)}"
    text = f"""
        SELECT {listed(f"k.{name}" for name in names)},
            IF(stays, seq, NULL) AS through, IF(stays, until, NULL) AS before
        FROM ({spans}) k LEFT JOIN ({staying}) s ON {same_keys(names, "k", "s")}
        WHERE stays IS NULL OR ({str(is_history).lower()} AND seq IS NOT NULL)"""
    with found.matching() as rows, engine.running():
        return engine.sql(text, {**views, "ever": rows}).localCheckpoint()


def _as_events(target: LoadedTable, rejected: DataFrame) -> list[DataFrame]:
    """The keys and sequences of quarantined rows, if they have those."""
    wanted = {field["name"]: f"c{field['id']}" for field in target.state.fields if field["id"] in _key_types(target)}
    wanted[SEQUENCE] = "seq"
    if not set(wanted) <= set(rejected.columns):
        return []
    return [rejected.selectExpr(*(f"{quote(name)} AS {alias}" for name, alias in wanted.items()))]


def block_keys(table: Member, side: Member | None, rejects: Sequence[Member], *, dry_run: bool) -> bool:
    """Says whether there are any. They are blocked before their rows go, so that a rerun still finds them."""
    found = survey(table)
    with ExitStack() as cleanup:
        events = [cleanup.enter_context(survey(side).matching())] if side else []
        for rows in (cleanup.enter_context(survey(one).matching()) for one in rejects):
            events += _as_events(found.loaded, rows)
        keys = keys_to_block(found, events)
    if keys is None or not (count := table.handle.engine.count(keys)):
        return False
    table.done = replace(table.done, keys_blocked=count)
    if not dry_run:
        erased.block(table.handle, _key_types(found.loaded), keys)
    return True


def standing(table: Member, sides: Mapping[TableName, Member]) -> tuple[Pointer | None, Member | None]:
    pointer, name = Applied.of(table.handle).pointer, table.handle.name
    return pointer, sides.get(TableName(name.catalog, pointer.table[:-1], pointer.table[-1])) if pointer else None


def renew(table: Member, sides: Mapping[TableName, Member], on_race: Callable[[], None]) -> None:
    """Publish the target's position again, with a memory that has none of the events.

    A batch that began before the keys were blocked then fails on its position, and starts again.
    """
    tried: list[Applied] = []

    def attempt() -> None:
        if tried:
            on_race()
        tried.append(applied := Applied.of(table.handle))
        if applied.loaded is None or applied.receipt is None:
            return
        pointer, side = standing(table, sides)
        revised = _revised(side, pointer, applied.loaded.state) if side and pointer else pointer

        def positions(receipts: Receipts) -> dict[str, Any]:
            receipt = receipts.position(CDC_POSITION)
            now = receipt.position(CDC_POSITION, CdcPosition) if receipt else None
            if now is None or now.memory != pointer:
                raise PublishConflict(f"Changes were applied to {table.handle.name} meanwhile.")
            return {CDC_POSITION: replace(now, memory=revised).to_value()}

        direct.publish(table.handle, table.handle.load(), None, positions)

    retrying(attempt, limit=_ATTEMPTS, when=partial(was_beaten, table.handle, tried))


def _revised(side: Member, pointer: Pointer, target: TableState) -> Pointer:
    if pointer.snapshot not in (found := survey(side)).doomed:
        return pointer
    branch = branch_name(pointer.writes + 1)
    open_branch(side.handle, branch, pointer, target)
    removed = branches.remove_rows(side, branch) if found.live_rows(pointer.snapshot) else 0
    branches.scrub(side, branch, lambda _: True, lambda: None)
    if (head := side.handle.load().state.head(branch)) is None:
        raise PublishConflict(f"A batch of changes took the place of {branch} in {side.handle.name}.")
    side.done = replace(side.done, rows=removed)
    return replace(pointer, branch=branch, snapshot=head, writes=pointer.writes + 1)


@public
def readmit(table: TableHandle, keys: Rows) -> int:
    """See `Table.readmit`."""
    loaded, rows = table.load(), table.engine.adopt(keys)
    if not (types := _key_types(loaded)):
        raise UsageError(f"{table.name} takes no changes by apply_changes, so no key of it is blocked.")
    fields = [field for field in loaded.state.fields if field["id"] in types]
    names = pick_columns([field["name"] for field in fields], rows.columns, "The rows to readmit")
    items = (
        f"CAST({quote(name)} AS {type_sql(types[f['id']])}) AS c{f['id']}"
        for name, f in zip(names, fields, strict=True)
    )
    return erased.unblock(table, types, table.engine.sql(f"SELECT {listed(items)} FROM {view('rows')}", {"rows": rows}))
