"""Makes or evolves the table that takes the changes, and holds it to the settings with which it was begun."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from spark_ice.cdc.layout import COLUMN_SEQUENCES, DELETED_AT, END_AT, SEQUENCE, START_AT, Column, Layout, listed
from spark_ice.cdc.rules import Rules
from spark_ice.cdc.source import Source, converted
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import evolve
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.rowsql import type_sql
from spark_ice.errors import UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.names import find_column, pick_columns, quote
from spark_ice.operations import definition, evolution
from spark_ice.records.keys import CDC
from spark_ice.records.model import CdcRecord


@dataclass(frozen=True)
class ReadyTarget:
    """`given` names the table's columns that the source has."""

    loaded: LoadedTable
    layout: Layout
    given: Sequence[str]
    schema_changes: Sequence[str] = ()


def create(table: TableHandle, source: Source, rules: Rules) -> LoadedTable:
    schema = definition.optional(T.StructType([*source.schema, *_bookkeeping(source, rules, source.sequence_type)]))
    assert isinstance(schema, T.StructType)
    if untyped := [field.name for field in schema if isinstance(field.dataType, T.NullType)]:
        raise UsageError(f"{table.name} can't be made: the source's {untyped[0]!r} has no type. Cast it.")
    _tracked(source.schema.fieldNames(), rules, table)
    # A few rows of each file change in every batch, which copy-on-write would answer by rewriting them all.
    mode = None if str(rules.properties.get("format-version")) == "1" else "merge-on-read"
    properties = definition.table_properties(rules.properties, None, None, mode)
    definition.create(table, schema, partition_by=rules.partition_by, properties=properties, if_not_exists=True)
    return table.load()


def prepare(table: TableHandle, loaded: LoadedTable, source: Source, rules: Rules, *, is_first: bool) -> ReadyTarget:
    """The table with room for the source. `is_first`: no earlier changes stand, so any settings will do."""
    schema = spark_schema(loaded)
    _check_kind(loaded, schema, source, rules, is_first)
    sequence = _sequence_type(loaded, schema, source.sequence_type)
    needed = evolution.to_hold(schema, source.schema)
    if needed.add and not rules.evolve:
        lacking = ", ".join(evolution.describe(replace(needed, widen={})))
        raise UsageError(
            f"The source has columns that {table.name} lacks ({lacking})."
            " Nothing was applied. Pass evolve=True, or leave them out with except_column_list."
        )
    own = _bookkeeping(source, rules, sequence, per_column=COLUMN_SEQUENCES in schema.fieldNames())
    for field in source.schema:  # refuse a type that can't be converted before the table is changed for it
        if name := find_column(field.name, schema.fieldNames()):
            converted("NULL", field.dataType, schema[name].dataType, f"{name!r} of {table.name}")
    change = evolution.to_hold(schema, T.StructType([*(source.schema if rules.evolve else ()), *own]))
    if words := evolution.describe(change):
        evolve(table.engine, loaded, change)
        loaded = table.load()
        schema = spark_schema(loaded)
    layout = _layout(table, loaded.state, schema, source, rules)
    given = pick_columns(source.schema.fieldNames(), loaded.state.columns, table.name)
    return ReadyTarget(_record(table, loaded, layout, is_first), layout, given, words)


def with_column_sequences(table: TableHandle, target: ReadyTarget) -> ReadyTarget:
    """A table needs a sequence for each column only from its first partial update on."""
    wanted = T.StructType([_column_sequences(target.layout.sequence_type)])
    change = evolution.to_hold(spark_schema(target.loaded), wanted)
    evolve(table.engine, target.loaded, change)
    changes = [*target.schema_changes, *evolution.describe(change)]
    return ReadyTarget(table.load(), replace(target.layout, per_column=True), target.given, changes)


def stored_settings(state: TableState) -> CdcRecord | None:
    return CdcRecord.find(state.properties, CDC)


def stored_keys(state: TableState) -> list[str]:
    stored = stored_settings(state)
    return [field["name"] for field in state.fields if stored and field["id"] in stored.keys]


def _bookkeeping(source: Source, rules: Rules, sequence: T.DataType, per_column: bool = False) -> list[T.StructField]:
    fields = [T.StructField(name, sequence) for name in (START_AT, END_AT)] if rules.history else []
    if rules.deleted_flag:
        fields += [T.StructField(rules.deleted_flag, T.BooleanType()), T.StructField(DELETED_AT, sequence)]
    if taken := [field.name for field in fields if find_column(field.name, source.schema.fieldNames())]:
        raise UsageError(f"The source has a column {taken[0]!r}, which these options write. Rename it or leave it out.")
    return [*fields, T.StructField(SEQUENCE, sequence), *([_column_sequences(sequence)] if per_column else [])]


def _column_sequences(sequence: T.DataType) -> T.StructField:
    # Not a map: Spark can't compare rows that hold one.
    entry = T.StructType([T.StructField("id", T.IntegerType()), T.StructField("sequence", sequence)])
    return T.StructField(COLUMN_SEQUENCES, T.ArrayType(entry))


