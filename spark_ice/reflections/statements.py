"""Runs a parsed reflection statement, and gives its outcome as rows, as SQL does."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.common.results import Result
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.rowsql import result_rows_sql
from spark_ice.engine.session import Engine
from spark_ice.names import literal
from spark_ice.reflections import ddl
from spark_ice.reflections.manager import reflections_of

_LISTED = {
    **dict.fromkeys(("name", "source", "status", "reason"), "string"),
    **dict.fromkeys(("dimensions", "measures"), "array<string>"),
    **dict.fromkeys(("table", "view"), "string"),
    **dict.fromkeys(("rows", "bytes", "source_snapshot_id"), "bigint"),
    "lag": "double",
}
_REFRESHED = {
    **dict.fromkeys(("name", "source", "mode", "reason"), "string"),
    **dict.fromkeys(("source_snapshot_id", "files_read", "recomputed_groups"), "bigint"),
}


def run(engine: Engine, statement: ddl.Statement) -> DataFrame:
    reflections = reflections_of(TableHandle(engine, engine.resolve(statement.table)))
    if isinstance(statement, ddl.Create):
        made = reflections.create_from(
            statement.draft, replace=statement.replace, if_not_exists=statement.if_not_exists
        )
        return _frame(engine, _LISTED, [made])
    if isinstance(statement, ddl.Drop):
        dropped = reflections.drop(statement.name, if_exists=statement.if_exists)
        return engine.sql(f"SELECT {literal(statement.name)} AS name, {literal(dropped)} AS dropped")
    if isinstance(statement, ddl.Refresh):
        return _frame(engine, _REFRESHED, reflections.refresh(statement.name, full=statement.full))
    return _frame(engine, _LISTED, reflections.list())


def _frame(engine: Engine, columns: dict[str, str], results: Sequence[Result]) -> DataFrame:
    return engine.sql(result_rows_sql(columns, results))
