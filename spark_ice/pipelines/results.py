"""What came of a pipeline's run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from spark_ice.common.results import Result, counted
from spark_ice.errors import SparkIceError
from spark_ice.monitoring.outcomes import UNFINISHED, Failure, TableRun
from spark_ice.names import by_name


@dataclass(frozen=True)
class PipelineRun(Result):
    """One result for each source and model, in the order in which they ended. `run["gold.sales"]` finds one."""

    ok: bool
    dry_run: bool
    tables: tuple[TableRun, ...]

    def __getitem__(self, name: str) -> TableRun:
        return by_name({one.table: one for one in self.tables}, name)


def pipeline_run(tables: Iterable[TableRun], *, dry_run: bool) -> PipelineRun:
    """A dry run also skips what reads a table that a stream is still to make, which is no fault."""
    listed, faults = tuple(tables), ("failed",) if dry_run else UNFINISHED
    return PipelineRun(not any(one.mode in faults for one in listed), dry_run, listed)


class PipelineFailed(SparkIceError):
    """A source or a model failed, and all that does not depend on it has run. `report` is the `PipelineRun`.

    The exit status is the lowest of the failures', so a failed audit is never taken for a reason to retry.
    """

    def __init__(self, report: PipelineRun) -> None:
        failures = [(one, one.failure) for one in report.tables if one.failure]
        skipped = [one.table for one in report.tables if one.mode == "skipped"]
        lines = [f"{f'{found.file}: ' if found.file else ''}{one.table}: {one.reason}" for one, found in failures]
        lines += [f"{'Not checked' if report.dry_run else 'Skipped'}: {', '.join(skipped)}."] if skipped else []
        super().__init__("\n".join([f"{counted(len(failures), 'table')} of the pipeline failed.", *lines]))
        self.report = report
        self.summary: Failure | None = None
        if failures:
            run, first = min(failures, key=lambda pair: pair[1].exit_status)
            others = f" And {len(failures) - 1} more failed." if len(failures) > 1 else ""
            self.summary = replace(first, message=f"{run.table}: {first.message}{others}")
            self.exit_status, self.table = first.exit_status, run.table
