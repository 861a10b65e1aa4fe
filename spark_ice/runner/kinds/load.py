"""The job that loads the files it has not loaded yet."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, Field

from spark_ice.common.results import counted
from spark_ice.config import redact
from spark_ice.lake import Lake
from spark_ice.loading import LoadOptions, LoadResult, load_files
from spark_ice.monitoring import TableRun
from spark_ice.runner.job import AuditSpec, Context, FilePath, Job, Names, build_audits


class LoadJob(Job):
    table: str
    files: Annotated[list[FilePath], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    create: bool = False
    partition_by: Names = Field(default_factory=list)
    options: LoadOptions = Field(default_factory=LoadOptions.parse)
    audits: list[AuditSpec] = Field(default_factory=list)

    def connectors(self) -> set[str]:
        is_avro = self.options.format == "avro" or any(path.lower().endswith(".avro") for path in self.files)
        return {"avro"} if is_avro else set()

    def written_tables(self, lake: Lake) -> list[str]:
        return [self.table]

    def run(self, lake: Lake, context: Context) -> LoadResult:
        began, options = time.monotonic(), self.options.model_dump(exclude_unset=True)
        options |= {"create": self.create, "partition_by": self.partition_by, "token": context.token}
        result = load_files(lake.table(self.table), self.files, audits=build_audits(self.audits), **options)
        seconds, inputs = round(time.monotonic() - began, 3), tuple(map(redact, self.files))
        run = TableRun(result.table, "loaded", counted(len(result.loaded), "new file"), result.rows, 0, seconds, inputs)
        context.report(run if result.loaded else replace(run, mode="noop", reason="nothing new"))
        return result


JOB = LoadJob
