"""Reads and checks files, and gives their rows in the table's schema. Nothing is written here."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.decoding.columns import FileRows, SourceColumn
from spark_ice.decoding.converter import Converter
from spark_ice.decoding.files.csv_rows import read_csv
from spark_ice.decoding.files.dialect import Dialect, sniff
from spark_ice.decoding.files.footers import Footer, read_footer
from spark_ice.decoding.files.inputs import about
from spark_ice.decoding.files.json_lines import read_json
from spark_ice.decoding.files.reader import Reader, group_name
from spark_ice.decoding.files.scan import FileScan
from spark_ice.decoding.files.typed_rows import read_typed
from spark_ice.decoding.matching import Path, find
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.sql import first
from spark_ice.engine.failures import translated
from spark_ice.errors import DataError, QueryError, UsageError
from spark_ice.loading.profile import profile_json, profile_text
from spark_ice.loading.schema_plan import SchemaPlan
from spark_ice.names import literal

_DECODER_FAILURE = re.compile(r"(NullPointer|\w*IndexOutOfBounds|ParquetDecoding)Exception")


@dataclass(frozen=True)
class Prepared:
    frame: DataFrame
    rows: int
    schema: T.StructType
    added: dict[Path, T.DataType]


@contextlib.contextmanager
def prepare(
    spark: SparkSession, files: Sequence[FileScan], table: T.StructType | None, options: ReadOptions, notes: list[str]
) -> Iterator[Prepared]:
    """The checked rows, readable until the block ends. `table` is None for a table that is still to be made."""
    groups = _groups(files, table, options, notes)
    types = {name: _parse_type(spark, name, text) for name, text in options.types.items()}
    target = SchemaPlan(options, table, types, notes)
    with translated(), contextlib.ExitStack() as stack:
        reader = stack.enter_context(contextlib.closing(Reader(spark, [one.file for one in files], notes)))
        # Other readers of the session only gain files that they would refuse, or read more slowly meanwhile.
        for key, value in {setting for how, _ in groups if isinstance(how, Footer) for setting in how.settings}:
            stack.callback(spark.conf.set, key, str(spark.conf.get(key)))
            spark.conf.set(key, value)
        batches = [_read(reader, group, how, target) for how, group in groups]
        schema = target.plan([batch.columns for batch in batches])
        if not schema.names:
            raise DataError(f"{batches[0].name} has no columns to make a table from.", path=batches[0].path)
        frames = [_checked(reader, batch, schema, target, notes) for batch in batches]
        frame = functools.reduce(DataFrame.union, frames).toDF(*schema.names)
        yield Prepared(frame, sum(batch.rows for batch in batches), schema, target.added)


def _groups(
    files: Sequence[FileScan], table: T.StructType | None, options: ReadOptions, notes: list[str]
) -> list[tuple[Dialect | Footer | None, list[FileScan]]]:
    groups: dict[Hashable, tuple[Dialect | Footer | None, list[FileScan]]] = {}
    for one in files:
        if one.fault:
            raise one.fault
        how: Dialect | Footer | None = None
        lines = None
        with about(one.file.name):
            if one.text is None:
                how = read_footer(one)
            elif one.format == "csv":
                how = sniff(one.file.name, one.text, options, table.names if table else (), notes)
                lines = one.text.lines if how.footer_lines else None
        key = (one.format, how, lines, one.partition, one.text and (one.text.encoding, one.text.newline))
        earlier, group = groups.get(key, (None, []))
        if isinstance(how, Footer) and isinstance(earlier, Footer):
            how = replace(how, rows=earlier.rows + how.rows)
        group.append(one)
        groups[key] = how, group
    return list(groups.values())


def _read(reader: Reader, group: list[FileScan], how: Dialect | Footer | None, target: SchemaPlan) -> FileRows:
    with about(group[0].file.name), _blaming(group_name(group)):
        if isinstance(how, Dialect):
            batch = read_csv(reader, group, how, target.options)
        elif isinstance(how, Footer):
            batch = read_typed(reader, group, how, target.options)
        else:
            batch = read_json(reader, group)
            profile_json(reader, batch, target.options, target.table, target.resolve)
        _add_partition(batch, group[0], target)
        texts = [name for name, held in batch.columns.items() if held.form == "text"]
        unsettled = [name for name in texts if target.resolve((), target.table, name)[1] is None]
        if unsettled and target.grows:
            profile_text(reader, batch, unsettled, target.options)
    return batch


def _add_partition(batch: FileRows, one: FileScan, target: SchemaPlan) -> None:
    for name, value in one.partition:
        if find(name, batch.columns):
            continue
        # Ignoring it as an extra column would leave it in the token, and a copy in another folder would load again.
        if not target.grows and target.resolve((), target.table, name)[1] is None:
            raise DataError(
                f"{batch.name} is in a folder {name}={value}, and the table has no column {name!r}. "
                "Pass --extra-columns add, or --ignore-folders if the folder's name is not data.",
                column=name,
            )
        batch.columns[name], batch.access[name] = SourceColumn("text"), f"CAST({literal(value)} AS string)"


def _checked(reader: Reader, batch: FileRows, schema: T.StructType, target: SchemaPlan, notes: list[str]) -> DataFrame:
    converter = Converter(batch, target.options, target.table.names if target.table else (), notes)
    with about(batch.path), _blaming(batch.name):
        columns = converter.columns(schema)
        if faults := [fault for column in columns for fault in column.faults]:
            found = batch.frame.selectExpr("file", "line", f"explode(array({first(faults)})) AS fault")
            worst = found.where("fault IS NOT NULL").selectExpr("min(struct(file, line, fault[1], fault[0]))")
            if fault := worst.collect()[0][0]:
                raise converter.explain(fault[3], reader.sighting(fault))
        return batch.frame.selectExpr(*(f"{column.value} AS c{at}" for at, column in enumerate(columns)))


def _parse_type(spark: SparkSession, column: str, text: str) -> T.DataType:
    try:
        with translated():
            kind = spark.range(0).select(F.lit(None).cast(text)).schema[0].dataType
    except (UsageError, QueryError):
        raise UsageError(
            f"{text!r}, given for {column!r}, is not a type; try string, bigint or decimal(18,2)."
        ) from None
    return T.IntegerType() if isinstance(kind, T.ByteType | T.ShortType) else kind


def refuse_damage(name: str, error: QueryError | UsageError) -> None:
    """Raises if Spark failed on the bytes of a file, some of which it meets only as it reads the values."""
    if re.search("(?i)checksum (verification )?fail", str(error)):
        raise DataError(f"{name} is damaged: its data does not match its checksum. Fetch it again. {error}") from error
    if _DECODER_FAILURE.match(str(error)) and "FAILED_READ_FILE" in f"{error} {error.__cause__}":
        raise DataError(
            f"{name} is damaged, or is encoded or compressed in a way that Spark can't read. Fetch it again, or write"
            f" it with other settings. {error}"
        ) from error


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        with translated():
            yield
    except (QueryError, UsageError) as error:
        refuse_damage(name, error)
        raise type(error)(f"Spark can't read {name}, so nothing was loaded. {error}") from error
