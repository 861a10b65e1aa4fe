"""Runs one CALL on a table, and reads its output by column name."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

from spark_ice.common.options import public
from spark_ice.engine.failures import translated
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.maintenance.listing import Store
from spark_ice.errors import UsageError
from spark_ice.metadata.locations import is_remote
from spark_ice.procedures.arguments import call_sql
from spark_ice.procedures.neighbours import find_neighbour

Output = TypeVar("Output")
_MAKE_THE_TABLE = ("snapshot", "migrate", "register_table")


@public
class Caller:
    def __init__(self, table: TableHandle) -> None:
        self._table = table

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._table.name)!r})"

    def _call(self, procedure: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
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
            return [row.asDict() for row in frame.collect()]

    def _rows(self, procedure: str, output: type[Output], arguments: dict[str, Any]) -> list[Output]:
        columns = self._columns(output)
        return [output(*(row.get(column) for column in columns)) for row in self._call(procedure, arguments)]

    def _one(self, procedure: str, output: type[Output], arguments: dict[str, Any]) -> Output:
        """The statistics procedures give no row for an empty table; their result then holds None."""
        rows = self._rows(procedure, output, arguments)
        return rows[0] if rows else output(*(None for _ in self._columns(output)))

    def _for_orphans(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `remove_orphan_files`, once it is known that the location is the table's alone."""
        loaded = self._table.load()
        store, folder = Store(loaded), str(arguments["location"] or loaded.state.location)
        if arguments["file_list_view"] is not None:  # Iceberg takes the rows that start with the location: t_2 for t
            return {**arguments, "location": folder.rstrip("/") + "/"}
        if not store.can_list(folder):
            return arguments
        files = store.files(folder)
        if refusal := find_neighbour(store, self._table.load().state, folder, files):
            raise UsageError(refusal, table=self._table.name)
        by_prefix = arguments["prefix_listing"] is None and is_remote(folder) and not store.is_hadoop
        return {**arguments, "prefix_listing": True} if by_prefix else arguments

    @staticmethod
    def _columns(output: Any) -> list[str]:
        return [field.name for field in dataclasses.fields(output)]
