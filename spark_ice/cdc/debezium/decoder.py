"""Decodes a batch of Kafka records, topic by topic. Only schemas and field names come to the driver."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.cdc.debezium.codecs import Codec, only_null
from spark_ice.cdc.debezium.columns import DECLARATIONS, from_sample, from_table
from spark_ice.cdc.debezium.events import events_sql
from spark_ice.cdc.debezium.options import Format
from spark_ice.cdc.debezium.shapes import Shape, survey_sql, unpack_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import ConfigError, DataError
from spark_ice.names import find_column, literal, pick_columns, quote
from spark_ice.operations.evolution import to_hold


@dataclass(frozen=True)
class Decoded:
    """A topic's events, as `events_sql` gives them. `keys` is empty if no record of the batch names a row."""

    events: DataFrame
    keys: Sequence[str]
    columns: Sequence[str]


@dataclass(frozen=True)
class Batch:
    engine: Engine
    records: DataFrame
    shapes: Sequence[Shape]

    @property
    def topics(self) -> list[str]:
        """The topics that have more than heartbeats and the like."""
        return sorted({shape.topic for shape in self.shapes if shape.form != "other"})

    def decode(
        self, topic: str, options: Format, table: T.StructType | None = None, table_keys: Sequence[str] = ()
    ) -> Decoded | None:
        """None if no record of the topic looks like an event. The target's schema and keys fill in what they lack."""
        shapes = [s for s in self.shapes if s.topic == topic and s.form not in ("other", "bad")]
        if not shapes:
            return None
        keys = _keys(topic, shapes, options, table_keys)
        # A stray object must not add its fields to the table, so only its problem is read.
        shapes = [_without(s, options.skip) if _is_event(s, keys, options) else _stray(s) for s in shapes]
        found = self._undeclared(topic, shapes, keys, options, table or T.StructType())
        codecs = [_codecs(shape, keys, {**found, **options.declared}, options) for shape in shapes]
        types = _types(topic, codecs, keys, table or T.StructType())
        if missing := [key for key in keys if key not in types]:
            if any(shape.columns for shape in shapes):
                raise ConfigError(
                    f"The events of {topic} have no value for the key {missing[0]!r}. Check `keys` and `skip`."
                )
            keys = []
        pairs = zip(shapes, codecs, strict=True)
        text = " UNION ALL ".join(events_sql(view("records"), s, c, keys, types, options) for s, c in pairs)
        return Decoded(self.engine.sql(text, {"records": self.records}), keys, list(types))

    def _undeclared(
        self, topic: str, shapes: Sequence[Shape], keys: Sequence[str], options: Format, table: T.StructType
    ) -> dict[str, Codec]:
        """Encodings for the columns without schema or declaration. A new one that is null so far can wait."""
        wanted = {n: None for s in shapes for n, codec in _fields(s, keys).items() if codec is None}
        found: dict[str, Codec | None] = {}
        for name in wanted.keys() - options.declared.keys():
            if (column := find_column(name, table.fieldNames())) and (codec := from_table(table[column].dataType)):
                found[name] = codec
        unknown = [name for name in wanted if name not in found and name not in options.declared]
        samples = self._samples(shapes, unknown)
        for name in unknown:
            column = find_column(name, table.fieldNames())
            if name in samples:
                found[name] = from_sample(samples[name], literally=column is None and options.undeclared == "literal")
            elif column is not None:
                found[name] = only_null(table[column].dataType)
        if asked := [name for name, codec in found.items() if codec is None]:
            raise ConfigError(
                f"The events of {topic} carry no schema, so the encoding of {', '.join(map(repr, asked))} can't be"
                " known: a number may be a date or a time, and a string a decimal or bytes. Nothing of this batch was"
                f" applied to its table. Declare each under `columns` as one of: {DECLARATIONS}. If the others are"
                ' plain numbers and text, set undeclared = "literal".'
            )
        return {name: codec for name, codec in found.items() if codec is not None}

    def _samples(self, shapes: Sequence[Shape], names: Sequence[str]) -> dict[str, object]:
        """One value of each column that has any."""
        if not names:
            return {}
        rows = []
        for shape in shapes:
            row = "coalesce(get_json_object(payload, '$.after'), get_json_object(payload, '$.before'), key_payload)"
            row = row if shape.form == "envelope" else "coalesce(payload, key_payload)"
            rows.append(f"SELECT {row} AS text FROM {view('records')} WHERE shape = {literal(shape.id)}")
        pairs = f"SELECT text, explode(from_json(text, 'map<string, string>')) FROM ({' UNION ALL '.join(rows)})"
        query = f"""
            SELECT key, max_by(text, value <> '[]') FROM ({pairs})
            WHERE value IS NOT NULL AND key IN ({", ".join(map(literal, names))}) GROUP BY key"""
        found = {name: json.loads(text)[name] for name, text in self.engine.rows(query, {"records": self.records})}
        return {name: found[name] for name in names if name in found}


