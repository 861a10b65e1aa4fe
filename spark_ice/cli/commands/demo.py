"""`spark-ice demo`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Json
from spark_ice.cli.output import print_json, print_table


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    warehouse: Annotated[Path, typer.Option(help="The folder of the demo's lake.")] = Path("demo-lake"),
    as_json: Json = False,
) -> None:
    """Audited loads, a summary and a replica that follow, and an independent check, on 336,776 real flights."""
    from spark_ice.demo import Narrator, run_demo

    result = run_demo(warehouse, Narrator() if as_json else Narrator(lambda line: print(line, flush=True), print_table))
    if as_json:
        print_json(result)
    raise typer.Exit(0 if result.ok else 1)
