"""The job that keeps a replica current."""

from __future__ import annotations

from spark_ice.derived import SyncResult
from spark_ice.lake import Lake
from spark_ice.runner.derived_job import DerivedJob
from spark_ice.runner.job import Context, Names


class ReplicateJob(DerivedJob):
    keys: Names
    columns: Names | None = None

    def run(self, lake: Lake, context: Context) -> SyncResult:
        return lake.table(self.source).replicate_to(self.target, keys=self.keys, columns=self.columns, **self.options())


JOB = ReplicateJob
