"""What every kind of job has, and what it is given when it runs."""

from __future__ import annotations

import datetime as dt
import json
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from spark_ice import audits as auditing
from spark_ice.common.durations import parse_duration
from spark_ice.common.options import public
from spark_ice.common.results import plain
from spark_ice.config import redact, remember_secrets
from spark_ice.config.model import Settings, absolute, flatten, scheme
from spark_ice.engine.failures import translated
from spark_ice.errors import UsageError
from spark_ice.monitoring.outcomes import TableRun
from spark_ice.runner.schedule import checked_cron, checked_zone

if TYPE_CHECKING:
    from pyspark.sql.streaming.query import StreamingQuery

    from spark_ice.lake import Lake


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return path if scheme(path) else str(absolute(path, info))


def _checked_audit(spec: dict[str, object]) -> dict[str, object]:
    auditing.from_spec(spec)
    return spec


Scope = Literal["whole", "part", "continuous", "trial"]
Duration = Annotated[dt.timedelta, BeforeValidator(parse_duration)]
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], ONE_OR_MANY]
FilePath = Annotated[str, AfterValidator(_beside_the_file)]
"""A URI, or a path that is relative to the job's file."""
AuditSpec = Annotated[dict[str, object], AfterValidator(_checked_audit)]
"""One table under `[[audits]]`: an audit's `kind` and its arguments, checked when the file is read."""


@public
def build_audits(specs: Iterable[Mapping[str, object]]) -> list[auditing.Audit]:
    """The audits that a job's `AuditSpec`s describe. It runs none, and commits nothing."""
    return [auditing.from_spec(spec) for spec in specs]


def print_event(event: dict[str, object]) -> None:
    print(redact(json.dumps(event)) + "\n", end="", file=sys.stdout, flush=True)  # in one piece, for threads


@dataclass
class Context:
    """What a job is given while it runs. `job` is its name in the log, and `write` takes each event of the log.

    `stop` is set by SIGTERM and SIGINT. `then()` runs the jobs that the file chains after this one. `report` takes what
    the run did to each table, for its record. `token` names the run there, and a load publishes with it.
    """

    job: str
    stop: threading.Event = field(default_factory=threading.Event)
    then: Callable[[], None] = lambda: None
    write: Callable[[dict[str, object]], None] = print_event
    report: Callable[[TableRun], None] = lambda _: None
    token: str | None = None

    def log(self, event: str, **fields: object) -> None:
        """Write one line of JSON with any fields. It commits nothing."""
        now = dt.datetime.now(dt.timezone.utc).isoformat(timespec="milliseconds")
        self.write({"time": now, "job": self.job, "event": event, **plain(fields)})

    @public
    def wait(self, query: StreamingQuery) -> None:
        """Block until a stream ends. When told to stop, give the batch in hand a moment to finish, and end it.

        The stream goes on committing its batches meanwhile; this call commits nothing.
        """
        with translated():
            while not query.awaitTermination(1):
                if self.stop.is_set():
                    batch = query.lastProgress
                    for _ in range(100):
                        if not query.status["isTriggerActive"] or query.lastProgress != batch or not query.isActive:
                            break
                        threading.Event().wait(0.2)
                    query.stop()


# Not the whole class, since `log` takes any keyword.
Context.__init__ = public(Context.__init__)  # type: ignore[method-assign]


@public
class Job(Settings):
    """The keys that every job file has. A kind of job adds its own, and implements `run`."""

    version: Literal[1] = 1
    kind: str
    name: str | None = None
    """For the log. By default, the file's name."""
    profile: str | None = None
    config: FilePath | None = None
    """The spark-ice.toml that has the profile, if the usual look-up would not find it."""
    warehouse: FilePath | None = None
    """The embedded lake's folder, instead of a profile."""
    every: Duration | None = None
    """Run again and again, each run starting this long after the last one did."""
    cron: Annotated[str, AfterValidator(checked_cron)] | None = None
    """Run at these times. One that passes while a run is going on is left out."""
    timezone: Annotated[str, AfterValidator(checked_zone)] | None = None
    """That of `cron`; by default UTC."""
    retries: int = Field(default=3, ge=0)
    """With `every` or `cron`: how many runs in a row may fail on a lost race or an unreachable service."""
    then: list[Job] = Field(default_factory=list)
    """Jobs that run after each run of this one, or after each batch of a stream."""
    freshness: Duration | None = None
    """The job is late once its last success is older than this."""
    record: bool = True
    """Keep the job's runs in the lake."""
    openlineage: bool | dict[str, object] = False
    """Send OpenLineage events: as its client is set up, or with these settings."""

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Job:
        if self.cron and self.every is not None:
            raise ValueError("give either every or cron")
        if self.timezone and not self.cron:
            raise ValueError("timezone is for cron. Spark's own is a setting of the profile")
        if any(chained._doubles_rows() for chained in self.then):
            raise ValueError("force would load the same files again at every run or batch, so it does not go in `then`")
        if isinstance(self.openlineage, dict):
            remember_secrets(flatten(self.openlineage))
        return self

    def _doubles_rows(self) -> bool:
        """Whether a second run would add the rows of the first again."""
        return False

    @property
    def repeats(self) -> bool:
        """Whether it has `every` or `cron`."""
        return self.every is not None or self.cron is not None

    def run_scope(self) -> Scope:
        """Whether a run does the `whole` job or a `part`, is `continuous`, or is a `trial`. It commits nothing."""
        return "whole"

    def written_tables(self, lake: Lake) -> list[str]:
        """The tables that a failure of the job leaves behind, as far as it knows them. It commits nothing."""
        return []

    def connectors(self) -> set[str]:
        """The switches of the profile that this job needs on: `kafka`, `avro`. It commits nothing."""
        return set()

    def run(self, lake: Lake, context: Context) -> object:
        """Do the work once, and return a result for the log. The chained jobs run when this returns.

        It commits what its kind of job does.
        """
        raise UsageError(f"{type(self).__name__} has no `run`. Use `load_job`, or a subclass that implements it.")
