"""Takes away what a reflection has besides its definition: its view, its table and its pin."""

from __future__ import annotations

from spark_ice.consumers.pins import Pin, consumers, release
from spark_ice.engine.catalyst.plans import view_exists
from spark_ice.engine.handle import TableHandle
from spark_ice.names import split
from spark_ice.operations.definition import drop
from spark_ice.records import keys
from spark_ice.reflections.definition import Definition


def remove(source: TableHandle, definition: Definition, *, keep_view: bool = False) -> None:
    """Deletes the reflection's rows, and lets go of the source's snapshot that it pinned."""
    engine, catalog = source.engine, source.name.catalog
    if not keep_view and view_exists(engine, definition.view_in(catalog)):
        engine.sql(f"DROP VIEW IF EXISTS {definition.view_in(catalog).sql}")
    target = TableHandle(engine, definition.table_in(catalog))
    found = target.find()
    if found is not None and keys.DERIVED in found.state.properties:
        drop(target, purge=True, if_exists=True)
    state = source.load().state
    # A reflection is named by its table, under each session's name for the catalog. Other consumers have any name.
    reflections = (consumer.name for consumer in consumers(state) if consumer.kind == "reflection")
    names = {name for name in reflections if split(name)[1:] == target.name.parts[1:]}
    if Pin(source, str(target.name), "reflection", None).tags(state):  # a first build that failed left only its tag
        names.add(str(target.name))
    for name in names:
        release(source, name)
