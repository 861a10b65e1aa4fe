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
    scope, observers = job.scope(), list[Recording | Events]()
    if job.record and scope != "trial":
        kind, is_whole = job.kind, scope != "part"
        stated = {"continuous": scope == "continuous", "is_whole": is_whole}
        observers.append(
            Recording(lake.engine, context.job, kind, freshness=job.freshness, token=context.token, **stated)
        )
    if job.openlineage is not False and scope != "trial":
        observers.append(Events(lake.engine, context.job, {} if job.openlineage is True else job.openlineage))

    def report(run: TableRun) -> None:
        for observer in observers:
            observer.report(run)
        rows[run.table] += run.rows
        context.report(run)

    for observer in observers:
        observer.begin()
    failure = None
    try:
        yield replace(context, report=report)
    except BaseException as error:
        failure = Failure.of(error)
        raise
    finally:
        for observer in observers:
            observer.end(failure)
