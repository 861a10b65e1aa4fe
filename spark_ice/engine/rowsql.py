"""SQL that compares whole values, names keys in messages, and bounds a batch's keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from spark_ice.names import literal, quote

_LONGEST_BOUND = 2000


def comparable(value: str, kind: T.DataType, depth: int = 0) -> str:
    """An expression that Spark can group by, and that is equal only for identical values.

    Spark can't compare maps or variants, and takes -0.0 for 0.0. For all other types this is `value` itself.
    """
    item = f"_ice_item{depth}"
    if isinstance(kind, T.FloatType | T.DoubleType):
        return f"named_struct('v', {value}, 'negative_zero', {value} = 0 AND CAST({value} AS STRING) = '-0.0')"
    if kind.typeName() == "variant":
        return f"named_struct('json', to_json({value}), 'type', schema_of_variant({value}))"
    if isinstance(kind, T.MapType):
        key = comparable(f"{item}.key", kind.keyType, depth + 1)
        entry = f"named_struct('k', {key}, 'v', {comparable(f'{item}.value', kind.valueType, depth + 1)})"
        return f"sort_array(transform(map_entries({value}), {item} -> {entry}))"
    if isinstance(kind, T.ArrayType) and (element := comparable(item, kind.elementType, depth + 1)) != item:
        return f"transform({value}, {item} -> {element})"
    if isinstance(kind, T.StructType):
        members = [f"{value}.{quote(field.name)}" for field in kind]
        compared = [comparable(member, field.dataType, depth) for member, field in zip(members, kind, strict=True)]
        if compared != members:
            listed = ", ".join(f"'f{index}', {member}" for index, member in enumerate(compared))
            return f"IF({value} IS NULL, NULL, named_struct({listed}))"
    return value


def row_text(columns: Iterable[str], alias: str | None = None) -> str:
    """An expression that shows some columns of a row, as a JSON object."""
    members = ", ".join(f"{literal(name)}, {quote(alias, name) if alias else quote(name)}" for name in columns)
    return f"to_json(named_struct({members}), map('ignoreNullFields', 'false'))"


def type_sql(kind: T.DataType) -> str:
    """A type as SQL, with its field names quoted."""
    if isinstance(kind, T.StructType):
        return "struct<" + ", ".join(f"{quote(field.name)}: {type_sql(field.dataType)}" for field in kind) + ">"
    if isinstance(kind, T.ArrayType):
        return f"array<{type_sql(kind.elementType)}>"
    if isinstance(kind, T.MapType):
        return f"map<{type_sql(kind.keyType)}, {type_sql(kind.valueType)}>"
    return kind.simpleString()


@dataclass(frozen=True)
class KeyRange:
    """The span of some columns in a batch, as a filter by which Iceberg can skip a table's files.

    Put `aggregates` into a query over the batch, and hand its one row to `condition`.
    """

    columns: Mapping[str, T.DataType]
    label: str = "range"

    @classmethod
    def of(
        cls, columns: Iterable[str], batch: T.StructType, fields: Sequence[Mapping[str, Any]], label: str = "range"
    ) -> KeyRange:
        """Keeps the columns that Spark and Iceberg order alike; not floats (NaN) or UUIDs (strings to Spark)."""
        ordered = ("int", "long", "date", "timestamp", "timestamptz", "string")
        usable = {f["name"] for f in fields if f["type"] in ordered or str(f["type"]).startswith("decimal")}
        kinds = {name: batch[name].dataType for name in columns if name in usable}
        return cls({name: kind for name, kind in kinds.items() if not isinstance(kind, T.NullType)}, label)

    def aggregates(self, where: str | None = None) -> list[str]:
        only = f" FILTER (WHERE {where})" if where else ""
        items = []
        for index, (name, kind) in enumerate(self.columns.items()):
            column, alias = quote(name), f"_ice_{self.label}{index}"
            items += [f"{encoded(f'{end}({column}){only}', kind)} AS {alias}_{end}" for end in ("min", "max")]
            items.append(f"bool_or({column} IS NULL){only} AS {alias}_nulls")
        return items

    def condition(self, row: Mapping[str, Any], alias: str | None = None) -> str:
        terms = []
        for index, (name, kind) in enumerate(self.columns.items()):
            column = quote(alias, name) if alias else quote(name)
            low, high, nulls = (row[f"_ice_{self.label}{index}_{part}"] for part in ("min", "max", "nulls"))
            if low is None:
                terms.append(f"{column} IS NULL")
            elif (first := decoded(low, kind)) and (last := decoded(high, kind)):
                span = f"{column} = {first}" if first == last else f"{column} >= {first} AND {column} <= {last}"
                terms.append(f"({span} OR {column} IS NULL)" if nulls else span)
        return " AND ".join(terms) or "true"


def encoded(value: str, kind: T.DataType) -> str:
    """A value as text that passes through Python unharmed by its calendar, its time zone or bad UTF-8."""
    function = {"timestamp": "unix_micros", "date": "unix_date", "string": "hex"}.get(kind.typeName(), "")
    return f"CAST({function}({value}) AS STRING)"


def decoded(text: str, kind: T.DataType) -> str | None:
    """The SQL constant for what `encoded` gave, or None if it should not be put into a filter."""
    if isinstance(kind, T.TimestampType):
        return f"timestamp_micros({int(text)})"
    if isinstance(kind, T.DateType):
        return f"date_from_unix_date({int(text)})"
    if not isinstance(kind, T.StringType):
        return f"CAST({literal(text)} AS {kind.simpleString()})"
    try:
        bytes.fromhex(text).decode()
    except UnicodeDecodeError:
        return None
    return f"CAST(X'{text}' AS STRING)" if len(text) <= _LONGEST_BOUND else None