def _check_kind(loaded: LoadedTable, schema: T.StructType, source: Source, rules: Rules, is_first: bool) -> None:
    name, state = loaded.name, loaded.state
    stored = None if is_first else stored_settings(state)
    keys = {find_column(key, state.columns) for key in source.keys}
    has_versions = START_AT in state.columns and START_AT not in source.schema.fieldNames()
    if stored and keys != set(stored_keys(state)):
        raise UsageError(
            f"{name} takes changes by the keys {stored_keys(state)}, not {list(source.keys)}. Nothing was applied."
            " If the new keys name each of its rows, pass reset_memory=True once."
        )
    if has_versions != rules.history and (has_versions or state.head() is not None):
        kept = "versions (stored_as_scd_type=2)" if has_versions else f"rows without {START_AT} and {END_AT}"
        raise UsageError(f"{name} holds {kept}, and can't change its type. Nothing was applied. Use a new table.")
    if stored and stored.deleted_flag not in (None, rules.deleted_flag):
        raise UsageError(f"{name} keeps its deleted rows. Pass soft_deletes={stored.deleted_flag!r}, as before.")
    flag = rules.deleted_flag and find_column(rules.deleted_flag, state.columns)
    if flag and (flag != rules.deleted_flag or schema[flag].dataType != T.BooleanType()):
        raise UsageError(f"{name} has a column {flag!r} that can't serve as the boolean flag {rules.deleted_flag!r}.")


def _sequence_type(loaded: LoadedTable, schema: T.StructType, new: T.DataType) -> T.DataType:
    """The type that holds the stored sequences and the source's."""

    def wider(old: T.DataType, new: T.DataType) -> T.DataType | None:
        if isinstance(old, T.StructType) and isinstance(new, T.StructType) and len(old) == len(new):
            fields = [(a.name, wider(a.dataType, b.dataType)) for a, b in zip(old, new, strict=True)]
            found = [T.StructField(name, kind) for name, kind in fields if kind is not None]
            return T.StructType(found) if len(found) == len(old) else None
        if isinstance(old, T.IntegralType) and isinstance(new, T.IntegralType):
            return new if isinstance(new, T.LongType) else old
        if isinstance(old, T.DecimalType) and isinstance(new, T.DecimalType) and old.scale == new.scale:
            return new if new.precision > old.precision else old
        return old if type_sql(old) == type_sql(new) else None

    stored = next((schema[name].dataType for name in (SEQUENCE, START_AT) if name in schema.fieldNames()), new)
    if (both := wider(stored, new)) is None:
        raise UsageError(
            f"The rows of {loaded.name} are sequenced by {type_sql(stored)}, which can't be compared with this"
            f" sequence_by, of type {type_sql(new)}. Nothing was applied. Cast it, or use a new table."
        )
    return both


def _layout(table: TableHandle, state: TableState, schema: T.StructType, source: Source, rules: Rules) -> Layout:
    own = {rules.deleted_flag, *((START_AT, END_AT) if rules.history else ())}
    columns = {
        field["name"]: Column(field["id"], field["name"], definition.optional(schema[field["name"]].dataType))
        for field in state.fields
        if field["name"] not in own and not field["name"].startswith("_ice_")
    }
    keys = [columns[name] for name in pick_columns(source.keys, columns, table.name)]
    values = [column for column in columns.values() if column not in keys]
    tracked = _tracked(list(columns), rules, table) if rules.history else ()
    sequence = definition.optional(schema[SEQUENCE].dataType)
    return Layout(
        table=str(table.name),
        keys=keys,
        values=values,
        sequence_type=sequence,
        history=rules.history,
        tracked=[column for column in values if column.name in tracked],
        per_column=COLUMN_SEQUENCES in state.columns,
        deleted_flag=rules.deleted_flag,
        check_ties=rules.on_tie == "error",
        adopted=_adopted(source, list(columns), sequence),
    )


def _tracked(columns: Sequence[str], rules: Rules, table: TableHandle) -> list[str]:
    if rules.track_history_column_list is not None:
        return pick_columns(rules.track_history_column_list, columns, table.name)
    untracked = pick_columns(rules.track_history_except_column_list or (), columns, table.name)
    return [name for name in columns if name not in untracked]


def _adopted(source: Source, columns: Sequence[str], sequence: T.DataType) -> str | None:
    """A row that was loaded some other way is as new as its own sequence columns say, if the table has them."""
    names = [name and find_column(name, columns) for name in source.sequence_columns]
    parts = [quote("target", name) for name in names if name]
    if len(parts) < len(names):
        return None
    return f"CAST({parts[0] if len(parts) == 1 else f'struct({listed(parts)})'} AS {type_sql(sequence)})"


def _record(table: TableHandle, loaded: LoadedTable, layout: Layout, is_first: bool) -> LoadedTable:
    stored, tracked = stored_settings(loaded.state), [column.id for column in layout.tracked]
    dropped = [c.name for c in layout.values if stored and c.id in stored.tracked and c.id not in tracked]
    if dropped and not is_first:
        raise UsageError(
            f"{table.name} tracks the history of {dropped[0]!r}, and without it versions would be merged and lost."
            " Nothing was applied. Track it as before, or pass reset_memory=True once to accept that."
        )
    settings = CdcRecord(tuple(sorted(key.id for key in layout.keys)), tuple(tracked), layout.deleted_flag)
    if settings == stored:
        return loaded
    table.edit(lambda _: Edit(properties={CDC: settings.text()}))
    return table.load()
