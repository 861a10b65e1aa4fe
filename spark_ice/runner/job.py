"""What every kind of job has, and what it is given when it runs."""

from __future__ import annotations

import datetime as dt
import json
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from spark_ice import audits as auditing
from spark_ice.common.durations import parse_duration
from spark_ice.common.results import plain
from spark_ice.config import redact
from spark_ice.config.model import Settings, absolute, scheme
from spark_ice.engine.failures import translated

if TYPE_CHECKING:
    from pyspark.sql.streaming.query import StreamingQuery

    from spark_ice.lake import Lake


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return path if scheme(path) else str(absolute(path, info))


def _checked_audit(spec: dict[str, Any]) -> dict[str, Any]:
    auditing.from_spec(spec)
    return spec


Duration = Annotated[dt.timedelta, BeforeValidator(parse_duration)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
FilePath = Annotated[str, AfterValidator(_beside_the_file)]
"""A URI, or a path that is relative to the job's file."""
AuditSpec = Annotated[dict[str, Any], AfterValidator(_checked_audit)]


def build_audits(specs: list[dict[str, Any]]) -> list[auditing.Audit]:
    return [auditing.from_spec(spec) for spec in specs]


def print_event(event: dict[str, Any]) -> None:
    print(redact(json.dumps(event)), file=sys.stdout, flush=True)


@dataclass
class Context:
    """`stop` is set by SIGTERM and SIGINT. `then()` runs the jobs that the file chains after this one."""

    job: str
    stop: threading.Event = field(default_factory=threading.Event)
    then: Callable[[], None] = lambda: None
    write: Callable[[dict[str, Any]], None] = print_event

    def log(self, event: str, **fields: Any) -> None:
        """One line of JSON."""
        now = dt.datetime.now(dt.timezone.utc).isoformat(timespec="milliseconds")
        self.write({"time": now, "job": self.job, "event": event, **plain(fields)})

    def wait(self, query: StreamingQuery) -> None:
        """Block until a stream ends. When told to stop, give the batch in hand a moment to finish, and end it."""
        with translated():
            while not query.awaitTermination(1):
                if self.stop.is_set():
                    batch = query.lastProgress
                    for _ in range(100):
                        if not query.status["isTriggerActive"] or query.lastProgress != batch or not query.isActive:
                            break
                        threading.Event().wait(0.2)
                    query.stop()


class Job(Settings):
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
    retries: int = Field(default=3, ge=0)
    """With `every`: how many runs in a row may fail on a lost race or an unreachable service."""
    then: list[Any] = Field(default_factory=list)
    """Jobs that run after each run of this one, or after each batch of a stream. `load_job` makes them Jobs."""

    def connectors(self) -> set[str]:
        """The switches of the profile that this job needs on: `kafka`, `avro`."""
        return set()

    def run(self, lake: Lake, context: Context) -> object:
        """Do the work once, and return a result for the log. The chained jobs run when this returns."""
        raise NotImplementedError
