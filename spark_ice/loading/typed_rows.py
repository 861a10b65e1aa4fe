"""Reads Parquet, ORC and Avro files that share one schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from spark_ice.errors import ConfigError, DataError
from spark_ice.loading.footers import ELEMENT, KEY, Footer, Special
from spark_ice.loading.matching import Path, find
from spark_ice.loading.options import LoadOptions
from spark_ice.loading.reading import Reader, group_name
from spark_ice.loading.shapes import Batch, Shape
from spark_ice.loading.survey import Survey


def read_typed(reader: Reader, group: Sequence[Survey], footer: Footer, options: LoadOptions) -> Batch:
    name, kind = group_name(group), group[0].format
    if cut := [column for column in footer.finer if not find(column, options.round)]:
        raise DataError(
            f"{name}, column {cut[0]!r}: a value is finer than the microseconds of a timestamp. "
            f"Pass --round {cut[0]} to cut the rest off."
        )
    try:
        frame = reader.read(kind, group, ignoreExtension="true") if kind == "avro" else reader.read(kind, group)
    except Exception as error:
        if "Failed to find data source: avro" not in str(error):
            raise
        version = reader.spark.version
        raise ConfigError(
            f"{name} is Avro, and this Spark session lacks the connector. Set avro = true in the profile, or add "
            f"the package org.apache.spark:spark-avro_{'2.12' if version < '4' else '2.13'}:{version} to the cluster."
        ) from None
    root, stored = _shape(frame.schema, (), dict(footer.special))
    if stored != frame.schema:
        assert isinstance(stored, T.StructType)
        frame = reader.read(kind, group, stored)
    aliases = [f"c{at}" for at in range(len(root.fields))]
    frame = frame.toDF(*aliases).selectExpr("*", "input_file_name() AS file", "0 AS line")
    return Batch(name, frame, frame.count(), root.fields, dict(zip(root.fields, aliases, strict=True)))


def _shape(kind: T.DataType, path: Path, special: Mapping[Path, Special]) -> tuple[Shape, T.DataType]:
    """A field's shape, and the type to read it with."""
    if isinstance(kind, T.StructType):
        fields = {one.name: _shape(one.dataType, (*path, one.name), special) for one in kind}
        stored = [T.StructField(one.name, fields[one.name][1], one.nullable, one.metadata) for one in kind]
        return Shape("typed", kind, {name: shape for name, (shape, _) in fields.items()}), T.StructType(stored)
    if isinstance(kind, T.ArrayType):
        element, inner = _shape(kind.elementType, (*path, ELEMENT), special)
        return Shape("typed", kind, element=element), T.ArrayType(inner, kind.containsNull)
    if isinstance(kind, T.MapType):
        key, keys = _shape(kind.keyType, (*path, KEY), special)
        element, inner = _shape(kind.valueType, (*path, ELEMENT), special)
        return Shape("typed", kind, element=element, key=key), T.MapType(keys, inner, kind.valueContainsNull)
    if path not in special:
        return Shape("typed", kind), kind
    form, instants = special[path]
    if form == "unit":
        return Shape(form, kind), kind
    # Read as a timestamp, ORC's would lose its nanoseconds and take on the zone of the JVM.
    return Shape(
        form, T.TimestampType() if instants else T.TimestampNTZType()
    ), T.StringType() if form == "clock" else kind
