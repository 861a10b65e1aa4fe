"""The types in which Iceberg holds Spark's values."""

from __future__ import annotations

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.operations.definition import optional

_AS_THEY_ARE = (
    *("boolean", "integer", "long", "float", "double", "decimal"),
    *("date", "timestamp", "timestamp_ntz", "binary", "variant"),
)
_NEAREST: dict[str, T.DataType] = {
    **dict.fromkeys(("byte", "short"), T.IntegerType()),
    **dict.fromkeys(("string", "char", "varchar", "void"), T.StringType()),
}


def storable(kind: T.DataType) -> T.DataType | None:
    """The nearest type that Iceberg has; None if there is none, as for an interval."""
    if isinstance(kind, T.StructType):
        members = {field.name: member for field in kind if (member := storable(field.dataType)) is not None}
        fits = 0 < len(members) == len(kind)
        return T.StructType([T.StructField(name, member) for name, member in members.items()]) if fits else None
    if isinstance(kind, T.ArrayType):
        element = storable(kind.elementType)
        return None if element is None else T.ArrayType(element)
    if isinstance(kind, T.MapType):
        key, value = storable(kind.keyType), storable(kind.valueType)
        return None if key is None or value is None else T.MapType(key, value)
    return kind if kind.typeName() in _AS_THEY_ARE else _NEAREST.get(kind.typeName())


def comes_back(kind: T.DataType) -> bool:
    """Whether a stored value can be cast to this type again."""
    return storable(kind) is not None and (kind == T.NullType() or '"void"' not in kind.json())


def converted(value: Column, present: T.DataType, wanted: T.DataType) -> Column:
    if present.simpleString() == wanted.simpleString():
        return value
    return F.lit(None) if wanted == T.NullType() else value.cast(optional(wanted))
