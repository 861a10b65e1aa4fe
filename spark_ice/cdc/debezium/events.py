"""The query that turns records of one layout into typed change events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from spark_ice.cdc.debezium import positions
from spark_ice.cdc.debezium.codecs import Codec, wire_struct
from spark_ice.cdc.debezium.layouts import RecordLayout
from spark_ice.cdc.debezium.options import Format
from spark_ice.decoding import json_text
from spark_ice.engine.rowsql import comparable, type_sql
from spark_ice.names import literal, quote

TOMBSTONE = "x"

_NO_POSITION = (
    "The record is not a Debezium event with a PostgreSQL or MySQL position. For unwrapped events, add"
    " op,source.lsn,source.sequence or op,source.file,source.pos,source.row to add.fields, or set order_by to offset."
)
_UNPAIRED = (
    "The key changed and a large value did not, but nothing ties this event to the old row that has the value. For"
    " unwrapped events, set delete.tombstone.handling.mode=rewrite and add the position to add.fields; or give the"
    " source table REPLICA IDENTITY FULL."
)
_MISMATCH = "The record is cut short, or a value is not of the type that its schema or declaration gives."


def events_sql(
    unpacked: str,
    layout: RecordLayout,
    codecs: Mapping[str, Codec],
    keys: Sequence[str],
    types: Mapping[str, T.DataType],
    options: Format,
) -> str:
    """One row for each record, and two for an update that changes the key.

    `codecs` covers the layout's columns and key, and `types` gives the columns of the result, which all layouts of a
    topic share. `_ice_problem` says why a record can't be used.
    """
    parsed = _parsed(f"(SELECT * FROM {unpacked} WHERE layout = {literal(layout.id)})", layout, codecs, keys, options)
    values, unchanged, problems = [], {}, []
    for name, kind in types.items():
        value, skipped, fails = _column(name, layout, codecs.get(name), name in keys, options)
        values.append(f"CAST({value} AS {type_sql(kind)}) AS {quote(name)}")
        if skipped:
            unchanged[name] = skipped
        if fails:
            reason = f"The value of {name!r} can't be decoded exactly as {type_sql(kind)}. Declare another type for it."
            problems.append(f"WHEN {fails} THEN {literal(reason)}")
        if name in keys:
            problems.append(f"WHEN op <> 't' AND {value} IS NULL THEN {literal(f'The key {name!r} has no value.')}")
    listed = ", ".join(f"IF({skipped}, {literal(name)}, NULL)" for name, skipped in unchanged.items())
    names = f"array_compact(CAST(array({listed}) AS array<string>))"
    tests = ", ".join(["false", *(skipped for name, skipped in unchanged.items() if name in codecs)])
    arrives = f"op = 'c' AND array_contains(array({tests}), true) <=> true"
    problem = _problem(layout, options, problems, arrives)
    return f"""
        SELECT {"".join(f"{value}, " for value in values)}op AS _ice_op, position AS _ice_position,
            IF(op IN ('r', 'c', 'u'), {names}, array()) AS _ice_unchanged, change AS _ice_change,
            op = 'd' AND departs AS _ice_departs, {arrives} AS _ice_arrives,
            floats AS _ice_floats, streamed_lsn AS _ice_streamed_lsn, snapshot_lsn AS _ice_snapshot_lsn,
            `partition` AS _ice_partition, `offset` AS _ice_offset, {problem} AS _ice_problem
        FROM ({parsed})"""


def _problem(layout: RecordLayout, options: Format, of_columns: Sequence[str], arrives: str) -> str:
    deletes_have_positions = layout.form == "envelope" or "__deleted" in layout.added
    return f"""CASE
        WHEN corrupt THEN {literal(_MISMATCH)}
        WHEN position IS NULL THEN {literal(_NO_POSITION)}
        WHEN op IS NULL OR op NOT IN ('r', 'c', 'u', 'd', 't', '{TOMBSTONE}') THEN 'The operation is not known.'
        WHEN op IN ('r', 'c', 'u') AND image IS NULL THEN 'The event has no row.'
        {" ".join(of_columns)}
        WHEN op = 't' AND {literal(options.order_by == "offset")}
            THEN 'A truncate has no place among other partitions when order_by is offset.'
        WHEN {arrives} AND {"change IS NULL" if deletes_have_positions else "true"} THEN {literal(_UNPAIRED)} END"""


def _column(
    name: str, layout: RecordLayout, codec: Codec | None, is_key: bool, options: Format
) -> tuple[str, str | None, str | None]:
    """The column's value, the condition that the event leaves it unchanged, and that it can't be decoded."""
    places = [f"image.{quote(name)}"] if name in layout.columns else []
    places += [f"key_image.{quote(name)}"] if is_key and name in layout.key else []
    if codec is None or not places:
        return "NULL", None if is_key else "true", None
    if is_key:
        raw = f"coalesce({', '.join(places)})"
        return codec.decode(raw), None, codec.fails(raw)
    placeholder = codec.is_placeholder(places[0], options.placeholder)
    # A delete's other columns hold stand-ins, such as an empty decimal, that need not decode.
    wanted = "op <> 'd'" + (f" AND NOT ({placeholder}) <=> true" if placeholder else "")
    return f"IF({wanted}, {codec.decode(places[0])}, NULL)", placeholder, f"{wanted} AND {codec.fails(places[0])}"


def _parsed(
    records: str, layout: RecordLayout, codecs: Mapping[str, Codec], keys: Sequence[str], options: Format
) -> str:
    """`op`, the row as `image`, the record's key as `key_image`, and the position's columns."""
    row = {name: codecs[name] for name in layout.columns if name in codecs}
    key = {name: codecs[name] for name in layout.key if name in keys}
    image = wire_struct(row) if row else _texts(["_ice_none"])
    if layout.form == "envelope":
        parts = {"before": image, "after": image, "op": T.StringType(), "source": _texts(positions.SOURCE_FIELDS)}
        members = T.StructType([T.StructField(name, kind) for name, kind in parts.items()])
        op, sources = "event.op", {name: f"event.source.{quote(name)}" for name in positions.SOURCE_FIELDS}
    else:
        members = T.StructType([*image, *_texts(layout.added)])
        op, sources = _unwrapped(layout)
    by_offset = options.order_by == "offset" or layout.form == "tombstone"
    placed = positions.select(lambda name: sources.get(name, "CAST(NULL AS STRING)"), op, by_offset=by_offset)
    key_image = json_text.typed("key_payload", wire_struct(key)) if key else "NULL"
    # inline() parses once; in a plain projection Spark would repeat the parse for each field, and lose the errors.
    read = f"inline(array(named_struct('event', {json_text.typed('payload', members)}, 'key_image', {key_image})))"
    return f"""
        SELECT `partition`, `offset`, key_image, event.{json_text.CORRUPT} IS NOT NULL AS corrupt,
            {", ".join(f"{value} AS {name}" for name, value in placed.items())},
            inline({_images(layout, op, {name: row[name] for name in keys if name in row})})
        FROM (SELECT `partition`, `offset`, changes_key AS announced, {read} FROM {records})"""


def _unwrapped(layout: RecordLayout) -> tuple[str, dict[str, str]]:
    if layout.form == "tombstone":
        return literal(TOMBSTONE), {}
    added = {name: f"event.{quote(name)}" for name in layout.added}
    sources = {name: added[f"__{name}"] for name in positions.SOURCE_FIELDS if f"__{name}" in added}
    sources |= {name: added[f"__source_{name}"] for name in positions.SOURCE_FIELDS if f"__source_{name}" in added}
    op = f"coalesce({added.get('__op', 'NULL')}, IF(announced, 'c', 'u'))"
    return f"IF({added.get('__deleted', 'NULL')} = 'true', 'd', {op})", sources


def _images(layout: RecordLayout, op: str, keys: Mapping[str, Codec]) -> str:
    half = "named_struct('op', {}, 'image', {}, 'departs', {})".format
    if layout.form != "envelope":
        return f"array({half(op, 'event', 'announced')})"
    whole = half(op, f"IF({op} = 'd', event.before, event.after)", "announced")
    old, new = ([f"event.{side}.{quote(name)}" for name in keys] for side in ("before", "after"))
    known = " AND ".join(f"{value} IS NOT NULL" for value in old) or "false"
    moved = " OR ".join(
        f"{comparable(before, codec.wire)} <> {comparable(after, codec.wire)}"
        for before, after, codec in zip(old, new, keys.values(), strict=True)
    )
    halves = half("'d'", "event.before", "true"), half("'c'", "event.after", "false")
    return f"IF({op} = 'u' AND {known} AND ({moved or 'false'}), array({', '.join(halves)}), array({whole}))"


def _texts(names: Sequence[str]) -> T.StructType:
    return T.StructType([T.StructField(name, T.StringType()) for name in names])
