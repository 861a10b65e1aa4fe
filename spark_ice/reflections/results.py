"""What the calls about reflections give back."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from spark_ice.common.results import Result

Status = Literal["fresh", "behind", "needs_refresh", "broken"]
HOW = {
    "fresh": "it is up to date",
    "combined": "it is combined with the table's changes since its last refresh",
    "stale": "it is behind, but within max_staleness",
}


@dataclass(frozen=True)
class Reflection(Result):
    """Queries use a reflection that is `fresh` or `behind`. `reason` explains the other two states.

    `table` holds its rows; `view` is None where the catalog has no views. `lag` is the age of the oldest change that
    it has not seen, or None if that is unknown.
    """

    name: str
    source: str
    status: Status
    reason: str | None = None
    dimensions: tuple[str, ...] = ()
    measures: tuple[str, ...] = ()
    table: str | None = None
    view: str | None = None
    rows: int | None = None
    bytes: int | None = None
    source_snapshot_id: int | None = None
    lag: dt.timedelta | None = None


@dataclass(frozen=True)
class RefreshResult(Result):
    """`files_read` counts the source's changed data files, and `recomputed_groups` the groups that were reread."""

    name: str
    source: str
    mode: Literal["noop", "incremental", "full", "broken"]
    reason: str
    source_snapshot_id: int | None = None
    files_read: int | None = None
    recomputed_groups: int = 0


@dataclass(frozen=True)
class Verdict(Result):
    """One reflection against one aggregation. `mode` is None unless it was used."""

    reflection: str
    source: str
    used: bool
    reason: str
    mode: Literal["fresh", "combined", "stale"] | None = None


@dataclass(frozen=True)
class Explanation(Result):
    """`reflection` names the first one used, and `considered` has a verdict on each of the tables' reflections."""

    reflection: str | None
    reason: str
    considered: tuple[Verdict, ...] = ()

    def __str__(self) -> str:
        return self.reason
