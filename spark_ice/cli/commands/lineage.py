"""`spark-ice lineage`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse, option
from spark_ice.cli.output import print_json, print_lines, write_html


def register(app: typer.Typer) -> None:
    app.command()(lineage)


def lineage(
    target: Annotated[str | None, typer.Argument(help="A table or a namespace; by default the whole lake.")] = None,
    html: Annotated[Path | None, option("--html", "FILE", "Write a page with each table's state and runs.")] = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """What feeds what. With a target: all that feeds it, and all that it feeds."""
    from spark_ice.cli.lake_status import read_status
    from spark_ice.monitoring.drawing import page
    from spark_ice.monitoring.graph import around, outline

    status = read_status(profile, warehouse)
    status = status if target is None else around(status, target)
    if html:
        write_html(html, page(status, target))
    if as_json:
        print_json(status)
    else:
        print_lines([*outline(status)] or ["The lake has no table."])
