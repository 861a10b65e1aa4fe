"""Prints a DataFrame as a table, CSV or JSON. Spark writes each value, so none passes through a Python type."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame, Row
from pyspark.sql import types as T

from spark_ice.cli.output import print_table
from spark_ice.engine.failures import translated
from spark_ice.errors import UsageError
from spark_ice.names import literal

_TABLE_ROWS = 100
_FORMATS = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def print_rows(rows: DataFrame, form: str, limit: int | None) -> None:
    names = rows.columns
    if not names:
        print("[]" if form == "json" else "", end="\n" if form == "json" else "")
    elif form == "json":
        if len(set(names)) < len(names):
            raise UsageError("Two columns have one name, and a JSON object would lose one. Give them aliases.")
        members = ", ".join(f"{literal(name)}, c{index}" for index, name in enumerate(names))
        separator = "["
        for row in _fetch(rows, [f"to_json(named_struct({members}), {literal(_FORMATS)})"], limit):
            print(f"{separator}\n  {row[0]}", end="")
            separator = ","
        print("[]" if separator == "[" else "\n]")
    else:
        cells = [_text(f"c{index}", field.dataType) for index, field in enumerate(rows.schema)]
        if form == "csv":
            print(_csv(names))
            for row in _fetch(rows, cells, limit):
                print(_csv(row))
            return
        shown = _TABLE_ROWS if limit is None else limit
        found = list(_fetch(rows, cells, shown + 1))
        print_table(names, found[:shown])
        if len(found) > shown:
            print(f"Only the first {shown} rows are shown. Use --limit, or --format csv.", file=sys.stderr)


def _fetch(rows: DataFrame, cells: Sequence[str], limit: int | None) -> Iterator[Row]:
    numbered = rows.toDF(*(f"c{index}" for index in range(len(rows.columns))))
    texts = numbered.selectExpr(*cells)
    with translated():
        yield from texts.toLocalIterator() if limit is None else texts.take(limit)


def _text(column: str, kind: T.DataType) -> str:
    if isinstance(kind, T.StructType | T.ArrayType | T.MapType):
        return f"to_json({column}, {literal(_FORMATS)})"
    return f"hex({column})" if isinstance(kind, T.BinaryType) else f"CAST({column} AS STRING)"


def _csv(cells: Sequence[str | None]) -> str:
    """A null is an empty field, and an empty string a quoted one."""

    def field(cell: str | None) -> str:
        plain = cell and not any(mark in cell for mark in ',"\r\n') and cell == cell.strip()
        return "" if cell is None else cell if plain else '"' + cell.replace('"', '""') + '"'

    return ",".join(map(field, cells))
