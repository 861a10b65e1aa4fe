"""`spark-ice suggest`"""

from __future__ import annotations

from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.cli.output import print_json
from spark_ice.common.results import brief, printable


def register(app: typer.Typer) -> None:
    app.command()(suggest)


def suggest(
    most: Annotated[int, typer.Option(min=1, help="How many reflections to propose.")] = 10,
    unused_for: Annotated[str, typer.Option(metavar="AGE", help="List those that were not used for so long.")] = "30d",
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Propose reflections for the queries that `serve` has seen, and list those that it does not use, as SQL."""
    import spark_ice
    from spark_ice import suggesting
    from spark_ice.verify.units import size_text

    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        found = suggesting.suggest(lake, most=most, unused_for=unused_for)
    if as_json:
        print_json(found)
        return
    print(f"-- From the queries since {brief(found.since)}." if found.since else "-- The server has logged no query.")
    for one in found.proposals:
        saving = f"{one.saved.total_seconds():,.1f} s of {one.queries:,} queries"
        print(f"\n-- Would have saved {saving}; about {one.rows:,} rows, {size_text(one.bytes)}.")
        print("\n".join(f"{printable(statement)};" for statement in one.statements))
    if found.unused:
        print("\n-- The server has not used these. Your own lake.sql calls may.")
        print("\n".join(f"-- {printable(statement)};" for statement in found.unused))
