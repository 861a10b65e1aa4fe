"""Runs a statement about a materialized view, and gives its outcome as rows."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.derived.catch_up import SyncResult
from spark_ice.derived.definition import Definition
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import result_rows_sql
from spark_ice.engine.session import Engine
from spark_ice.errors import TableExists, UsageError
from spark_ice.names import literal
from spark_ice.views.calls import Defining, materialize, refreshed
from spark_ice.views.explaining import explanation
from spark_ice.views.run import Run, not_refreshable
from spark_ice.views.statements import Statement
from spark_ice.views.states import drop

_COLUMNS = {**dict.fromkeys(("target", "mode", "reason"), "string"), "snapshot_id": "bigint"}


def run(engine: Engine, statement: Statement) -> DataFrame:
    table = TableHandle(engine, engine.resolve(statement.name))
    if statement.verb == "create":
        return _create(table, statement)
    found = table.find() if statement.tolerant else table.load()
    stored = _view_definition(found) if found else None
    if statement.verb == "drop":
        dropped = drop(table, purge=True, if_exists=statement.tolerant)
        return engine.sql(f"SELECT {literal(str(table.name))} AS name, {literal(dropped)} AS dropped")
    assert found is not None and stored is not None
    if stored.unstored:
        raise UsageError(not_refreshable(table.name, stored))
    if statement.explain:
        dry = Run(engine, {}, dry=True)
        return _plan(engine, explanation(dry.stored_view(found, stored, full=statement.full)))
    return _rows(engine, refreshed(engine, [table.name], full=statement.full, raising=True).tables)


def _create(table: TableHandle, statement: Statement) -> DataFrame:
    engine, options = table.engine, statement.options or {}
    found = table.find()
    if statement.explain:
        return _plan(
            engine, explanation(Defining(table, statement.query, options).view(Run(engine, {}, dry=True), found))
        )
    is_there = found is not None and (found.state.head() is not None or Definition.of(found.state) is None)
    if is_there and statement.tolerant:
        return _rows(engine, [])
    if is_there and not statement.replace:
        raise TableExists(f"{table.name} exists already. Use CREATE OR REPLACE, or REFRESH it.", table=table.name)
    return _rows(engine, [materialize(table, statement.query, **options)])


def _view_definition(found: LoadedTable) -> Definition:
    if (stored := Definition.in_force(found)) is None or stored.kind != "view":
        raise UsageError(f"{found.name} is not a materialized view. Nothing was changed.", table=found.name)
    return stored


def _plan(engine: Engine, text: str) -> DataFrame:
    return engine.sql(f"SELECT {literal(text)} AS plan")


def _rows(engine: Engine, results: Sequence[SyncResult]) -> DataFrame:
    return engine.sql(result_rows_sql(_COLUMNS, results))
