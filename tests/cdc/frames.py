"""Small DataFrames made inside the JVM, which spares each query a Python worker."""

from __future__ import annotations

import json

from pyspark.sql import functions as F


def frame(spark, schema: str, rows):
    names = spark.range(0).select(F.from_json(F.lit("{}"), schema).alias("row")).schema["row"].dataType.fieldNames()
    text = json.dumps([dict(zip(names, row, strict=True)) for row in rows], default=str)
    parsed = F.from_json(F.lit(text), f"array<struct<{schema}>>", {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))


def contents(table, *columns) -> list[tuple]:
    """The table's rows in a fixed order; by default without the bookkeeping."""
    rows = table.read()
    names = columns or [name for name in rows.columns if not name.startswith("_ice_")]
    picked = rows.select(*("`" + name.replace("`", "``") + "`" for name in names))
    return sorted((tuple(row) for row in picked.collect()), key=repr)
