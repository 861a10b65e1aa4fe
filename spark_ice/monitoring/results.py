"""The state of a lake, as `Lake.status` and the commands give it."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from spark_ice.common.results import Result
from spark_ice.monitoring.outcomes import Failure, Mode
from spark_ice.names import by_name

State = Literal["failed", "skipped", "late", "behind", "removed", "staged", "ok"]
ALARMING = ("failed", "skipped", "late")


@dataclass(frozen=True)
class PastRun(Result):
    """What a run of `job` did to a table. `rows` counts those that it wrote."""

    job: str
    at: dt.datetime
    mode: Mode
    rows: int
    quarantined: int
    seconds: float
    failure: Failure | None


@dataclass(frozen=True)
class TableStatus(Result):
    """`state` is the gravest of its `findings`, which have a reason for each state that applies.

    `lag` is the age of the oldest change upstream that a derived table has not seen; None if that is unknown, or it is
    not derived. `sources` are tables, and `inputs` files or topics. The counts are since its jobs' records began.
    """

    table: str
    kind: str
    state: State
    findings: dict[State, str]
    lag: dt.timedelta | None = None
    freshness: dt.timedelta | None = None
    committed_at: dt.datetime | None = None
    sources: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()
    runs: tuple[PastRun, ...] = ()
    succeeded_at: dt.datetime | None = None
    rows_written: int = 0
    failures: int = 0


@dataclass(frozen=True)
class JobRun(Result):
    """One run of a job. One that is `lost` stopped saying that it runs, and never ended."""

    started_at: dt.datetime
    seconds: float
    status: Literal["running", "ok", "failed", "lost"]
    rows: int
    token: str | None
    failure: Failure | None


@dataclass(frozen=True)
class JobStatus(Result):
    """`runs` are the last ones, newest first. The counts are since its record began."""

    job: str
    kind: str
    state: Literal["failed", "late", "running", "ok"]
    reason: str
    succeeded_at: dt.datetime | None
    freshness: dt.timedelta | None
    runs: tuple[JobRun, ...]
    successes: int
    failures: int
    tables: tuple[str, ...]


@dataclass(frozen=True)
class LakeStatus(Result):
    """`ok` is false if a table or a job is late or failed. `status["gold.sales"]` finds a table by its name."""

    ok: bool
    tables: tuple[TableStatus, ...]
    jobs: tuple[JobStatus, ...]

    def __getitem__(self, name: str) -> TableStatus:
        return by_name({one.table: one for one in self.tables}, name)
