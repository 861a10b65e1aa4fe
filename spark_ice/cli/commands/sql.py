"""`spark-ice sql`"""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.errors import UsageError


class RowFormat(str, enum.Enum):
    table = "table"
    csv = "csv"
    json = "json"


def register(app: typer.Typer) -> None:
    app.command()(sql)


def sql(
    statements: Annotated[list[str] | None, typer.Argument(help="SQL; without any, standard input is read.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="A file of statements.")] = None,
    output: Annotated[RowFormat, typer.Option("--format", help="How to print rows.")] = RowFormat.table,
    limit: Annotated[int | None, typer.Option(min=0, help="Rows to print: 100 in a table, else all.")] = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Run statements in turn, stopping at the first that fails. A table is printed for each that returns rows;
    as CSV or JSON, only the last statement's rows are."""
    import spark_ice
    from spark_ice.cli.rows import print_rows
    from spark_ice.names import split_statements

    if file is not None and statements:
        raise UsageError("Give statements or --file, not both.")
    texts = [text for given in statements or [_read(file)] for text in split_statements(given)]
    if not texts:
        raise UsageError("There is no statement to run.")
    form = "json" if as_json else output.value
    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        for number, text in enumerate(texts, 1):
            try:
                rows = lake.sql(text)
                if form == "table" or number == len(texts):
                    print_rows(rows, form, limit)
            except spark_ice.SparkIceError as failure:
                if number > 1:
                    failure.args = (f"Statement {number} failed, after {number - 1} ran. {failure}",)
                raise


def _read(file: Path | None) -> str:
    try:
        content = sys.stdin.buffer.read() if file is None else file.read_bytes()
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as failure:
        raise UsageError(f"{file or 'Standard input'} can't be read as UTF-8 or UTF-16 text: {failure}") from None
