"""How far a reflection is behind its source, from metadata alone."""

from __future__ import annotations

import datetime as dt

from spark_ice.consumers.lag import lag
from spark_ice.iceberg.state import TableState


def is_current(source: TableState, position: int | None) -> bool:
    """Whether main has the rows that it had at `position`. A compaction changes none."""
    return has_rows_of(source, position, source.head())


def has_rows_of(source: TableState, position: int | None, snapshot: int | None) -> bool:
    """Whether the snapshot has the rows that the table had at `position`."""
    unseen = source.between(position, snapshot)
    return unseen is not None and all(commit.operation == "replace" for commit in unseen)


def is_within(source: TableState, position: int | None, staleness: dt.timedelta) -> bool:
    """Whether it is behind, by no more than that. Rows that a rollback took back are never served."""
    behind = lag(source, position)
    return bool(behind and behind <= staleness) and source.between(position, source.head()) is not None