@contextmanager
def read_batch(engine: Engine, records: DataFrame) -> Iterator[Batch]:
    """Records in the layout of Spark's Kafka source, computed once for the length of the block."""
    pick_columns(["topic", "partition", "offset", "key", "value"], records.columns, "A batch of Debezium records")
    text = unpack_sql(view("records"), headers="headers" in records.columns)
    with engine.materialize(engine.sql(text, {"records": records})) as unpacked:
        rows = engine.rows(survey_sql(view("records")), {"records": unpacked})
        yield Batch(engine, unpacked, [Shape.parse(row.asDict(recursive=True)) for row in rows])


def _keys(topic: str, shapes: Sequence[Shape], options: Format, table_keys: Sequence[str]) -> Sequence[str]:
    names = list({name: None for shape in shapes for name in (*shape.columns, *shape.key)})
    if options.keys:
        return [find_column(key, names) or key for key in options.keys]
    table_keys = [find_column(key, names) or key for key in table_keys]
    events = [shape for shape in shapes if shape.form == "envelope" or shape.added] or shapes
    keyed = [list(shape.key) for shape in events if shape.key and shape.key.keys() <= shape.columns.keys()]
    if len({frozenset(found) for found in [*keyed, table_keys] if found}) > 1:
        raise DataError(
            f"The primary key of {topic} has changed: {keyed[-1]} and {list(table_keys) or keyed[0]} both occur."
            " Nothing of this batch was applied to its table. If the old key still names one row, set"
            " `keys` to it; else load the topic into a new table."
        )
    return table_keys or next(iter(keyed), [])


def _is_event(shape: Shape, keys: Sequence[str], options: Format) -> bool:
    if shape.form != "unwrapped":
        return True
    return bool(shape.added) or (options.order_by == "offset" and set(keys) <= shape.columns.keys())


def _without(shape: Shape, skipped: Sequence[str]) -> Shape:
    return replace(shape, columns={name: own for name, own in shape.columns.items() if not find_column(name, skipped)})


def _stray(shape: Shape) -> Shape:
    return Shape(shape.id, shape.topic, shape.records, "unwrapped")


def _fields(shape: Shape, keys: Sequence[str]) -> dict[str, Codec | None]:
    return {**shape.columns, **{k: codec for k, codec in shape.key.items() if k in keys and k not in shape.columns}}


def _codecs(shape: Shape, keys: Sequence[str], known: Mapping[str, Codec], options: Format) -> dict[str, Codec]:
    chosen = {name: options.declared.get(name, own) or known.get(name) for name, own in _fields(shape, keys).items()}
    return {name: codec for name, codec in chosen.items() if codec is not None}


def _types(
    topic: str, codecs: Sequence[Mapping[str, Codec]], keys: Sequence[str], table: T.StructType
) -> dict[str, T.DataType]:
    """Each column's widest type among the batch's schemas."""
    types: dict[str, T.DataType] = {}
    for name, codec in (item for shape in codecs for item in shape.items()):
        known = types.setdefault(name, codec.type)
        old, new = (T.StructType([T.StructField(name, kind)]) for kind in (known, codec.type))
        if to_hold(old, new).widen:
            types[name] = codec.type
        elif known != codec.type and not to_hold(new, old).widen:
            types[name] = _common(topic, name, known, codec.type)
    for key in keys:
        if key not in types and (column := find_column(key, table.fieldNames())):
            types[key] = table[column].dataType
    return types


def _common(topic: str, name: str, old: T.DataType, new: T.DataType) -> T.DataType:
    if isinstance(old, T.DecimalType) and isinstance(new, T.DecimalType):
        scale = max(old.scale, new.scale)
        if (digits := scale + max(old.precision - old.scale, new.precision - new.scale)) <= 38:
            return T.DecimalType(digits, scale)
    raise DataError(
        f"The column {quote(name)} of {topic} changed from {old.simpleString()} to {new.simpleString()}, which Iceberg"
        " can't follow. Nothing of this batch was applied to its table. Declare a type that holds both under"
        " `columns`, or load the topic into a new table."
    )
