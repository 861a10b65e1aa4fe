"""Prints results as text or JSON. Values from tables stay text: no markup, no control characters."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from spark_ice.common.results import plain, printable
from spark_ice.errors import UsageError


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2))


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def print_text(value: object) -> None:
    """For what has line breaks of its own, such as a result."""
    print_lines(str(value).split("\n"))


def write_html(file: Path, page: str) -> None:
    if file.exists() and file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(
            f"{file} exists and is no HTML file, so it was left as it is. Choose a name that ends in .html."
        )
    try:
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Can't write the page to {file}: {error.strerror}. Choose another place.") from error
    print(f"Wrote {printable(str(file))}", file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, title=Text(printable(title)) if title else None, title_justify="left")
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)
