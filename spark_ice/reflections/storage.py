"""A reflection's own table and view: refreshing them, tidying them, and removing them."""

from __future__ import annotations

import logging

from spark_ice.consumers.pins import consumer_records, forget
from spark_ice.derived import SyncResult, summarize
from spark_ice.engine.catalyst.plans import view_exists, with_settings
from spark_ice.engine.handle import TableHandle
from spark_ice.errors import SparkIceError
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.names import quote, quote_all, split
from spark_ice.operations.definition import drop
from spark_ice.records import keys
from spark_ice.reflections.definition import Definition

log = logging.getLogger(__name__)
UPKEEP = Upkeep(every_commits=10, keep_snapshots=10)


def refresh(source: TableHandle, definition: Definition, *, full: bool, upkeep: Upkeep | None = UPKEEP) -> SyncResult:
    engine = with_settings(source.engine, definition.settings)
    target = TableHandle(engine, definition.table_in(source.name.catalog))
    result = summarize(
        TableHandle(engine, source.name),
        target,
        by=definition.groups,
        measures=definition.aggregates,
        full=full,
        partition_by=[item.sql for item in definition.partition_by],
        sort_by=[quote(name) for name in definition.sort_by],
        bindings=definition.fields,
        consumer_kind="reflection",
    )
    if result.mode == "full":  # the types of the columns may be new
        _create_view(source, definition)
    if result.mode != "noop":
        try_upkeep(target, upkeep)
    return result


def remove(source: TableHandle, definition: Definition, *, keep_view: bool = False) -> None:
    """Deletes the reflection's rows, and lets go of the source's snapshot that it pinned."""
    engine, catalog = source.engine, source.name.catalog
    if not keep_view and view_exists(engine, definition.view_in(catalog)):
        engine.sql(f"DROP VIEW IF EXISTS {definition.view_in(catalog).sql}")
    target = TableHandle(engine, definition.table_in(catalog))
    found = target.find()
    if found is not None and keys.DERIVED in found.state.properties:
        drop(target, purge=True, if_exists=True)
    # A reflection is named by its table, under each session's name for the catalog. Other consumers have any name.
    records = (record for record in consumer_records(source.load().state) if record.kind == "reflection")
    own = {record.identity for record in records if split(record.name)[1:] == target.name.parts[1:]}
    # A first build that failed left only its tag.
    forget(source, {*own, str(target.name), *([found.state.uuid] if found else [])})


def _create_view(source: TableHandle, definition: Definition) -> None:
    view, table = definition.view_in(source.name.catalog), definition.table_in(source.name.catalog)
    columns = quote_all([*(item.name for item in definition.dimensions), *definition.aggregates])
    # Each reader has its own name for the catalog, so the view leaves it out where that means the same table.
    short = quote(*table.parts[1:])
    read = short if source.engine.resolve(short) == table else table.sql
    try:
        source.engine.sql(f"CREATE OR REPLACE VIEW {view.sql} AS SELECT {columns} FROM {read}")
    except SparkIceError as failure:  # Hadoop and Glue catalogs have no views
        log.warning("The reflection %s has no view, so other engines must read %s: %s", definition.name, table, failure)
