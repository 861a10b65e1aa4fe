"""Writes that are given as text, and so can be stored with a stage and run again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.catalyst.inputs import Analysis
from spark_ice.names import fill
from spark_ice.operations import writes
from spark_ice.operations.writes import Destination

Action = Callable[[Destination], object]
"""A write. Where it knows how many rows it was given, it returns that number."""


def action_of(call: Mapping[str, Any]) -> Action:
    ((verb, arguments),) = call.items()

    def run(to: Destination) -> None:
        if verb == "sql":
            _require_resolvable(arguments, to)
            writes.run(to, fill(arguments, table=to.sql))
        elif verb == "delete":
            writes.delete(to, arguments["where"])
        else:
            writes.update(to, arguments["values"], arguments["where"])

    return run


def analysis_of(call: Mapping[str, Any], to: Destination) -> Analysis:
    """What the call would read and mean on this branch, in the session as it is now."""
    ((verb, arguments),) = call.items()
    if verb == "sql":
        _require_resolvable(arguments, to)
        return Analysis.of(to.engine, fill(arguments, table=to.sql), to.table, to.branch)
    values = ", ".join(["1", *(checked(to.engine, value) for value in arguments["values"].values())])
    text = f"SELECT {values} FROM {to.sql} WHERE {checked(to.engine, arguments['where'] or 'true')}"
    return Analysis.of(to.engine, text, to.table, to.branch)


def _require_resolvable(text: str, to: Destination) -> None:
    if "update" in text.lower():
        to.require_row_level()
