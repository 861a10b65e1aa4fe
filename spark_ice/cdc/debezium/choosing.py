"""Settles a topic's keys, the codec of each column in each layout, and the types that all layouts share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import types as T

from spark_ice.cdc.debezium import casts
from spark_ice.cdc.debezium.codecs import Codec
from spark_ice.cdc.debezium.layouts import RecordLayout
from spark_ice.cdc.debezium.options import Format
from spark_ice.cdc.debezium.renames import present_name, setting_for
from spark_ice.cdc.source import converted
from spark_ice.decoding import scalars
from spark_ice.errors import DataError, UsageError
from spark_ice.names import find_column, quote


def topic_keys(
    topic: str, layouts: Sequence[RecordLayout], options: Format, table_keys: Sequence[str]
) -> Sequence[str]:
    names = list({name: None for layout in layouts for name in (*layout.columns, *layout.key)})
    if options.keys:
        given = (present_name(key, options.rename, options.keys) for key in options.keys)
        return [find_column(key, names) or key for key in given]
    table_keys = [find_column(key, names) or key for key in table_keys]
    events = [layout for layout in layouts if layout.form in ("envelope", "document") or layout.added] or layouts
    keyed = [list(s.key) for s in events if s.key and (s.form == "document" or s.key.keys() <= s.columns.keys())]
    if len({frozenset(map(str.lower, found)) for found in [*keyed, table_keys] if found}) > 1:
        raise DataError(
            f"The primary key of {topic} has changed: {keyed[-1]} and {list(table_keys) or keyed[0]} both occur."
            " Nothing of this batch was applied to its table. If a column of the key was renamed, declare that under"
            " `rename`. If the old key still names one row, set `keys` to it; else load the topic into a new table."
        )
    if not keyed and all(layout.form == "tombstone" for layout in layouts):  # the other records may all be bad
        keyed = [list(layout.key) for layout in layouts if layout.key]
    return table_keys or next(iter(keyed), [])


def fields_of(layout: RecordLayout, keys: Sequence[str]) -> dict[str, Codec | None]:
    own = {name: codec for name, codec in layout.key.items() if find_column(name, keys) and name not in layout.columns}
    return {**own, **layout.columns} if layout.form == "document" else {**layout.columns, **own}


def declared(name: str, options: Format) -> Codec | None:
    return options.declared.get(setting_for(name, options.declared, options.rename) or name)


def choose_codecs(
    layout: RecordLayout, keys: Sequence[str], known: Mapping[str, Codec], options: Format, table: T.StructType
) -> dict[str, Codec]:
    chosen = {}
    for name, own in fields_of(layout, keys).items():
        if codec := declared(name, options) or own or known.get(name):
            column, fallback = find_column(name, table.fieldNames()), codec.fallback
            if fallback and column and table[column].dataType == fallback.type:
                codec = fallback
            vanishes, is_key = codec.vanishes or bool(own and own.vanishes), bool(find_column(name, keys))
            if options.nanoseconds == "cut" and not is_key:  # two keys must not become one
                codec = codec.cut or codec
            if target := options.cast_types.get(setting_for(name, options.cast_types, options.rename) or name):
                if column:
                    casts.require_held(name, target, table[column].dataType)
                codec = casts.cast(name, codec, target, is_key=is_key)
            chosen[name] = replace(codec, vanishes=vanishes)
    return chosen


def column_types(
    topic: str, codecs: Sequence[Mapping[str, Codec]], keys: Sequence[str], table: T.StructType
) -> dict[str, T.DataType]:
    """Each column's widest type among the batch's schemas. One that was renamed in case keeps its first name."""
    types: dict[str, T.DataType] = {}
    for layout, spelling, codec in ((one, *item) for one in codecs for item in one.items()):
        earlier = find_column(spelling, list(types))
        name = earlier if earlier and earlier not in layout else spelling
        known = types.setdefault(name, codec.type)
        if casts.widens(name, known, codec.type):
            types[name] = codec.type
        elif known != codec.type and not casts.widens(name, codec.type, known):
            types[name] = _common(topic, name, known, codec.type)
    for name, kind in types.items():
        if (column := find_column(name, table.fieldNames())) and not _may_convert(kind, table[column].dataType):
            raise _changed(topic, name, table[column].dataType, kind)
    for key in keys:
        if not find_column(key, list(types)) and (column := find_column(key, table.fieldNames())):
            types[key] = table[column].dataType
    return types


def _common(topic: str, name: str, old: T.DataType, new: T.DataType) -> T.DataType:
    if isinstance(old, T.DecimalType) and isinstance(new, T.DecimalType):
        digits, scale = scalars.common_decimal(old, new)
        if digits <= 38:
            return T.DecimalType(digits, scale)
    raise _changed(topic, name, old, new)


def _may_convert(kind: T.DataType, stored: T.DataType) -> bool:
    try:
        converted("NULL", kind, stored, "")
    except UsageError:
        return False
    return True


def _changed(topic: str, name: str, old: T.DataType, new: T.DataType) -> DataError:
    return DataError(
        f"The column {quote(name)} of {topic} changed from {old.simpleString()} to {new.simpleString()}, which Iceberg"
        " can't follow. Nothing of this batch was applied to its table. Name the type that it shall have under"
        " `cast`, or load the topic into a new table.",
        column=name,
    )
