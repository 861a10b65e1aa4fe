"""Casts a column that the database has given another type, so that all of its events have one."""

from __future__ import annotations

import re
from dataclasses import replace

from pyspark.sql import types as T

from spark_ice.cdc.debezium.codecs import Codec
from spark_ice.decoding import typed_records
from spark_ice.decoding.sql import let
from spark_ice.errors import ConfigError
from spark_ice.operations.evolution import to_hold

_TYPES = (T.BooleanType(), T.IntegerType(), T.LongType(), T.FloatType(), T.DoubleType(), T.StringType(), T.DateType())
_NAMED = {kind.simpleString(): kind for kind in (*_TYPES, T.TimestampType(), T.TimestampNTZType())}


def target_type(column: str, text: str) -> T.DataType:
    spelled = "".join(str(text).lower().split())
    if (decimal := re.fullmatch(r"decimal\((\d+),(\d+)\)", spelled)) and max(int(decimal[2]), 1) <= int(
        decimal[1]
    ) <= 38:
        return T.DecimalType(int(decimal[1]), int(decimal[2]))
    if spelled not in _NAMED:
        raise ConfigError(f"The column {column!r} can't be cast to {text!r}. Write decimal(P,S), {', '.join(_NAMED)}.")
    return _NAMED[spelled]


def cast(column: str, codec: Codec, target: T.DataType, *, is_key: bool) -> Codec:
    """A key in text must keep its spelling too, or `007` and `7` would become one row."""
    if codec.type == target:
        return codec
    if typed_records.scalar("value", codec.type, target, asked=True) is None:
        raise ConfigError(
            f"The column {column!r} comes as {codec.type.simpleString()}, which can't be cast to"
            f" {target.simpleString()}. Nothing of this batch was applied to its table. Change `cast`."
        )

    def converted(value: str) -> str:
        result = typed_records.scalar(value, codec.type, target, asked=True) or "NULL"
        if is_key and isinstance(codec.type, T.StringType):
            return let(result, lambda new: f"IF(CAST({new} AS STRING) = {value}, {new}, NULL)")
        return result

    def decode(value: str) -> str:
        return converted(value) if codec.decode(value) == value else let(codec.decode(value), converted)

    spelled = codec.spelled and cast(column, replace(codec.spelled, spelled=None), target, is_key=is_key)
    return replace(codec, type=target, decode=decode, spelled=spelled, uncast=codec)


def widens(column: str, kind: T.DataType, wider: T.DataType) -> bool:
    """Whether Iceberg would widen such a column to hold values of the other type."""
    old, new = (T.StructType([T.StructField(column, one)]) for one in (kind, wider))
    return bool(to_hold(old, new).widen)


def require_held(column: str, target: T.DataType, stored: T.DataType) -> None:
    """Iceberg can widen a column, but gives it no other type."""
    if stored != target and not (widens(column, stored, target) or widens(column, target, stored)):
        raise ConfigError(
            f"The column {column!r} is cast to {target.simpleString()}, but its table has it as"
            f" {stored.simpleString()}, which Iceberg can't change to that. Nothing of this batch was applied to it."
            f" Cast it to {stored.simpleString()}, or load the topic into a new table."
        )
