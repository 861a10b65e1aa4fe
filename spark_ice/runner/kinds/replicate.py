"""The job that keeps a replica current."""

from __future__ import annotations

from spark_ice.derived import SyncResult
from spark_ice.runner.derived_job import DerivedJob
from spark_ice.runner.job import Names
from spark_ice.table import Table


class ReplicateJob(DerivedJob):
    keys: Names
    columns: Names | None = None

    def follow(self, source: Table) -> SyncResult:
        return source.replicate_to(self.target, keys=self.keys, columns=self.columns, **self.options())


JOB = ReplicateJob
