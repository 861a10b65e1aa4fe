"""Reads the CSV, Parquet, ORC and Avro files of a stream's batch leniently, each with the columns that it really has.

Spark's own file streams fix their columns at the start, and leave out any that later files add.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.decoding.files.reader import read_files
from spark_ice.decoding.json_records import unfit_text
from spark_ice.decoding.json_text import CORRUPT
from spark_ice.decoding.scalars import fixed_point
from spark_ice.decoding.sql import first, lost
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.hadoop_files import HadoopFiles
from spark_ice.engine.session import Engine, view
from spark_ice.names import find_column, quote

_LONGEST_HEADER = 1 << 16


def read_typed(engine: Engine, kind: str, paths: list[str], options: Mapping[str, str]) -> DataFrame:
    groups = [[path] for path in paths] if kind == "avro" else [paths]  # Avro takes one file's columns for all
    with translated():
        return _union([read_files(engine.spark, kind, group, {"mergeSchema": "true", **options}) for group in groups])


def read_csv(engine: Engine, paths: list[str], options: Mapping[str, str], schema: T.StructType) -> DataFrame:
    """The rows, with `_ice_reason`, `_ice_origin` and `_ice_value`. A column that the schema lacks is text."""
    options = {"header": "true", "escape": '"', **options, "columnNameOfCorruptRecord": CORRUPT}
    parts = []
    with translated():
        for group in _by_first_line(engine, paths):
            named = options["header"].lower() == "true"
            header = read_files(engine.spark, "csv", group[:1], options).columns if named else schema.fieldNames()
            fields = [
                schema[known] if (known := find_column(name, schema.fieldNames())) else _text(name) for name in header
            ]
            loose = [_text(f.name) if isinstance(f.dataType, T.DecimalType) else f for f in fields]
            rows = read_files(engine.spark, "csv", group, options, T.StructType([*loose, _text(CORRUPT)]))
            parts.append(_judged(engine, rows.selectExpr("*", "_metadata.file_path AS _ice_origin"), fields))
        return _union(parts)


def _judged(engine: Engine, rows: DataFrame, fields: list[T.StructField]) -> DataFrame:
    columns, faults = [], [f"IF({CORRUPT} IS NULL, NULL, 'Its fields do not fit the columns, in number or type.')"]
    for field in fields:
        name = value = quote(field.name)
        if isinstance(field.dataType, T.DecimalType):
            value = fixed_point(name, field.dataType, "lenient")
            faults.append(f"IF({lost(name, value)}, {unfit_text(field)}, NULL)")
        if not field.nullable:
            faults.append(f"IF({name} IS NULL, {unfit_text(field)}, NULL)")
        columns.append(f"{value} AS {name}")
    line = f"coalesce({CORRUPT}, to_csv(struct({', '.join(quote(field.name) for field in fields)})))"
    judged = f"{first(faults)} AS _ice_reason, _ice_origin, {line} AS _ice_value"
    return engine.sql(f"SELECT {', '.join(columns)}, {judged} FROM {view('rows')}", {"rows": rows})


def _by_first_line(engine: Engine, paths: list[str]) -> list[list[str]]:
    """The files, in groups that surely have the same header. One that is compressed or begins oddly stands alone."""
    files, groups = HadoopFiles(engine.spark), dict[object, list[str]]()
    for path in paths:
        with files.open(path) as file:
            line = file.readline(_LONGEST_HEADER)
        is_plain = re.fullmatch(rb'[\w"][^\0\n]*\n', line) and line.count(b'"') % 2 == 0
        is_text = path.lower().endswith((".csv", ".tsv", ".txt"))
        groups.setdefault(line if is_plain and is_text else path, []).append(path)
    return list(groups.values())


def _text(name: str) -> T.StructField:
    return T.StructField(name, T.StringType())


def _union(parts: list[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)
