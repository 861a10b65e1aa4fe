"""The job that maintains tables and namespaces."""

from __future__ import annotations

import itertools

from pydantic import Field

from spark_ice.lake import Lake
from spark_ice.maintenance import MaintenanceIncomplete, MaintenanceResult, Policy, maintain_all, tables_in
from spark_ice.monitoring.outcomes import failed
from spark_ice.runner.job import Context, Job, Names


class MaintainJob(Job):
    tables: Names = Field(min_length=1)
    """Tables or namespaces. A namespace is listed anew for each run."""
    dry_run: bool = False
    policy: Policy = Field(default_factory=Policy)
    """Its keys go over those of each table's own policy."""

    def run(self, lake: Lake, context: Context) -> list[MaintenanceResult]:
        tables = dict.fromkeys(table for name in self.tables for table in tables_in(lake.engine, name))
        # A run over a namespace can be long, so on an interval a stop takes effect between tables.
        wanted = itertools.takewhile(lambda _: not self.repeats or not context.stop.is_set(), tables)
        results = list(maintain_all(wanted, self.policy, dry_run=self.dry_run))
        for result in (result for result in results if not result.ok):
            context.report(failed(result.table, MaintenanceIncomplete([result])))
        if not all(result.ok for result in results):
            if not self.repeats:
                raise MaintenanceIncomplete(results)
            context.log("incomplete", message=str(MaintenanceIncomplete(results)))
        return results


JOB = MaintainJob
