"""Tells the lake's record, and OpenLineage, of one run of a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from spark_ice.lake import Lake
from spark_ice.monitoring.openlineage import Events
from spark_ice.monitoring.outcomes import Failure, TableRun
from spark_ice.monitoring.recording import Recording
from spark_ice.runner.job import Context, Job


@contextmanager
def observed(job: Job, lake: Lake, context: Context, rows: Counter[str]) -> Iterator[Context]:
    """Gives the context for the run, and counts each table's `rows`. A trial leaves no trace."""
    observers: list[Recording | Events] = [*filter(None, [_recording(job, lake, context)])]
    if job.openlineage is not False and job.run_scope() != "trial":
        observers.append(Events(lake.engine, context.job, {} if job.openlineage is True else job.openlineage))
    failures: list[Failure] = []

    def report(run: TableRun) -> None:
        for observer in observers:
            observer.report(run)
        failures.extend([run.failure] if run.failure and not failures else [])  # some jobs go on after it
        rows[run.table] += run.rows
        context.report(run)

    for observer in observers:
        observer.begin()
    try:
        yield replace(context, report=report)
    except BaseException as error:
        failures.insert(0, Failure.of(error))
        raise
    finally:
        for observer in observers:
            observer.end(next(iter(failures), None))


def announce(job: Job, lake: Lake, context: Context) -> None:
    """A job that waits for its first run can be late too."""
    if recording := _recording(job, lake, context):
        recording.announce()


def _recording(job: Job, lake: Lake, context: Context) -> Recording | None:
    if not job.record or (scope := job.run_scope()) == "trial":
        return None
    stated = {"continuous": scope == "continuous", "is_whole": scope != "part"}
    return Recording(lake.engine, context.job, job.kind, freshness=job.freshness, token=context.token, **stated)
