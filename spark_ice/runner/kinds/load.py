"""The job that loads the files it has not loaded yet."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Annotated

from pydantic import Field, model_validator

from spark_ice.common.results import counted
from spark_ice.config import redact
from spark_ice.errors import DataError
from spark_ice.lake import Lake
from spark_ice.loading import LoadOptions, LoadResult
from spark_ice.loading.load import run_load
from spark_ice.loading.options import BadFiles, Request
from spark_ice.monitoring import TableRun
from spark_ice.monitoring.outcomes import Failure
from spark_ice.runner.job import ONE_OR_MANY, AuditSpec, Context, FilePath, Job, Names, build_audits
from spark_ice.wap.options import OnFailure

_MOST_WARNINGS = 10


class LoadJob(Job):
    table: str
    files: Annotated[list[FilePath], ONE_OR_MANY]
    create: bool = False
    partition_by: Names = Field(default_factory=list)
    options: LoadOptions = Field(default_factory=LoadOptions.parse)
    audits: list[AuditSpec] = Field(default_factory=list)
    provenance: bool = False
    replace_where: str | None = Field(default=None, min_length=1)
    force: bool = False
    on_failure: OnFailure = "discard"
    bad_files: BadFiles | None = None
    """By default they are set aside if the job has a schedule, and are an error if not."""

    @model_validator(mode="after")
    def _loads_once(self) -> LoadJob:
        if self.force and self.repeats:
            raise ValueError("force would load the same files again at every run, so it does not go with a schedule")
        return self

    def _doubles_rows(self) -> bool:
        return self.force

    def connectors(self) -> set[str]:
        is_avro = self.options.format == "avro" or any(path.lower().endswith(".avro") for path in self.files)
        return {"avro"} if is_avro else set()

    def written_tables(self, lake: Lake) -> list[str]:
        return [self.table]

    def request(self, token: str | None = None) -> Request:
        return Request(
            self.options,
            self.create,
            self.partition_by,
            build_audits(self.audits),
            token,
            provenance=self.provenance,
            replace_where=self.replace_where,
            force=self.force,
            on_failure=self.on_failure,
            bad_files=self.bad_files or ("set_aside" if self.repeats else "error"),
            is_job=True,
        )

    def run(self, lake: Lake, context: Context) -> LoadResult:
        began = time.monotonic()
        result = run_load(lake.table(self.table).handle, self.files, self.request(context.token), progress=False)
        for one in result.set_aside:
            context.log("set_aside", path=one.path, line=one.line, message=one.reason)
        # The record of runs keeps no value of a row, so it gets only the place.
        places = (one.path + (f":{one.line}" if one.line else "") for one in result.set_aside[:_MOST_WARNINGS])
        run = TableRun(
            result.table,
            "loaded",
            counted(len(result.loaded), "new file" if self.replace_where is None and not self.force else "file"),
            result.rows,
            result.quarantined,
            round(time.monotonic() - began, 3),
            tuple(map(redact, self.files)),
            tuple(f"{redact(place)} was set aside" for place in places),
        )
        run = run if result.loaded else replace(run, mode="noop", reason="nothing new")
        if result.set_aside:
            error, files = refusal(result), counted(len(result.set_aside), "file")
            failure = replace(Failure.of(error), message=f"{files} set aside. The job's log has the cause.")
            run = replace(run, mode="failed", reason=redact(str(error)), failure=failure)
        context.report(run)
        return result


def refusal(result: LoadResult) -> DataError:
    """The failure of a load that has set files aside. It names the first of them."""
    first, count = result.set_aside[0], len(result.set_aside)
    head = f"{counted(count, 'file')} {'was' if count == 1 else 'were'} set aside, and {len(result.loaded):,} loaded."
    return DataError(f"{head} {first.reason}", table=result.table, path=first.path, line=first.line)


JOB = LoadJob
