"""The options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

Profile = Annotated[str | None, typer.Option("--profile", "-p", help="A profile in spark-ice.toml.")]
Warehouse = Annotated[Path | None, typer.Option("--warehouse", help="Use the embedded lake in this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)
