"""A reflection's state, worked out from the metadata of its table and its source. No Spark job runs."""

from __future__ import annotations

from dataclasses import replace

from spark_ice.consumers.lag import lag
from spark_ice.derived.target import TargetPosition
from spark_ice.engine.catalyst.plans import view_exists
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.reflections.binding import BoundDefinition, Broken, read_definition
from spark_ice.reflections.candidate import size
from spark_ice.reflections.definition import name_of
from spark_ice.reflections.lag import is_current
from spark_ice.reflections.results import Reflection


def describe(engine: Engine, source: LoadedTable, key: str, text: str) -> Reflection:
    try:
        definition = read_definition(text, source)
        bound = BoundDefinition(engine, definition, source)
    except Broken as why:
        return Reflection(name_of(key, text), str(source.name), "broken", str(why))
    table, view = definition.table_in(source.name.catalog), definition.view_in(source.name.catalog)
    described = Reflection(
        definition.name,
        str(source.name),
        "needs_refresh",
        "it has not been built yet, or its table was dropped",
        dimensions=tuple(map(str, definition.dimensions)),
        measures=tuple(definition.aggregates),
        table=str(table),
        view=str(view) if view_exists(engine, view) else None,
    )
    if (target := engine.find(table)) is None:
        return described
    standing, (rows, weight) = TargetPosition.of(target), size(target.state, target.state.head())
    described = replace(described, reason=bound.obstacle(source, target, standing), rows=rows, bytes=weight)
    if described.reason or standing.progress is None:
        return described
    position = standing.progress.snapshot
    current = is_current(source.state, position)
    return replace(
        described, status="fresh" if current else "behind", source_snapshot_id=position, lag=lag(source.state, position)
    )
