"""The query that turns records of one layout into typed change events."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from spark_ice.cdc.debezium import positions
from spark_ice.cdc.debezium.codecs import NUMBER_TAG, Codec, wire_struct
from spark_ice.cdc.debezium.layouts import RecordLayout
from spark_ice.cdc.debezium.options import Format
from spark_ice.decoding import json_text
from spark_ice.engine.rowsql import comparable, type_sql
from spark_ice.names import find_column, literal, quote

TOMBSTONE = "x"
VANISHED = "PostgreSQL's connector sends a null both for a cleared and for an unchanged large value of the column "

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
    own = {name: find_column(name, list(codecs)) or name for name in (*types, *keys)}
    records = f"(SELECT * FROM {unpacked} WHERE layout = {literal(layout.id)})"
    parsed = _parsed(records, layout, codecs, [own[key] for key in keys], options)
    values, unchanged, problems = [], {}, []
    for name, kind in types.items():
        codec = codecs.get(own[name])
        value, skipped, fails = _column(own[name], layout, codec, name in keys, options)
        if codec and codec.vanishes and own[name] in layout.columns and name not in keys:
            doubt = f"(lacks_old AND image.{quote(own[name])} IS NULL)"
            if options.toast_nulls == "ask":
                problems.append(f"WHEN {doubt} THEN {literal(f'{VANISHED}{name!r}.')}")
            elif options.toast_nulls == "unchanged":
                skipped = f"({doubt} OR {skipped or 'false'})"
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
    tests = ", ".join(["false", *(skipped for name, skipped in unchanged.items() if own[name] in codecs)])
    arrives = f"op = 'c' AND array_contains(array({tests}), true) <=> true"
    problem = _problem(layout, options, problems, arrives)
    by_offset = {"position": "is_mysql AND position.`row` >= 0", "offset": "true", "row": "false"}[options.order_by]
    return f"""
        SELECT {"".join(f"{value}, " for value in values)}op AS _ice_op, position AS _ice_position,
            IF(op IN ('r', 'c', 'u'), {names}, array()) AS _ice_unchanged, change AS _ice_change,
            op = 'd' AND departs AS _ice_departs, {arrives} AS _ice_arrives,
            floats AS _ice_floats, streamed_lsn AS _ice_streamed_lsn, snapshot_lsn AS _ice_snapshot_lsn,
            `partition` AS _ice_partition, `offset` AS _ice_offset, {by_offset} AS _ice_by_offset,
            position.`row` AS _ice_row_number, {problem} AS _ice_problem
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
    images = ["image"] if name in layout.columns else []
    images += ["key_image"] if is_key and name in layout.key else []
    if codec is None or not images:
        return "NULL", None if is_key else "true", None
    places = [quote(image, name) for image in images]
    if codec.spelled:
        places = [f"coalesce({quote(image + '_spelled', name)}, {quote(image, name)})" for image in images]
        codec = codec.spelled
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
    """`op`, the row as `image`, the record's key as `key_image`, and the position's columns.

    `lacks_old` marks a change to a row of PostgreSQL that comes without the row's old values.
    """
    wires = {name: codec.spelled or codec for name, codec in codecs.items()}
    row = {name: wires[name] for name in layout.columns if name in wires}
    key = {name: wires[name] for name in layout.key if name in keys}
    image = wire_struct(row) if row else _texts(["_ice_none"])
    if layout.form == "envelope":
        kinds = {"before": image, "after": image, "op": T.StringType(), "source": _texts(positions.SOURCE_FIELDS)}
        members = T.StructType([T.StructField(name, kind) for name, kind in kinds.items()])
        op, sources = "event.op", {name: f"event.source.{quote(name)}" for name in positions.SOURCE_FIELDS}
    else:
        members = T.StructType([*image, *_texts(layout.added)])
        op, sources = _unwrapped(layout)
    by_offset = options.order_by == "offset" or layout.form == "tombstone"
    placed = positions.select(lambda name: sources.get(name, "CAST(NULL AS STRING)"), op, by_offset=by_offset)
    key_image = json_text.typed_as_spelled("key_payload", wire_struct(key)) if key else "NULL"
    parts = {"event": json_text.typed_as_spelled("payload", members), "key_image": key_image}
    parts["spelled"] = _spelled("payload", {name: codecs[name] for name in row}, in_envelope=layout.form == "envelope")
    parts["key_image_spelled"] = _spelled("key_payload", {name: codecs[name] for name in key}, in_envelope=False)
    # inline() parses once; in a plain projection Spark would repeat the parse for each field, and lose the errors.
    read = f"inline(array(named_struct({', '.join(f'{literal(name)}, {value}' for name, value in parts.items())})))"
    old = [f"event.before.{quote(name)}" for name in row if name not in keys and layout.form == "envelope"]
    has_old = f"array_contains(array({', '.join(['false', *(f'{value} IS NOT NULL' for value in old)])}), true)"
    lacks_old = f"NOT ({placed['is_mysql']}) AND ({op} = 'u' AND NOT {has_old} OR {op} = 'c' AND announced)"
    return f"""
        SELECT `partition`, `offset`, key_image, key_image_spelled, event.{json_text.CORRUPT} IS NOT NULL AS corrupt,
            {", ".join(f"{value} AS {name}" for name, value in placed.items())}, {lacks_old} AS lacks_old,
            inline({_images(layout, op, {name: row[name] for name in keys if name in row})})
        FROM (SELECT `partition`, `offset`, changes_key AS announced, {read} FROM {records})"""


