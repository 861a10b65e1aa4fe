"""Time travel that means the same on every Spark version and in every time zone."""

from __future__ import annotations

import datetime as dt

from pyspark.sql import DataFrame

from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN, instant, millis

Point = int | str | dt.datetime
"""A snapshot's id, a ref's name, or an instant in main's history."""


def snapshot_at(table: LoadedTable, point: Point) -> int | None:
    """The snapshot that a point names. Only main of a table that was never written to has none."""
    state = table.state
    if isinstance(point, dt.datetime):
        if point.utcoffset() is None:
            raise UsageError(f"The time {point} has no zone, so it names no instant. Pass one with tzinfo.")
        if (found := state.snapshot_at(millis(point))) is None:
            log = state.raw.get("snapshot-log")
            begins = f"begins at {instant(log[0]['timestamp-ms']).astimezone(point.tzinfo)}" if log else "is empty"
            raise SnapshotNotFound(
                f"{table.name} has no snapshot as of {point}. Its retained history {begins}.",
                table=table.name,
                point=point,
            )
        return found
    if isinstance(point, str):
        if point != MAIN and point not in state.refs:
            known = ", ".join(sorted(state.refs)) or "none"
            raise SnapshotNotFound(
                f"{table.name} has no branch or tag {point!r}. Its refs: {known}.", table=table.name, point=point
            )
        return state.head(point)
    if not isinstance(point, int) or isinstance(point, bool):
        raise UsageError(f"Expected a snapshot id, a ref's name or a datetime with a zone, not {point!r}.")
    if point not in state.snapshots:
        raise SnapshotNotFound(
            f"{table.name} has no snapshot {point}. It may have expired.", table=table.name, point=point
        )
    return point


def read(table: TableHandle, snapshot: int | None, ref: str | None, as_of: dt.datetime | None) -> DataFrame:
    given = [point for point in (snapshot, ref, as_of) if point is not None]
    if len(given) > 1:
        raise UsageError("Pass at most one of snapshot, ref and as_of.")
    for label, point, kind in (("snapshot", snapshot, int), ("ref", ref, str), ("as_of", as_of, dt.datetime)):
        if point is not None and not isinstance(point, kind):
            raise UsageError(f"{label} must be of type {kind.__name__}, not {point!r}.")
    loaded = table.load()
    found = snapshot_at(loaded, given[0]) if given else None
    if not given or ref == MAIN:
        name = table.name.sql
    elif ref is not None and loaded.state.refs[ref].type == "branch":
        name = table.name.child(f"branch_{ref}")  # a branch has the current schema, a snapshot its own
    else:
        name = table.name.child(f"snapshot_id_{found}")
    return table.engine.table(name)


def metadata_table(table: TableHandle, kind: str) -> DataFrame:
    table.load()
    return table.engine.table(table.name.child(kind))
