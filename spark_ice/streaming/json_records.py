"""SQL that parses JSON records, and says of each what would be lost or changed on its way into a schema.

`from_json` alone ignores unknown fields and whatever follows the first object, rounds decimals, takes the last of
two equal keys, reads milliseconds as seconds, "1,5" as 15 and "12:30" as a time of today. So each record is also read
as a map of raw texts, and looked over.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from spark_ice.engine.rowsql import type_sql
from spark_ice.names import literal, quote

UNKNOWN_FIELD = "It has a field that the schema lacks: "
CORRUPT = "_ice_corrupt"
_RAW = "map<string, string>"
_DAY = r"^[+-]?\d{4,}-\d\d?-\d\d?"

Extra = Literal["error", "ignore", "add"]


def parsed_columns(schema: T.StructType) -> str:
    """What to select from records with a `value`, for `reason` to look at."""
    text, fields = "CAST(value AS STRING)", T.StructType([*schema, T.StructField(CORRUPT, T.StringType())])
    typed = f"from_json({text}, {literal(type_sql(fields))}, map('columnNameOfCorruptRecord', '{CORRUPT}'))"
    # In a list, with an item after it, anything but exactly one object shows.
    listed = f"from_json(concat('[', {text}, ',{{}}]'), 'array<{_RAW}>')"
    return f"{typed} AS typed, {listed} AS listed"


def reason(schema: T.StructType, extra: Extra) -> str:
    """Why the record can't be taken, or NULL."""
    unfit = [
        f"IF(listed[0][{literal(f.name)}] IS NOT NULL AND typed.{quote(f.name)} IS NULL, {unfit_text(f)}, NULL)"
        for f in schema
    ]
    return f"""CASE
        WHEN value IS NULL THEN 'It has no value.'
        WHEN CAST(regexp_replace(CAST(value AS STRING), '^', '') AS BINARY) <> CAST(value AS BINARY)
            THEN 'It is not UTF-8.'
        WHEN listed IS NULL OR size(listed) <> 2 OR listed[0] IS NULL THEN 'It is not one JSON object.'
        ELSE coalesce({_Inspection(extra).members("listed[0]", schema, "", 0)}, {", ".join(unfit)},
            IF(typed IS NULL OR typed.{CORRUPT} IS NOT NULL, 'A value does not fit its type.', NULL)) END"""


def unfit_text(field: T.StructField) -> str:
    return literal(f"The value of {field.name} does not fit the type {field.dataType.simpleString()}.")


def rounds(text: str, kind: T.DecimalType) -> str:
    """The condition that a number has more decimal places than its type."""
    wide = f"DECIMAL(38, {38 - kind.precision + kind.scale})"
    return f"try_cast({text} AS {wide}) <> CAST(try_cast({text} AS {kind.simpleString()}) AS {wide})"


@dataclass(frozen=True)
class _Inspection:
    extra: Extra

    def members(self, raw: str, schema: T.StructType, path: str, depth: int) -> str:
        """The first fault among an object's members, which `raw` maps to their texts."""
        keys = f"map_keys({raw})"
        faults = [f"IF(size({keys}) > size(array_distinct({keys})), 'It has the same field twice.', NULL)"]
        if self.extra != "ignore":
            known = ", ".join(literal(name) for name in schema.fieldNames())
            # A column is added only once a value shows its type.
            filled = "e.value NOT IN ('', '[]', '{}')" if self.extra == "add" else "e.value IS NOT NULL"
            unknown = f"get(filter(map_entries({raw}), e -> e.key NOT IN ({known}) AND {filled}), 0).key"
            faults.append(f"concat({literal(UNKNOWN_FIELD + path)}, {unknown}, '.')")
        for field in schema:
            text, name = f"{raw}[{literal(field.name)}]", path + field.name
            if not field.nullable:
                faults.append(f"IF({text} IS NULL, {literal(f'It lacks {name}, which is required.')}, NULL)")
            faults += filter(None, [self._value(text, field.dataType, name, depth + 1)])
        return f"coalesce({', '.join(faults)})"

    def _value(self, text: str, kind: T.DataType, name: str, depth: int) -> str | None:
        item = f"item{depth}"
        if isinstance(kind, T.StructType):
            items = f"array(from_json({text}, '{_RAW}'))"
            fault: str | None = f"IF({item} IS NULL, NULL, {self.members(item, kind, name + '.', depth)})"
        elif isinstance(kind, T.ArrayType):
            items, fault = f"from_json({text}, 'array<string>')", self._value(item, kind.elementType, name, depth + 1)
        elif isinstance(kind, T.MapType):
            items = f"map_values(from_json({text}, '{_RAW}'))"
            fault = self._value(item, kind.valueType, name, depth + 1)
        else:
            return _scalar_fault(text, kind, name)
        return fault and f"array_min(transform({items}, {item} -> {fault}))"


def _scalar_fault(text: str, kind: T.DataType, name: str) -> str | None:
    unfit = unfit_text(T.StructField(name, kind))
    if isinstance(kind, T.DecimalType):
        rounded = literal(f"The value of {name} has too many decimal places.")
        lost = f"{text} <> '' AND try_cast({text} AS {kind.simpleString()}) IS NULL"
        return f"CASE WHEN {lost} THEN {unfit} WHEN {rounds(text, kind)} THEN {rounded} END"
    if isinstance(kind, T.TimestampType):
        doubt = literal(f"The value of {name} is too large a number for seconds since 1970.")
        dated = f"{text} RLIKE {literal(_DAY + '|^-?[0-9]+$')}"
        return f"CASE WHEN {text} RLIKE '^-?[0-9]{{11,}}$' THEN {doubt} WHEN NOT {dated} THEN {unfit} END"
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        whole = _DAY + ("$" if isinstance(kind, T.DateType) else "")
        return f"IF(NOT {text} RLIKE {literal(whole)}, {unfit}, NULL)"
    return None
