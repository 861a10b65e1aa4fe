"""Fits records that have types of their own, as Avro's do, to a schema, and says what would be lost on the way."""

from __future__ import annotations

from pyspark.sql import types as T

from spark_ice.decoding import conversions
from spark_ice.decoding.columns import SourceColumn
from spark_ice.decoding.json_records import UNKNOWN_FIELD, Extra
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.scalars import ColumnOptions
from spark_ice.decoding.sql import first, let, lost, rebuilt, variable
from spark_ice.engine.rowsql import type_sql
from spark_ice.names import find_column, literal, quote

Fitted = tuple[str, list[str]]
"""A value, and expressions that are each NULL or a reason to refuse its record."""


def scalar(value: str, kind: T.DataType, target: T.DataType, *, asked: bool) -> str | None:
    """The value in another type, NULL where that would change it; None if the types have nothing in common.

    Text and numbers only turn into each other if the user has `asked` for it.
    """
    if asked and isinstance(kind, T.BooleanType) and isinstance(target, T.NumericType):
        return f"try_cast({value} AS {type_sql(target)})"
    rules = ColumnOptions(ReadOptions.model_validate({}), named=asked)
    if (found := conversions.choose(value, SourceColumn("typed", kind), target, rules)) is None:
        return None
    return found.source if found.convert is None else let(found.source, found.convert)


def fields(
    row: str, kind: T.StructType, target: T.StructType, extra: Extra, path: str = ""
) -> tuple[list[str], list[str]]:
    """The value for each field of `target`, and the faults of the struct `row`."""
    own = {field.name: find_column(field.name, kind.fieldNames()) for field in target}
    unknown = [name for name in kind.fieldNames() if name not in own.values() and extra != "ignore"]
    faults = [_when(f"{row}.{quote(name)} IS NOT NULL", f"{UNKNOWN_FIELD}{path}{name}.") for name in unknown]
    values = []
    for field in target:
        name, shown = own[field.name], path + field.name
        source = (f"{row}.{quote(name)}", kind[name].dataType) if name else ("NULL", T.NullType())
        value, found = _fitted(*source, field.dataType, extra, shown)
        if not field.nullable:
            found.append(_when(f"{row} IS NOT NULL AND {source[0]} IS NULL", f"It lacks {shown}, which is required."))
        values.append(value)
        faults += found
    return values, faults


def _fitted(value: str, kind: T.DataType, target: T.DataType, extra: Extra, name: str) -> Fitted:
    nothing = f"CAST(NULL AS {type_sql(target)})"
    if isinstance(kind, T.NullType):
        return nothing, []
    if isinstance(kind, T.StructType) and isinstance(target, T.StructType):
        values, faults = fields(value, kind, target, extra, name + ".")
        return rebuilt(value, zip(target.names, values, strict=True)), faults
    item = variable()
    if isinstance(kind, T.ArrayType) and isinstance(target, T.ArrayType):
        one, faults = _fitted(item, kind.elementType, target.elementType, extra, name)
        return f"transform({value}, {item} -> {one})", _of_each(value, item, faults, target.containsNull, name)
    if isinstance(kind, T.MapType) and isinstance(target, T.MapType) and kind.keyType == target.keyType:
        one, faults = _fitted(item, kind.valueType, target.valueType, extra, name)
        faults = _of_each(f"map_values({value})", item, faults, target.valueContainsNull, name)
        return f"transform_values({value}, ({variable()}, {item}) -> {one})", faults
    converted = scalar(value, kind, target, asked=False) or nothing
    reason = f"The value of {name}, of the type {kind.simpleString()}, does not fit the type {target.simpleString()}."
    return converted, [] if converted == value else [_when(lost(value, converted), reason)]


def _of_each(items: str, item: str, faults: list[str], takes_null: bool, name: str) -> list[str]:
    faults = faults if takes_null else [*faults, _when(f"{item} IS NULL", f"{name} holds a null, and may not.")]
    return [f"array_min(transform({items}, {item} -> {first(faults)}))"] if faults else []


def _when(test: str, reason: str) -> str:
    return f"IF({test}, {literal(reason)}, NULL)"
