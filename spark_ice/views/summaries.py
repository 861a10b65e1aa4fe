"""`summarize_to`, which keeps a summary's own state columns where it can, and else makes a view."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typing_extensions import Unpack

from spark_ice import derived
from spark_ice.derived.catch_up import SyncResult
from spark_ice.derived.definition import Definition, relative
from spark_ice.derived.following import FollowOptions
from spark_ice.derived.measures import NotAMeasure
from spark_ice.derived.summary import Dimensions
from spark_ice.derived.target import DerivedRecord
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.handle import TableHandle
from spark_ice.iceberg.state import MAIN
from spark_ice.names import pick_columns, quote
from spark_ice.views.calls import MaterializeOptions, materialize


def summarize(
    source: TableHandle,
    target: TableHandle,
    by: Dimensions,
    measures: Mapping[str, str],
    where: str | None,
    **options: Unpack[FollowOptions],
) -> SyncResult:
    """See `Table.summarize_to`."""
    found = target.find()
    stored = Definition.of(found.state) if found else None
    mark = {"summary_of": quote(*relative(source.name.parts, target.name))}
    if stored and stored.arguments == mark:
        options["overwrite"] = True
    try:
        return derived.summarize(source, target, by=by, measures=measures, where=where, **options)
    except NotAMeasure:
        loaded, engine, ref = source.load(), source.engine, options.get("ref", MAIN)
    groups = (
        by if isinstance(by, Mapping) else {c: quote(c) for c in pick_columns(by, loaded.state.columns, source.name)}
    )
    items = ", ".join(
        f"{checked(engine, text)} AS {quote(name)}" for name, text in (*groups.items(), *measures.items())
    )
    table = source.name.sql if ref == MAIN else source.name.child(f"branch_{ref}")
    keys = ", ".join(str(at + 1) for at in range(len(groups)))
    query = f"SELECT {items} FROM {table} WHERE {checked(engine, where or 'true')}"
    query += f" GROUP BY {keys}" if keys else " HAVING true"
    kept: Any = {key: value for key, value in options.items() if key in MaterializeOptions.__annotations__}
    if found and DerivedRecord.of(found.state).source_uuid == loaded.state.uuid:
        kept["overwrite"] = True
    return materialize(target, query, arguments=mark, **kept)