def _spelled(text: str, codecs: Mapping[str, Codec], *, in_envelope: bool) -> str:
    """A record's decimals, parsed again if one may be a JSON number, which Spark would pass through a double."""
    decimals = {name: codec.spelled for name, codec in codecs.items() if codec.spelled}
    schema = wire_struct(decimals) if decimals else _texts(["_ice_none"])
    if in_envelope:
        schema = T.StructType([T.StructField(side, schema) for side in ("before", "after")])
    if not decimals:
        return f"CAST(NULL AS {type_sql(schema)})"
    names = "|".join(name if re.fullmatch(r"\w+", name, re.ASCII) else "" for name in decimals)  # or it may be escaped
    may_be_number = literal(rf"""(?:{names})["']\s*:\s*[\[0-9NI-]""")
    parsed = json_text.typed(json_text.quote_numbers(text, NUMBER_TAG), schema)
    return f"IF({text} RLIKE {may_be_number}, {parsed}, NULL)"


def _unwrapped(layout: RecordLayout) -> tuple[str, dict[str, str]]:
    if layout.form == "tombstone":
        return literal(TOMBSTONE), {}
    added = {name: f"event.{quote(name)}" for name in layout.added}
    sources = {name: added[f"__{name}"] for name in positions.SOURCE_FIELDS if f"__{name}" in added}
    sources |= {name: added[f"__source_{name}"] for name in positions.SOURCE_FIELDS if f"__source_{name}" in added}
    op = f"coalesce({added.get('__op', 'NULL')}, IF(announced, 'c', 'u'))"
    return f"IF({added.get('__deleted', 'NULL')} = 'true', 'd', {op})", sources


def _images(layout: RecordLayout, op: str, keys: Mapping[str, Codec]) -> str:
    def half(op: str, image: str, departs: str) -> str:
        images = f"'image', {image.format('event')}, 'image_spelled', {image.format('spelled')}"
        return f"named_struct('op', {op}, {images}, 'departs', {departs})"

    if layout.form != "envelope":
        return f"array({half(op, '{0}', 'announced')})"
    whole = half(op, f"IF({op} = 'd', {{0}}.before, {{0}}.after)", "announced")
    old, new = ([f"event.{side}.{quote(name)}" for name in keys] for side in ("before", "after"))
    known = " AND ".join(f"{value} IS NOT NULL" for value in old) or "false"
    moved = " OR ".join(
        f"{comparable(before, codec.wire)} <> {comparable(after, codec.wire)}"
        for before, after, codec in zip(old, new, keys.values(), strict=True)
    )
    halves = half("'d'", "{0}.before", "true"), half("'c'", "{0}.after", "false")
    return f"IF({op} = 'u' AND {known} AND ({moved or 'false'}), array({', '.join(halves)}), array({whole}))"


def _texts(names: Sequence[str]) -> T.StructType:
    return T.StructType([T.StructField(name, T.StringType()) for name in names])
