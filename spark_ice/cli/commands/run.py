"""`spark-ice run`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Profile, Warehouse


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    job: Annotated[Path, typer.Argument(help="A job file.")],
    once: Annotated[bool, typer.Option("--once", help="Ignore the file's interval.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check the file.")] = False,
    profile: Profile = None,
    warehouse: Warehouse = None,
) -> None:
    """Run a job file, once or on its interval. The log is JSON, one event a line; SIGTERM stops it cleanly."""
    from spark_ice.runner import load_job
    from spark_ice.runner.loop import run_file

    if check:
        print(f"{job} is a valid {load_job(job).kind} job.")
        return
    raise typer.Exit(run_file(str(job), once=once, profile=profile, warehouse=str(warehouse) if warehouse else None))
