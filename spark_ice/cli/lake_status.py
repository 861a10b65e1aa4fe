"""The whole lake's status for the commands, with Spark only where a catalog needs it."""

from __future__ import annotations

from pathlib import Path

import spark_ice
from spark_ice.cli.output import print_table
from spark_ice.common.results import brief, counted
from spark_ice.config import load_profile
from spark_ice.config.python_catalog import known_to_pyiceberg
from spark_ice.monitoring import LakeStatus
from spark_ice.monitoring.judging import judge
from spark_ice.monitoring.survey import without_spark


def read_status(profile: str | None, warehouse: Path | None) -> LakeStatus:
    chosen = load_profile(profile, warehouse=warehouse)
    if all(known_to_pyiceberg(catalog) or catalog.type == "hadoop" for catalog in chosen.catalogs.values()):
        return judge(without_spark(chosen))
    with spark_ice.connect(chosen) as lake:
        return lake.status()


def print_status(status: LakeStatus, *, everything: bool) -> None:
    """Tables that are in order are only counted, unless `everything` is asked for."""
    if shown := [one for one in status.tables if everything or one.state != "ok"]:
        rows = (
            (one.table, one.kind, one.state, brief(one.lag), brief(one.committed_at), "; ".join(one.findings.values()))
            for one in shown
        )
        print_table(("table", "kind", "state", "lag", "last commit", "why"), rows, title="Tables")
    if status.jobs:
        lasts = (job.runs[0].started_at if job.runs else None for job in status.jobs)
        jobs = (
            (job.job, job.kind, job.state, brief(last), brief(job.succeeded_at), job.reason)
            for job, last in zip(status.jobs, lasts, strict=True)
        )
        print_table(("job", "kind", "state", "last run", "last success", "why"), jobs, title="Jobs")
    states = [one.state for one in status.tables]
    counts = ", ".join(f"{states.count(state):,} {state}" for state in sorted(set(states)))
    verdict = "Nothing is late or failed." if status.ok else "Something is late or failed."
    tables = counted(len(states), "table") + (f" ({counts})" if counts else "")
    print(f"{tables}, {counted(len(status.jobs), 'job')}. {verdict}")
