"""The constants that Spark, Iceberg and every file format compare alike with any stored value.

Only these may reach a filter that skips files. A table can hold files of any format, so its default does not count.
"""

from __future__ import annotations

import datetime as dt
import re

from pyspark.sql import types as T

from spark_ice.iceberg.fields import Field
from spark_ice.iceberg.state import TableState

LEAST_IN_ORDER = -(2**30)
"""The partition transform `truncate` can wrap a whole number below this around, to one above its negative."""
_EPOCH = dt.date(1970, 1, 1)
# ORC takes a date through java.sql.Date, whose calendar is the Julian one up to 1582.
_DAYS = range((dt.date(1583, 1, 1) - _EPOCH).days, (dt.date.max - _EPOCH).days + 1)
# ORC reads the last second of 1969 as the first of 1970, while its statistics keep the true time.
_MICROS = range(1_000_000, _DAYS.stop * 86_400_000_000)
# ORC sorts text as UTF-8 and then compares it as UTF-16, and all formats' bounds lose bytes that are no UTF-8.
# No such reading moves a value past a constant in ASCII.
_PLAIN_TEXT = re.compile(rb"[\x00-\x7e]{0,256}")
_SPARK_TYPES: dict[str, type[T.DataType] | tuple[type[T.DataType], ...]] = {
    "boolean": T.BooleanType,
    "int": T.IntegralType,
    "long": T.IntegralType,
    "decimal": (T.IntegralType, T.DecimalType),
    "date": T.DateType,
    "timestamp": T.TimestampNTZType,
    "timestamptz": T.TimestampType,
    "string": T.StringType,
}


def is_collated(kind: T.DataType) -> bool:
    """Whether the type holds, at any depth, strings that are not compared by their bytes. Iceberg stores none such."""
    if isinstance(kind, T.StructType):
        return any(is_collated(field.dataType) for field in kind)
    if isinstance(kind, T.ArrayType):
        return is_collated(kind.elementType)
    if isinstance(kind, T.MapType):
        return is_collated(kind.keyType) or is_collated(kind.valueType)
    return getattr(kind, "collation", "UTF8_BINARY") != "UTF8_BINARY"


def is_orderable(kind: T.DataType) -> bool:
    """Whether Spark can compare values of the type, as a join on them does."""
    if isinstance(kind, T.StructType):
        return all(is_orderable(field.dataType) for field in kind)
    if isinstance(kind, T.ArrayType):
        return is_orderable(kind.elementType)
    return kind.typeName() not in ("map", "variant")


def may_bound(column: Field, kind: T.DataType) -> bool:
    """Whether some constants of this type are safe for the column.

    No float is: bounds leave out NaN, and tell -0.0 from 0.0. Nor is a UUID, which Spark orders as text. And a file
    that is older than a column has no statistics of its default.
    """
    stored = str(column["type"]).partition("(")[0]
    fits = stored in _SPARK_TYPES and isinstance(kind, _SPARK_TYPES[stored])
    return fits and not is_collated(kind) and column.get("initial-default") is None


def orders_alike(text: str, kind: T.DataType) -> bool:
    """For a type that may bound: `text` is a number, a date's days, a time's microseconds, or a string in hex."""
    if isinstance(kind, T.DateType):
        return int(text) in _DAYS
    if isinstance(kind, T.TimestampType | T.TimestampNTZType):
        return int(text) in _MICROS
    return not isinstance(kind, T.StringType) or bool(_PLAIN_TEXT.fullmatch(bytes.fromhex(text)))


def transforms(table: TableState, column: Field) -> list[set[str]]:
    """For each partitioning that the table has had, what it makes of the column."""
    specs = [spec["fields"] for spec in table.raw.get("partition-specs") or ()] or [table.partition_fields]
    return [{part["transform"] for part in spec if part["source-id"] == column["id"]} for spec in specs]


def is_one_per_file(table: TableState, column: Field) -> bool:
    return all("identity" in made for made in transforms(table, column))


def text_below(text: str) -> str:
    """For a string in hex, a safe one that is not greater."""
    start = _PLAIN_TEXT.match(bytes.fromhex(text))
    return start[0].hex() if start else ""


def text_above(text: str) -> str | None:
    """For a string in hex, a safe one that is not less; None if there is none."""
    if orders_alike(text, T.StringType()):
        return text
    start = bytes.fromhex(text_below(text)).rstrip(b"\x7e")
    return (start[:-1] + bytes([start[-1] + 1])).hex() if start else None
