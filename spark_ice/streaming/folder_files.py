"""Reads the CSV, Parquet, ORC and Avro files of one batch, each with the columns that it really has.

Spark's own file streams fix their columns at the start, and leave out any that later files add.
"""

from __future__ import annotations

import re
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.hadoop_files import HadoopFiles
from spark_ice.engine.session import Engine, view
from spark_ice.names import find_column, quote
from spark_ice.streaming.json_records import CORRUPT, rounds, unfit_text
from spark_ice.streaming.sources import FolderSource

_LONGEST_HEADER = 1 << 16
_LISTING_OPTIONS = ("pathglobfilter", "modifiedbefore", "modifiedafter", "mode", "columnnameofcorruptrecord")


def read_typed(engine: Engine, source: FolderSource, paths: list[str]) -> DataFrame:
    options = {"mergeSchema": "true", **_format_options(source)}
    with translated():
        # Avro takes one file's columns for all.
        groups = [[path] for path in paths] if source.format == "avro" else [paths]
        reader = engine.spark.read.format(source.format).options(**options)
        return _union([reader.load([_unglobbed(path) for path in group]) for group in groups])


def read_csv(engine: Engine, source: FolderSource, paths: list[str], schema: T.StructType) -> DataFrame:
    """The rows, with `_ice_reason`, `_ice_origin` and `_ice_value`. A column that the schema lacks is text."""
    options = {"header": "true", "escape": '"', **_format_options(source), "columnNameOfCorruptRecord": CORRUPT}
    parts = []
    with translated():
        for group in _by_first_line(engine, paths):
            named = options["header"].lower() == "true"
            header = engine.spark.read.options(**options).csv(group[0]).columns if named else schema.fieldNames()
            fields = [
                schema[known] if (known := find_column(name, schema.fieldNames())) else _text(name) for name in header
            ]
            loose = [_text(f.name) if isinstance(f.dataType, T.DecimalType) else f for f in fields]
            rows = engine.spark.read.options(**options).schema(T.StructType([*loose, _text(CORRUPT)])).csv(group)
            parts.append(_judged(engine, rows.selectExpr("*", "_metadata.file_path AS _ice_origin"), fields))
        return _union(parts)


def _judged(engine: Engine, rows: DataFrame, fields: list[T.StructField]) -> DataFrame:
    columns, faults = [], [f"IF({CORRUPT} IS NULL, NULL, 'Its fields do not fit the columns, in number or type.')"]
    for field in fields:
        name = value = quote(field.name)
        if isinstance(field.dataType, T.DecimalType):
            value = f"try_cast({name} AS {field.dataType.simpleString()})"
            lost = f"{name} IS NOT NULL AND {value} IS NULL OR {rounds(name, field.dataType)}"
            faults.append(f"IF({lost}, {unfit_text(field)}, NULL)")
        if not field.nullable:
            faults.append(f"IF({name} IS NULL, {unfit_text(field)}, NULL)")
        columns.append(f"{value} AS {name}")
    line = f"coalesce({CORRUPT}, to_csv(struct({', '.join(quote(field.name) for field in fields)})))"
    judged = f"coalesce({', '.join(faults)}) AS _ice_reason, _ice_origin, {line} AS _ice_value"
    return engine.sql(f"SELECT {', '.join(columns)}, {judged} FROM {view('rows')}", {"rows": rows})


def _by_first_line(engine: Engine, paths: list[str]) -> list[list[str]]:
    """The files, in groups that surely have the same header. One that is compressed or begins oddly stands alone."""
    files, groups = HadoopFiles(engine.spark), dict[object, list[str]]()
    for path in paths:
        with files.open(path) as file:
            line = file.readline(_LONGEST_HEADER)
        is_plain = re.fullmatch(rb'[\w"][^\0\n]*\n', line) and line.count(b'"') % 2 == 0
        is_text = path.lower().endswith((".csv", ".tsv", ".txt"))
        groups.setdefault(line if is_plain and is_text else path, []).append(_unglobbed(path))
    return list(groups.values())


def _format_options(source: FolderSource) -> dict[str, str]:
    return {key: value for key, value in source.options.items() if key.lower() not in _LISTING_OPTIONS}


def _text(name: str) -> T.StructField:
    return T.StructField(name, T.StringType())


def _union(parts: list[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)


def _unglobbed(path: str) -> str:
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
