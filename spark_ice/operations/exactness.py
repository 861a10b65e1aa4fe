"""What becomes of a value as Spark stores it in a column. It may round or cut one without a word."""

from __future__ import annotations

from pyspark.sql import types as T

from spark_ice.engine.rowsql import type_sql
from spark_ice.names import find_column, literal, quote


def as_stored(value: str, given: T.DataType, stored: T.DataType, depth: int = 0) -> str:
    """SQL for the value in the column's type, or null if it does not fit. A cast would take fields by position."""
    if given.simpleString() == stored.simpleString():
        return value
    key, item = f"_ice_key{depth}", f"_ice_item{depth}"
    if isinstance(given, T.StructType) and isinstance(stored, T.StructType):
        members = []
        for field in stored:
            name = find_column(field.name, given.names)
            member = (f"{value}.{quote(name)}", given[name].dataType) if name else ("NULL", T.NullType())
            members.append(f"{literal(field.name)}, {as_stored(*member, field.dataType, depth)}")
        return f"IF({value} IS NULL, NULL, named_struct({', '.join(members)}))"
    if isinstance(given, T.MapType) and isinstance(stored, T.MapType):
        keys = f"transform_keys({value}, ({key}, {item}) -> {as_stored(key, given.keyType, stored.keyType, depth + 1)})"
        entry = as_stored(item, given.valueType, stored.valueType, depth + 1)
        return f"transform_values({keys}, ({key}, {item}) -> {entry})"
    if isinstance(given, T.ArrayType) and isinstance(stored, T.ArrayType):
        return f"transform({value}, {item} -> {as_stored(item, given.elementType, stored.elementType, depth + 1)})"
    return f"try_cast({value} AS {type_sql(stored)})"


def loses(value: str, given: T.DataType, stored: T.DataType, depth: int = 0) -> str | None:
    """SQL that is true where the value would change; None if no value of that type can. Floats may round."""
    if isinstance(given, T.StructType) and isinstance(stored, T.StructType):
        pairs = ((field, find_column(field.name, stored.names)) for field in given)
        tests = (loses(f"{value}.{quote(f.name)}", f.dataType, stored[to].dataType, depth) for f, to in pairs if to)
        return " OR ".join(filter(None, tests)) or None
    if isinstance(given, T.MapType) and isinstance(stored, T.MapType):
        keys = loses(f"map_keys({value})", T.ArrayType(given.keyType), T.ArrayType(stored.keyType), depth)
        values = loses(f"map_values({value})", T.ArrayType(given.valueType), T.ArrayType(stored.valueType), depth)
        return " OR ".join(filter(None, (keys, values))) or None
    if isinstance(given, T.ArrayType) and isinstance(stored, T.ArrayType):
        item = f"_ice_item{depth}"
        test = loses(item, given.elementType, stored.elementType, depth + 1)
        return test and f"exists({value}, {item} -> {test})"
    if not _may_cut(given, stored):
        return None
    return f"NOT (try_cast(try_cast({value} AS {type_sql(stored)}) AS {type_sql(given)}) <=> {value})"


def _may_cut(given: T.DataType, stored: T.DataType) -> bool:
    if isinstance(stored, T.DateType):
        return isinstance(given, T.TimestampType | T.TimestampNTZType)
    if not isinstance(stored, T.IntegralType | T.DecimalType):
        return False
    if isinstance(given, T.DecimalType):
        return given.scale > getattr(stored, "scale", 0)
    return isinstance(given, T.FloatType | T.DoubleType)


def orc_moves(value: str, kind: T.DataType) -> str | None:
    """The condition that a time lies within the last second of 1969, which ORC can't tell from the first of 1970."""
    if not isinstance(kind, T.TimestampType | T.TimestampNTZType):
        return None
    zone = "Z" if isinstance(kind, T.TimestampType) else ""
    low, high = (f"CAST('1969-12-31 23:59:59.{part}{zone}' AS {kind.simpleString()})" for part in ("001", "999999"))
    return f"{value} BETWEEN {low} AND {high}"
