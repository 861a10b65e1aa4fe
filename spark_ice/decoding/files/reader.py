"""Hands exactly the named files to Spark, and numbers the lines of text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from spark_ice.decoding.columns import Sighting
from spark_ice.decoding.files.inputs import InputFile
from spark_ice.decoding.files.scan import FileScan, Text, byte_table
from spark_ice.decoding.sql import replace
from spark_ice.errors import ConfigError, DataError
from spark_ice.names import literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_TASK_BYTES = 64 << 20


def read_files(
    spark: SparkSession, kind: str, paths: Sequence[str], options: Mapping[str, str], schema: StructType | None = None
) -> DataFrame:
    """These files through one of Spark's sources, which would take each path for a glob."""
    checks = {"parquet.page.verify-checksum.enabled": "true"} if kind == "parquet" else {}
    reader = spark.read.format(kind).options(**{**checks, **options})
    try:
        return (reader.schema(schema) if schema else reader).load(
            [re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", p) for p in paths]
        )
    except Exception as error:
        if "Failed to find data source: avro" not in str(error):
            raise
        version = spark.version
        raise ConfigError(
            f"{paths[0]} is Avro, and this Spark session lacks the connector. Set avro = true in the profile, or add "
            f"the package org.apache.spark:spark-avro_{'2.12' if version < '4' else '2.13'}:{version} to the cluster."
        ) from None


class Reader:
    """Reads files for one load, and frees what it cached at the end."""

    def __init__(self, spark: SparkSession, files: Sequence[InputFile], notes: list[str]) -> None:
        self.spark, self._notes = spark, notes
        self._names = {_bare(file.location): file.name for file in files}
        self._cached: list[DataFrame] = []

    def read(self, kind: str, group: Sequence[FileScan], schema: StructType | None = None, **options: str) -> DataFrame:
        strict = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false", **options}
        return read_files(self.spark, kind, [one.file.location for one in group], strict, schema)

    def lines(self, group: Sequence[FileScan], text: Text) -> DataFrame:
        """`file`, `line` and `text`, without line ends. A file's lines are in one partition."""
        raw = self.read("text", group, lineSep=text.newline, encoding=_java_name(text.encoding)).selectExpr(
            "_metadata.file_path AS file",
            "_metadata.file_block_start AS block",
            "monotonically_increasing_id() AS position",
            f"{_decoded('value', text.encoding)} AS text",
        )
        tasks = self.spark.sparkContext.defaultParallelism + sum(one.file.status.size for one in group) // _TASK_BYTES
        numbered = raw.repartition(min(2 * len(group) - 1, tasks), "file").selectExpr(
            "file", "sum(1L) OVER (PARTITION BY file ORDER BY block, position ROWS UNBOUNDED PRECEDING) AS line", "text"
        )
        return numbered.selectExpr("file", "line", f"IF(line = 1, {replace('text', '^' + chr(0xFEFF))}, text) AS text")

    def records(
        self, frame: DataFrame, group: Sequence[FileScan], lines: int, explain: Callable[[str, Sighting], str]
    ) -> tuple[DataFrame, int]:
        """The records that are not `blank`, and their number. Raises for the first one with a `fault`."""
        self._cached.append(frame.persist())
        found = frame.selectExpr(
            "count_if(NOT blank) AS rows",
            "count_if(blank) AS blanks",
            "coalesce(sum(span), 0) AS lines",
            "min(IF(blank OR fault IS NULL, NULL, struct(file, line, fault[1], fault[0]))) AS fault",
        ).collect()[0]
        if found.fault:
            sighting = self.sighting(found.fault)
            raise sighting.error(explain(found.fault[3], sighting))
        if found.lines != lines:
            raise DataError(
                f"Spark read {found.lines} lines where {group_name(group)} had {lines}. "
                "Check that the file is complete, and the same on every machine of the cluster."
            )
        if found.blanks:
            self._notes.append(f"{group_name(group)}: left out blank rows ({found.blanks:,}).")
        return frame.where("NOT blank"), found.rows

    def sighting(self, found: Any) -> Sighting:
        return Sighting(self._names.get(_bare(unquote(found[0])), found[0]), found[1], found[2] or "")

    def close(self) -> None:
        for frame in self._cached:
            frame.unpersist()


def group_name(group: Sequence[FileScan]) -> str:
    return group[0].file.name + (f" (and {len(group) - 1} more like it)" if len(group) > 1 else "")


def _bare(location: str) -> str:
    return re.sub(r"^[^/]*:/+", "", location)


def _java_name(encoding: str) -> str:
    return {"utf-16-le": "UTF-16LE", "utf-16-be": "UTF-16BE"}.get(encoding, "UTF-8")


def _decoded(value: str, encoding: str) -> str:
    """The text source passes bytes through unchecked, and Spark 4 decodes few charsets, so the rest are mapped."""
    if encoding == "utf-8":
        return value
    table = byte_table(encoding)
    if table is None:
        return f"decode(CAST({value} AS binary), '{_java_name(encoding)}')"
    high = "".join(map(chr, range(128, 256)))
    return f"translate(decode(CAST({value} AS binary), 'ISO-8859-1'), {literal(high)}, {literal(table[128:])})"
