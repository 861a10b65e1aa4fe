"""Writes that are given as text, and so can be stored with a stage and run again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from spark_ice.engine.catalyst.relations import reads
from spark_ice.engine.session import Engine
from spark_ice.errors import TableNotFound, UsageError
from spark_ice.names import fill, quote
from spark_ice.operations import writes
from spark_ice.operations.writes import Destination

Action = Callable[[Destination], None]


def action_of(call: Mapping[str, Any]) -> Action:
    ((verb, arguments),) = call.items()

    def run(to: Destination) -> None:
        if verb == "sql":
            if "update" in arguments.lower():
                to.require_row_level()
            to.engine.sql(fill(arguments, table=to.sql))
        elif verb == "delete":
            writes.delete(to, arguments["where"])
        else:
            writes.update(to, arguments["values"], arguments["where"])

    return run


def sql_of(call: Mapping[str, Any]) -> str:
    """All the SQL in a call."""
    ((verb, arguments),) = call.items()
    return str(arguments) if verb == "sql" else " ".join([arguments["where"] or "", *arguments["values"].values()])


def leads_to(to: Destination, name: tuple[str, ...]) -> bool:
    """Whether a name in a statement may stand for the destination's table, or for a view that reads it."""
    try:
        return not name or reads(to.engine, to.engine.table(quote(*name)), to.table)
    except TableNotFound:  # a CTE, whose own tables are among the statement's names
        return False


def on_todays_views(engine: Engine, action: Action) -> Action:
    """The action, refusing to run once a temporary view has been given other rows, as a loop over batches does."""
    then = engine.temp_views()

    def run(to: Destination) -> None:
        now = engine.temp_views()
        for name, definition in then.items():
            if now.get(name) != definition:
                raise UsageError(
                    f"The temporary view {'.'.join(name)!r}, which it may read, was replaced or dropped since."
                )
        action(to)

    return run
