"""The options that `verify`, `tree` and `repair` share."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

import typer


class Depth(str, enum.Enum):
    metadata = "metadata"
    manifests = "manifests"
    files = "files"
    footers = "footers"
    rows = "rows"


HowDeep = Annotated[Depth, typer.Option("--depth", help="How deep to check. Each depth includes those before it.")]
Remap = Annotated[
    list[str] | None,
    typer.Option("--remap", metavar="FROM=TO", help="Read paths that start with FROM under TO. May be repeated."),
]
Snapshot = Annotated[str | None, typer.Option("--snapshot", metavar="ID|REF", help="Only this snapshot.")]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write one self-contained page about the table.")
]
Workers = Annotated[int | None, typer.Option("--workers", min=1, help="The most processes; by default one a core.")]
