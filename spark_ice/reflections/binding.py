"""A definition tied to one schema of its source: whether it can still be right, and the summary that keeps it."""

from __future__ import annotations

from spark_ice.derived.source import Source
from spark_ice.derived.summary import Summary
from spark_ice.derived.target import TargetPosition, mirroring
from spark_ice.engine.catalyst.plans import with_settings
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError, UsageError
from spark_ice.reflections.definition import Definition


class Broken(Exception):
    """No refresh can make the reflection right. The message says why."""


def read_definition(text: str, source: LoadedTable) -> Definition:
    try:
        definition = Definition.parse(text, "its stored definition")
    except ConfigError as fault:
        raise Broken(str(fault).removesuffix(".")) from None
    if definition.source_uuid != source.state.uuid:
        raise Broken("its definition was copied here from another table; drop it and create it again")
    present = {field["id"] for field in source.state.fields}
    if gone := [name for name, field_id in definition.fields.items() if field_id not in present]:
        raise Broken(f"the column {gone[0]} that it uses was dropped; drop the reflection and create it again")
    return definition


class BoundDefinition:
    """`engine` runs under the settings that the reflection was created with."""

    def __init__(self, engine: Engine, definition: Definition, source: LoadedTable) -> None:
        self.definition = definition
        self.engine = with_settings(engine, definition.settings)
        self.source = Source(self.engine, source, definition.fields, bound=True)
        try:
            self.summary = Summary(self.source, definition.groups, definition.aggregates, None)
        except UsageError as fault:
            raise Broken(f"its definition no longer fits the table: {fault}") from None

    def obstacle(self, source: LoadedTable, target: LoadedTable, standing: TargetPosition) -> str | None:
        """Why the stored rows, with the source's changes since, would not give what a recompute gives."""
        if standing.progress is None:
            return standing.lost if standing.unprovable else "it has not been built yet"
        _, ids, changed = mirroring(target.state, source, "summary", self.summary.fields)
        why = standing.obstacle([source.state], self.summary.meaning, ids, self.summary.fields)
        return why or ("the columns of its table were changed from outside" if changed else None)
