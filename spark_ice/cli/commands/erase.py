"""`spark-ice erase`"""

from __future__ import annotations

from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse, option
from spark_ice.cli.output import print_json, print_text


def register(app: typer.Typer) -> None:
    app.command()(erase)


def erase(
    table: Annotated[str, typer.Argument(help="The table that the rows were written to.")],
    where: Annotated[str, option("--where", "CONDITION", "The rows to erase, in Spark SQL.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")] = False,
    remove_tags: Annotated[bool, typer.Option("--remove-tags", help="Give up your tags that hold the rows.")] = False,
    values: Annotated[list[str] | None, option("--value", "TEXT", "Search for this text too. Repeatable.")] = None,
    idle_for: Annotated[str, option("--idle-for", "AGE", "Spare younger unused files and stages.")] = "24h",
    block_keys: Annotated[bool, typer.Option(help="Leave out later change events for the erased keys.")] = True,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Remove rows for good from a table, its history and all that is made from it, and search the files that are left.

    It exits with 1 while something is known to hold the rows.
    """
    import spark_ice
    from spark_ice.erasing import ErasureIncomplete

    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        result = lake.table(table).erase(
            where,
            dry_run=dry_run,
            remove_tags=remove_tags,
            values=values or (),
            idle_for=idle_for,
            block_keys=block_keys,
        )
    print_json(result) if as_json else print_text(result)
    if not (result.ok or dry_run):
        raise ErasureIncomplete(result)
