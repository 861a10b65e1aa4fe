"""The job that loads the files it has not loaded yet."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field

from spark_ice.lake import Lake
from spark_ice.loading import LoadOptions, LoadResult, load_files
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

    def run(self, lake: Lake, context: Context) -> LoadResult:
        options = self.options.model_dump(exclude_unset=True)
        table, audits = lake.table(self.table), build_audits(self.audits)
        return load_files(
            table, self.files, create=self.create, partition_by=self.partition_by, audits=audits, **options
        )


JOB = LoadJob
