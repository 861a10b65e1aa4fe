"""`spark-ice repair`"""

from __future__ import annotations

from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse, option
from spark_ice.cli.output import print_json, print_text
from spark_ice.cli.verifier.options import Depth, HowDeep, Workers
from spark_ice.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command()(repair)


def repair(
    target: Annotated[str, typer.Argument(help="A table's name.")],
    apply: Annotated[bool, typer.Option("--apply", help="Carry out the plan. Without it, nothing is changed.")] = False,
    accept_loss: Annotated[bool, typer.Option("--accept-loss", help="Give up what can't be brought back.")] = False,
    copy: Annotated[str | None, option("--copy", "FOLDER", "A backup of the table, to restore files from.")] = None,
    whole_loads: Annotated[
        bool, typer.Option("--whole-loads", help="Drop all of a load that lost a file, so that it can be loaded again.")
    ] = False,
    depth: HowDeep = Depth.rows,
    workers: Workers = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Show how a broken table can be fixed, or fix it. It deletes no file, and refuses what it can't prove."""
    import spark_ice
    from spark_ice import repairing

    if "/" in target and "`" not in target:
        raise UsageError(f"A repair commits through the catalog, so it takes the table's name, not the path {target}.")
    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        result = repairing.repair(
            lake.table(target).handle,
            dry_run=not apply,
            accept_loss=accept_loss,
            depth=depth.value,
            copy=copy,
            whole_loads=whole_loads,
            workers=workers,
        )
    print_json(result) if as_json else print_text(result)
    raise typer.Exit(0 if result.ok else 1)
