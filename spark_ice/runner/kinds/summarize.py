"""The job that keeps a summary current."""

from __future__ import annotations

from spark_ice.derived import SyncResult
from spark_ice.runner.derived_job import DerivedJob
from spark_ice.runner.job import Names
from spark_ice.table import Table


class SummarizeJob(DerivedJob):
    by: Names | dict[str, str]
    measures: dict[str, str]

    def follow(self, source: Table) -> SyncResult:
        return source.summarize_to(self.target, by=self.by, measures=self.measures, **self.options())


JOB = SummarizeJob
