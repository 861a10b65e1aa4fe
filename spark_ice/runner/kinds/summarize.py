"""The job that keeps a summary current."""

from __future__ import annotations

from spark_ice.derived import SyncResult
from spark_ice.lake import Lake
from spark_ice.runner.derived_job import DerivedJob
from spark_ice.runner.job import Context, Names


class SummarizeJob(DerivedJob):
    by: Names | dict[str, str]
    measures: dict[str, str]

    def run(self, lake: Lake, context: Context) -> SyncResult:
        return lake.table(self.source).summarize_to(self.target, by=self.by, measures=self.measures, **self.options())


JOB = SummarizeJob
