"""Reads Parquet, ORC and Avro files that share one schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from spark_ice.decoding.columns import FileRows, SourceColumn
from spark_ice.decoding.files.footers import ELEMENT, KEY, Footer, Special
from spark_ice.decoding.files.reader import Reader, group_name
from spark_ice.decoding.files.scan import FileScan
from spark_ice.decoding.matching import Path, find
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.sql import named_struct
from spark_ice.errors import DataError
from spark_ice.names import literal

_CLOCK = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_IN_FULL = {"timestampFormat": _CLOCK + "XXX", "timestampNTZFormat": _CLOCK, "ignoreNullFields": "false"}


def read_typed(reader: Reader, group: Sequence[FileScan], footer: Footer, options: ReadOptions) -> FileRows:
    """`footer` counts the rows of the whole group."""
    name, kind = group_name(group), group[0].format
    if cut := [column for column in footer.finer if not find(column, options.round)]:
        raise DataError(
            f"{name}, column {cut[0]!r}: a value is finer than the microseconds of a timestamp. "
            f"Pass --round {cut[0]} to cut the rest off.",
            column=cut[0],
        )
    frame = reader.read(kind, group, ignoreExtension="true") if kind == "avro" else reader.read(kind, group)
    root, stored = _column(frame.schema, (), dict(footer.special))
    if stored != frame.schema:
        assert isinstance(stored, T.StructType)
        frame = reader.read(kind, group, stored)
    aliases = [f"c{at}" for at in range(len(root.fields))]
    frame = frame.toDF(*aliases).selectExpr("*", "input_file_name() AS file", "0 AS line")
    if (rows := frame.count()) != footer.rows:  # Spark passes over a row group whose offsets are wrong
        raise DataError(
            f"{name} is damaged: Spark finds {rows:,} of its {footer.rows:,} rows. Fetch or write it again."
        )
    access = dict(zip(root.fields, aliases, strict=True))
    payload = f"to_json({named_struct(access.items())}, {literal(_IN_FULL)})"
    return FileRows(group[0].file.name, name, frame, rows, root.fields, access, payload=payload)


def _column(kind: T.DataType, path: Path, special: Mapping[Path, Special]) -> tuple[SourceColumn, T.DataType]:
    """A field as a column, and the type to read it with."""
    if isinstance(kind, T.StructType):
        fields = {one.name: _column(one.dataType, (*path, one.name), special) for one in kind}
        stored = [T.StructField(one.name, fields[one.name][1], one.nullable, one.metadata) for one in kind]
        return SourceColumn("typed", kind, {name: held for name, (held, _) in fields.items()}), T.StructType(stored)
    if isinstance(kind, T.ArrayType):
        element, inner = _column(kind.elementType, (*path, ELEMENT), special)
        return SourceColumn("typed", kind, element=element), T.ArrayType(inner, kind.containsNull)
    if isinstance(kind, T.MapType):
        key, keys = _column(kind.keyType, (*path, KEY), special)
        element, inner = _column(kind.valueType, (*path, ELEMENT), special)
        return SourceColumn("typed", kind, element=element, key=key), T.MapType(keys, inner, kind.valueContainsNull)
    if path not in special:
        return SourceColumn("typed", kind), kind
    form, instants = special[path]
    if form == "unit":
        return SourceColumn(form, kind), kind
    # Read as a timestamp, ORC's would lose its nanoseconds and take on the zone of the JVM.
    return SourceColumn(
        form, T.TimestampType() if instants else T.TimestampNTZType()
    ), T.StringType() if form == "clock" else kind
