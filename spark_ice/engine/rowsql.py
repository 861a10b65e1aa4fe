"""SQL that compares whole values, names keys in messages, and bounds a batch's keys."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import types as T

from spark_ice.common.results import Result
from spark_ice.engine.ordering import LEAST_IN_ORDER, may_bound, orders_alike, text_above, text_below
from spark_ice.names import literal, quote

_LONGEST_VALUE = 1000


def comparable(value: str, kind: T.DataType, depth: int = 0, *, in_order: bool = False) -> str:
    """An expression that Spark can group by, and that is equal only for identical values.

    Spark can't compare maps or variants, and takes -0.0 for 0.0. For all other types this is `value` itself.
    With `in_order` the order of a map's entries counts, as it does for `map_keys` and `to_json`.
    """
    item, inner = f"_ice_item{depth}", partial(comparable, depth=depth + 1, in_order=in_order)
    if isinstance(kind, T.FloatType | T.DoubleType):
        return f"named_struct('v', {value}, 'negative_zero', {value} = 0 AND CAST({value} AS STRING) = '-0.0')"
    if kind.typeName() == "variant":
        return f"named_struct('json', to_json({value}), 'type', schema_of_variant({value}))"
    if isinstance(kind, T.MapType):
        key, held = inner(f"{item}.key", kind.keyType), inner(f"{item}.value", kind.valueType)
        entries = f"transform(map_entries({value}), {item} -> named_struct('k', {key}, 'v', {held}))"
        return entries if in_order else f"sort_array({entries})"
    if isinstance(kind, T.ArrayType) and (element := inner(item, kind.elementType)) != item:
        return f"transform({value}, {item} -> {element})"
    if isinstance(kind, T.StructType):
        members = [f"{value}.{quote(field.name)}" for field in kind]
        compared = [inner(member, field.dataType, depth=depth) for member, field in zip(members, kind, strict=True)]
        if compared != members:
            listed = ", ".join(f"'f{index}', {member}" for index, member in enumerate(compared))
            return f"IF({value} IS NULL, NULL, named_struct({listed}))"
    return value


def row_text(columns: Iterable[str], alias: str | None = None) -> str:
    """An expression that shows some columns of a row, as a JSON object."""
    members = ", ".join(f"{literal(name)}, {quote(alias, name) if alias else quote(name)}" for name in columns)
    return f"to_json(named_struct({members}), map('ignoreNullFields', 'false'))"


def result_rows_sql(columns: Mapping[str, str], results: Sequence[Result]) -> str:
    """A query for some fields of results, by their names and SQL types."""
    rows = [result.to_dict() for result in results] or [dict.fromkeys(columns)]
    values = (", ".join(f"CAST({literal(row[name])} AS {kind})" for name, kind in columns.items()) for row in rows)
    listed = ", ".join(f"({row})" for row in values)
    return f"SELECT * FROM VALUES {listed} AS t({', '.join(map(quote, columns))}) LIMIT {len(results)}"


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
        """Keeps the columns that Spark, Iceberg and the file formats order alike."""
        stored = {field["name"]: field for field in fields}
        kinds = {name: batch[name].dataType for name in columns if name in stored}
        return cls({name: kind for name, kind in kinds.items() if may_bound(stored[name], kind)}, label)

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
            elif span := between(column, low, high, kind):
                terms.append(f"({span} OR {column} IS NULL)" if nulls else span)
        return " AND ".join(terms) or "true"


def between(column: str, low: str, high: str, kind: T.DataType) -> str | None:
    """A condition that holds at least from `low` to `high`, with safe constants only; or None."""
    if isinstance(kind, T.StringType):
        low, above = text_below(low), text_above(high)
        if above is None:
            return f"{column} >= {decoded(low, kind)}"
        high = above
    may_wrap = isinstance(kind, T.IntegralType) and int(low) < LEAST_IN_ORDER
    if low != high and (may_wrap or isinstance(kind, T.BooleanType)):
        return None
    if not ((first := decoded(low, kind)) and (last := decoded(high, kind))):
        return None
    return f"{column} = {first}" if first == last else f"{column} >= {first} AND {column} <= {last}"


def encoded(value: str, kind: T.DataType) -> str:
    """A value as text that passes through Python unharmed by its calendar, its time zone or bad UTF-8."""
    function = {"timestamp": "unix_micros", "date": "unix_date", "string": "hex"}.get(kind.typeName(), "")
    return f"CAST({function}({value}) AS STRING)"


def decoded(text: str, kind: T.DataType, *, alone: bool = False) -> str | None:
    """The SQL constant for what `encoded` gave, or None if a filter with it could lose rows.

    `alone` says that each file holds one value of the column, so that no order of strings matters.
    """
    if isinstance(kind, T.StringType):
        raw = bytes.fromhex(text)
        is_safe = orders_alike(text, kind) or (alone and len(raw) <= _LONGEST_VALUE and _is_utf8(raw))
        return f"CAST(X'{raw.hex()}' AS STRING)" if is_safe else None
    if isinstance(kind, T.TimestampNTZType):
        micros = _micros(text)
        is_safe = micros is not None and orders_alike(str(micros), kind)
        return f"CAST({literal(text)} AS timestamp_ntz)" if is_safe else None
    if not orders_alike(text, kind):
        return None
    if isinstance(kind, T.TimestampType):
        return f"timestamp_micros({int(text)})"
    if isinstance(kind, T.DateType):
        return f"date_from_unix_date({int(text)})"
    return f"CAST({literal(text)} AS {kind.simpleString()})"


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="replace").encode() == raw


def _micros(local_time: str) -> int | None:
    """To the second; None for a year that Python can't hold."""
    try:
        since = dt.datetime.fromisoformat(local_time.partition(".")[0]) - dt.datetime.fromisoformat("1970-01-01")
    except ValueError:
        return None
    return since // dt.timedelta(microseconds=1)
