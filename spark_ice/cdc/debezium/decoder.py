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
from spark_ice.cdc.debezium.layouts import RecordLayout, layouts_sql, unpack_sql
from spark_ice.cdc.debezium.options import Format
from spark_ice.decoding import json_text, scalars
from spark_ice.engine.session import Engine, view
from spark_ice.errors import ConfigError, DataError
from spark_ice.names import find_column, literal, pick_columns, quote
from spark_ice.operations.evolution import to_hold


@dataclass(frozen=True)
class TopicEvents:
    """A topic's events, as `events_sql` gives them. `keys` is empty if no record of the batch names a row."""

    events: DataFrame
    keys: Sequence[str]
    columns: Sequence[str]


@dataclass(frozen=True)
class KafkaRecords:
    engine: Engine
    records: DataFrame
    layouts: Sequence[RecordLayout]

    @property
    def topics(self) -> list[str]:
        """The topics that have more than heartbeats and the like."""
        return sorted({layout.topic for layout in self.layouts if layout.form != "other"})

    def decode(
        self, topic: str, options: Format, table: T.StructType | None = None, table_keys: Sequence[str] = ()
    ) -> TopicEvents | None:
        """None if no record of the topic looks like an event. The target's schema and keys fill in what they lack."""
        layouts = [s for s in self.layouts if s.topic == topic and s.form not in ("other", "bad")]
        if not layouts:
            return None
        keys = _keys(topic, layouts, options, table_keys)
        # A stray object must not add its fields to the table, so only its problem is read.
        layouts = [_without(s, options.skip) if _is_event(s, keys, options) else _stray(s) for s in layouts]
        found = self._undeclared(topic, layouts, keys, options, table or T.StructType())
        codecs = [_codecs(layout, keys, found, options, table or T.StructType()) for layout in layouts]
        types = _types(topic, codecs, keys, table or T.StructType())
        keys = [find_column(key, list(types)) or key for key in keys]
        if missing := [key for key in keys if key not in types]:
            if any(layout.columns for layout in layouts):
                raise ConfigError(
                    f"The events of {topic} have no value for the key {missing[0]!r}. Check `keys` and `skip`."
                )
            keys = []
        pairs = zip(layouts, codecs, strict=True)
        text = " UNION ALL ".join(events_sql(view("records"), s, c, keys, types, options) for s, c in pairs)
        return TopicEvents(self.engine.sql(text, {"records": self.records}), keys, list(types))

    def _undeclared(
        self, topic: str, layouts: Sequence[RecordLayout], keys: Sequence[str], options: Format, table: T.StructType
    ) -> dict[str, Codec]:
        """Encodings for the columns without schema or declaration. A new one that is null so far can wait."""
        bare = {n: None for s in layouts for n, codec in _fields(s, keys).items() if codec is None}
        wanted = [name for name in bare if _declared(name, options) is None]
        found: dict[str, Codec | None] = {}
        for name in wanted:
            if (column := find_column(name, table.fieldNames())) and (codec := from_table(table[column].dataType)):
                found[name] = codec
        unknown = [name for name in wanted if name not in found]
        samples = self._samples(layouts, unknown)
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

    def _samples(self, layouts: Sequence[RecordLayout], names: Sequence[str]) -> dict[str, object]:
        """One value of each column that has any."""
        if not names:
            return {}
        rows = []
        for layout in layouts:
            row = "coalesce(get_json_object(payload, '$.after'), get_json_object(payload, '$.before'), key_payload)"
            row = row if layout.form == "envelope" else "coalesce(payload, key_payload)"
            rows.append(f"SELECT {row} AS text FROM {view('records')} WHERE layout = {literal(layout.id)}")
        pairs = f"SELECT text, explode({json_text.as_object('text')}) FROM ({' UNION ALL '.join(rows)})"
        query = f"""
            SELECT key, max_by(text, value <> '[]') FROM ({pairs})
            WHERE value IS NOT NULL AND key IN ({", ".join(map(literal, names))}) GROUP BY key"""
        found = {name: json.loads(text)[name] for name, text in self.engine.rows(query, {"records": self.records})}
        return {name: found[name] for name in names if name in found}


