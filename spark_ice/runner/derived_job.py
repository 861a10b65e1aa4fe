"""What the replicate and summarize jobs share."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from pydantic import Field

from spark_ice.config.model import Properties
from spark_ice.consumers.pins import PIN_AGE
from spark_ice.derived import SyncResult
from spark_ice.lake import Lake
from spark_ice.monitoring.outcomes import synced
from spark_ice.runner.job import AuditSpec, Context, Duration, Job, Names, build_audits
from spark_ice.table import Table
from spark_ice.wap.options import OnFailure


class DerivedJob(Job):
    source: str
    target: str
    where: str | None = None
    ref: str = "main"
    pin: bool = True
    pin_for: Duration = PIN_AGE
    overwrite: bool = False
    partition_by: Names = Field(default_factory=list)
    sort_by: Names = Field(default_factory=list)
    properties: Properties = Field(default_factory=dict)
    audits: list[AuditSpec] = Field(default_factory=list)
    on_failure: OnFailure = "discard"

    def written_tables(self, lake: Lake) -> list[str]:
        return [self.target]

    def follow(self, source: Table) -> SyncResult:
        raise NotImplementedError

    def run(self, lake: Lake, context: Context) -> SyncResult:
        began, target = time.monotonic(), lake.table(self.target).handle
        before, result = target.find(), self.follow(lake.table(self.source))
        run = synced(result, target.load().state, before.state.head() if before else None, (result.source,))
        context.report(replace(run, seconds=round(time.monotonic() - began, 3)))
        return result

    def options(self) -> dict[str, Any]:
        names = ("where", "ref", "pin", "pin_for", "overwrite", "partition_by", "sort_by", "properties", "on_failure")
        return {**{name: getattr(self, name) for name in names}, "audits": build_audits(self.audits)}
