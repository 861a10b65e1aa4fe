"""`spark-ice replay`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.cli.output import print_json
from spark_ice.common.results import counted, printable
from spark_ice.errors import DataError


def register(app: typer.Typer) -> None:
    app.command()(replay)


def replay(
    job: Annotated[Path, typer.Argument(help="The file of a stream or Debezium job, or of a pipeline with such.")],
    force: Annotated[bool, typer.Option("--force", help="Also apply events that might bring back a row.")] = False,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Apply a job's dead letters, each once, after their cause is fixed. The job may be running meanwhile.

    Those that still can't be used stay, and the command then fails.
    """
    from spark_ice.config import redact
    from spark_ice.runner.replaying import replay_file

    results = replay_file(job, force=force, profile=profile, warehouse=str(warehouse) if warehouse else None)
    if as_json:
        print_json({"streams": results})
    for line in () if as_json else (line for result in results for line in str(result).split("\n")):
        print(redact(printable(line)), flush=True)
    if left := sum(result.left for result in results):
        raise DataError(f"{counted(left, 'dead letter')} could not be replayed. Fix the cause, or delete them.")
