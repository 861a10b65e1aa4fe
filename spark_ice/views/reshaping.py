"""Gives a view other columns or another layout, together with its new rows, in one commit."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import DataFrame

from spark_ice.derived.catch_up import CatchUp
from spark_ice.derived.target import create_target
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.evolve import require_droppable
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import CommitConflict
from spark_ice.iceberg.fields import shape, walk
from spark_ice.operations import definition
from spark_ice.records import keys
from spark_ice.wap import write_once
from spark_ice.wap.quarantine import quarantine_table


def reshape(catch_up: CatchUp, before: LoadedTable, properties: Mapping[str, str]) -> int | None:
    """Replace the table, and then give it its position. A kill between the two costs another rebuild."""
    target, options, mark = catch_up.target, catch_up.options, uuid.uuid4().hex
    wanted = {(path, shape(field)) for path, field in walk(catch_up.derivation.fields)}
    require_droppable(before, {f["id"] for path, f in walk(before.state.fields) if (path, shape(f)) not in wanted})
    states = [before.state, *(source.table.state for source in catch_up.sources)]
    with _audited(catch_up) as rows:
        layout = {**options.layout, "properties": {**options.properties, **properties, keys.REPLACED: mark}}
        create_target(target, rows, states, {**layout, "rows": rows, "replace": True})
    after = target.load()
    head = after.state.snapshots.get(after.state.head() or 0)
    if after.state.properties.get(keys.REPLACED) != mark or (head and head.parent is not None):
        raise CommitConflict(f"Another copy changed {target.name} first.")
    target.engine.refresh_cached(target.name)
    return replace(catch_up, found=after).publish_directly(after, None)


@contextmanager
def _audited(catch_up: CatchUp) -> Iterator[DataFrame]:
    """A stage has its table's columns, so rows with others are audited in a table of their own."""
    target, options, rows = catch_up.target, catch_up.options, catch_up.derivation.compute(catch_up.heads)
    if not options.audits:
        yield rows
        return
    scratch = TableHandle(target.engine, target.name.sibling(f"{target.name.name}_ice_new_{uuid.uuid4().hex[:8]}"))
    policy = options.quarantine
    policy = policy and replace(policy, table=quarantine_table(target, policy.table).name.sql)
    create_target(scratch, rows, [source.table.state for source in catch_up.sources], {})
    try:
        write_once(scratch, lambda stage: stage.append(rows), audits=options.audits, on_failure=policy or "discard")
        loaded = scratch.load()
        yield read_snapshot(target.engine, loaded, loaded.state.head())
    finally:
        definition.drop(scratch, purge=True, if_exists=True)
