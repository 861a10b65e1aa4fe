"""Runs one CALL on a table, and reads its output by column name."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

from spark_ice.engine.failures import translated
from spark_ice.engine.handle import TableHandle
from spark_ice.procedures.arguments import call_sql

Output = TypeVar("Output")
_MAKE_THE_TABLE = ("snapshot", "migrate", "register_table")


class Caller:
    def __init__(self, table: TableHandle) -> None:
        self._table = table

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._table.name)!r})"

    def _rows(self, procedure: str, output: type[Output], arguments: dict[str, Any]) -> list[Output]:
        engine, name = self._table.engine, self._table.name
        given = {key: value for key, value in arguments.items() if key != "self"}
        statement = call_sql(name.catalog, procedure, {"table": name.sql, **given})
        if procedure not in _MAKE_THE_TABLE:
            self._table.load()  # a plain error if it is missing, and the catalog's cached copy is renewed
        if procedure == "create_changelog_view":  # the view must land in the user's own session
            frame = engine.user_sql(statement)
        else:  # Iceberg parses names and filters a second time, which would substitute ${...} in them
            as_typed = {"spark.sql.variable.substitute": "false"} if "\\u0024{" in statement else None
            frame = engine.sql(statement, settings=as_typed)
        with translated():
            rows = [row.asDict() for row in frame.collect()]
        columns = self._columns(output)
        return [output(*(row.get(column) for column in columns)) for row in rows]

    def _one(self, procedure: str, output: type[Output], arguments: dict[str, Any]) -> Output:
        """The statistics procedures give no row for an empty table; their result then holds None."""
        rows = self._rows(procedure, output, arguments)
        return rows[0] if rows else output(*(None for _ in self._columns(output)))

    @staticmethod
    def _columns(output: Any) -> list[str]:
        return [field.name for field in dataclasses.fields(output)]
