"""How far a reflection is behind its source, from metadata alone."""

from __future__ import annotations

import datetime as dt

from spark_ice.iceberg.state import TableState, now_ms


def is_current(source: TableState, position: int | None) -> bool:
    """Whether main has the rows that it had at `position`. A compaction changes none."""
    unseen = source.between(position, source.head())
    return unseen is not None and all(commit.operation == "replace" for commit in unseen)


def lag(source: TableState, position: int | None) -> dt.timedelta | None:
    """The age of the oldest change that came after `position`; None if a rollback or expiry hides it."""
    unseen = source.between(position, source.head())
    if unseen is None:
        return None
    times = [commit.timestamp_ms for commit in unseen if commit.operation != "replace"]
    return dt.timedelta(milliseconds=max(0, now_ms() - min(times)) if times else 0)
