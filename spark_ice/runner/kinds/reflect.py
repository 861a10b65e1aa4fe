"""The job that keeps reflections within a target lag."""

from __future__ import annotations

import datetime as dt
import time
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from spark_ice.common.durations import parse_duration
from spark_ice.derived import SyncResult
from spark_ice.errors import UsageError
from spark_ice.lake import Lake
from spark_ice.monitoring.outcomes import failed, synced
from spark_ice.reflections import Reflection, RefreshResult
from spark_ice.runner.job import Context, Duration, Job, Names


class ReflectJob(Job):
    """Refreshes the reflections of `tables`, the one that is furthest behind first."""

    tables: Names = Field(min_length=1)
    reflections: Names = Field(default_factory=list)
    """The names of those to refresh. By default, all that the tables have when a run starts."""
    target_lag: Annotated[Duration, Field(gt=dt.timedelta())] | None = None
    """Keep running, and refresh often enough that no change stays unseen for longer than this."""

    @model_validator(mode="before")
    @classmethod
    def _runs_twice_within_the_lag(cls, content: Any) -> Any:
        # A change waits for the next run to start and then to end, so each may take half of the lag.
        if (
            isinstance(content, dict)
            and content.get("target_lag") is not None
            and not {"every", "cron"} & content.keys()
        ):
            return {**content, "every": parse_duration(content["target_lag"]) / 2}
        return content

    def run(self, lake: Lake, context: Context) -> list[RefreshResult]:
        """Each refresh is one commit to its reflection's table."""
        began, wanted = time.monotonic(), {name.lower() for name in self.reflections}
        listed = [item for table in self.tables for item in lake.table(table).reflections.list()]
        if unknown := wanted - {item.name.lower() for item in listed}:
            raise UsageError(f"None of {', '.join(self.tables)} has a reflection {min(unknown)!r}.")
        results = []
        for item in sorted(listed, key=lambda item: item.lag or dt.timedelta(), reverse=True):
            if wanted and item.name.lower() not in wanted:
                continue
            results += _refreshed(lake, item, context)
            reached = item.lag and item.lag + dt.timedelta(seconds=time.monotonic() - began)
            if item.status == "broken":
                context.log("broken", table=item.source, reflection=item.name, reason=item.reason)
            elif reached and self.target_lag and reached > self.target_lag:
                context.log(
                    "lag_exceeded", table=item.source, reflection=item.name, lag=reached, target=self.target_lag
                )
        return results


def _refreshed(lake: Lake, item: Reflection, context: Context) -> list[RefreshResult]:
    began, table = time.monotonic(), lake.table(item.table or item.source).handle
    before = table.find()
    (result,) = lake.table(item.source).reflections.refresh(item.name)
    if result.mode == "broken":
        context.report(failed(table.name, UsageError(f"The reflection {item.name} is broken: {result.reason}")))
    elif after := table.find():
        done = SyncResult(item.source, str(table.name), result.mode, result.reason, None, after.state.head(), True)
        run = synced(done, after.state, before.state.head() if before else None, (item.source,))
        context.report(replace(run, seconds=round(time.monotonic() - began, 3)))
    return [result]


JOB = ReflectJob