@contextmanager
def read_batch(engine: Engine, records: DataFrame) -> Iterator[KafkaRecords]:
    """Records in the layout of Spark's Kafka source, computed once for the length of the block."""
    pick_columns(["topic", "partition", "offset", "key", "value"], records.columns, "A batch of Debezium records")
    text = unpack_sql(view("records"), headers="headers" in records.columns)
    with engine.materialize(engine.sql(text, {"records": records})) as unpacked:
        rows = engine.rows(layouts_sql(view("records")), {"records": unpacked})
        yield KafkaRecords(engine, unpacked, [RecordLayout.parse(row.asDict(recursive=True)) for row in rows])


def _keys(topic: str, layouts: Sequence[RecordLayout], options: Format, table_keys: Sequence[str]) -> Sequence[str]:
    names = list({name: None for layout in layouts for name in (*layout.columns, *layout.key)})
    if options.keys:
        return [find_column(key, names) or key for key in options.keys]
    table_keys = [find_column(key, names) or key for key in table_keys]
    events = [layout for layout in layouts if layout.form == "envelope" or layout.added] or layouts
    keyed = [list(layout.key) for layout in events if layout.key and layout.key.keys() <= layout.columns.keys()]
    if len({frozenset(map(str.lower, found)) for found in [*keyed, table_keys] if found}) > 1:
        raise DataError(
            f"The primary key of {topic} has changed: {keyed[-1]} and {list(table_keys) or keyed[0]} both occur."
            " Nothing of this batch was applied to its table. If the old key still names one row, set"
            " `keys` to it; else load the topic into a new table."
        )
    return table_keys or next(iter(keyed), [])


def _is_event(layout: RecordLayout, keys: Sequence[str], options: Format) -> bool:
    if layout.form != "unwrapped":
        return True
    has_keys = all(find_column(key, list(layout.columns)) for key in keys)
    return bool(layout.added) or (options.order_by == "offset" and has_keys)


def _without(layout: RecordLayout, skipped: Sequence[str]) -> RecordLayout:
    return replace(
        layout, columns={name: own for name, own in layout.columns.items() if not find_column(name, skipped)}
    )


def _stray(layout: RecordLayout) -> RecordLayout:
    return RecordLayout(layout.id, layout.topic, layout.records, "unwrapped")


def _fields(layout: RecordLayout, keys: Sequence[str]) -> dict[str, Codec | None]:
    own = {name: codec for name, codec in layout.key.items() if find_column(name, keys) and name not in layout.columns}
    return {**layout.columns, **own}


def _declared(name: str, options: Format) -> Codec | None:
    return options.declared.get(find_column(name, list(options.declared)) or name)


def _codecs(
    layout: RecordLayout, keys: Sequence[str], known: Mapping[str, Codec], options: Format, table: T.StructType
) -> dict[str, Codec]:
    chosen = {}
    for name, own in _fields(layout, keys).items():
        if codec := _declared(name, options) or own or known.get(name):
            column, fallback = find_column(name, table.fieldNames()), codec.fallback
            if fallback and column and table[column].dataType == fallback.type:
                codec = fallback
            chosen[name] = replace(codec, vanishes=True) if own and own.vanishes else codec
    return chosen


def _types(
    topic: str, codecs: Sequence[Mapping[str, Codec]], keys: Sequence[str], table: T.StructType
) -> dict[str, T.DataType]:
    """Each column's widest type among the batch's schemas. One that was renamed in case keeps its first name."""
    types: dict[str, T.DataType] = {}
    for layout, spelling, codec in ((one, *item) for one in codecs for item in one.items()):
        earlier = find_column(spelling, list(types))
        name = earlier if earlier and earlier not in layout else spelling
        known = types.setdefault(name, codec.type)
        old, new = (T.StructType([T.StructField(name, kind)]) for kind in (known, codec.type))
        if to_hold(old, new).widen:
            types[name] = codec.type
        elif known != codec.type and not to_hold(new, old).widen:
            types[name] = _common(topic, name, known, codec.type)
    for key in keys:
        if not find_column(key, list(types)) and (column := find_column(key, table.fieldNames())):
            types[key] = table[column].dataType
    return types


def _common(topic: str, name: str, old: T.DataType, new: T.DataType) -> T.DataType:
    if isinstance(old, T.DecimalType) and isinstance(new, T.DecimalType):
        digits, scale = scalars.common_decimal(old, new)
        if digits <= 38:
            return T.DecimalType(digits, scale)
    raise DataError(
        f"The column {quote(name)} of {topic} changed from {old.simpleString()} to {new.simpleString()}, which Iceberg"
        " can't follow. Nothing of this batch was applied to its table. Declare a type that holds both under"
        " `columns`, or load the topic into a new table.",
        column=name,
    )
