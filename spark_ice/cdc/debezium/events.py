"""The query that turns the parsed records of one layout into typed change events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.cdc.debezium import positions
from spark_ice.cdc.debezium.layouts import RecordLayout
from spark_ice.cdc.debezium.options import Format
from spark_ice.cdc.debezium.parsing import Parsed
from spark_ice.decoding.sql import any_true, lost
from spark_ice.engine.rowsql import comparable, type_sql
from spark_ice.names import find_column, literal, quote

TOMBSTONE = "x"
VANISHED = "PostgreSQL's connector sends a null both for a cleared and for an unchanged large value of the column "

_NO_POSITION = (
    "The record is not a Debezium event with a position of PostgreSQL, MySQL, MariaDB, SQL Server or Oracle. For"
    " unwrapped events, add op and the position's fields to add.fields, such as op,source.lsn,source.sequence or"
    " op,source.file,source.pos,source.row; or set order_by to offset."
)
_UNPAIRED = (
    "The key changed and a large value did not, but nothing ties this event to the old row that has the value. For"
    " unwrapped events, set delete.tombstone.handling.mode=rewrite and add the position to add.fields; or give the"
    " source table REPLICA IDENTITY FULL."
)
_NO_DOCUMENT = (
    "The record is an event of MongoDB without its document. Set the connector's capture.mode to"
    " change_streams_update_full, and capture.mode.full.update.type to post_image."
)


@dataclass(frozen=True)
class _Column:
    """SQL for a value, for the condition that the event leaves it unchanged, and for the reasons to refuse it."""

    value: str
    skipped: str | None
    problems: Sequence[tuple[str, str]] = ()


def events_sql(
    rows: str,
    layout: RecordLayout,
    parsed: Parsed,
    keys: Sequence[str],
    types: Mapping[str, T.DataType],
    options: Format,
) -> str:
    """One row for each record of `rows`, and two for an update that changes the key.

    `types` gives the columns of the result, which all layouts of a topic share. `_ice_problem` says why a record
    can't be used.
    """
    own = {name: find_column(name, list(parsed.codecs)) or name for name in (*types, *keys)}
    halves = _halves(rows, layout, parsed, [own[key] for key in keys])
    has_no_place = options.order_by == "offset" or layout.form == "tombstone"
    placed = positions.placed(halves, parsed.sources, by_offset=has_no_place)
    columns = {
        name: _column(name, own[name], f"v{at}", parsed, own[name] in map(own.get, keys), kind, options)
        for at, (name, kind) in enumerate(types.items())
    }
    decoded = "".join(f", {column.value} AS v{at}" for at, column in enumerate(columns.values()))
    values = "".join(f"CAST(v{at} AS {type_sql(types[name])}) AS {quote(name)}, " for at, name in enumerate(types))
    unchanged = {name: column.skipped for name, column in columns.items() if column.skipped}
    listed = ", ".join(f"IF({skipped}, {literal(name)}, NULL)" for name, skipped in unchanged.items())
    tests = ["false", *(skipped for name, skipped in unchanged.items() if own[name] in parsed.codecs)]
    arrives = f"op = 'c' AND {any_true(tests)} <=> true"
    problem = _problem(layout, options, [one for column in columns.values() for one in column.problems], arrives)
    by_offset = {"position": "shares_place", "offset": "true", "row": "false"}[options.order_by]
    any_skipped = any_true(["false", *unchanged.values()])
    names = f"array_compact(CAST(array({listed}) AS array<string>))"
    return f"""
        SELECT {values}op AS _ice_op, position AS _ice_position,
            IF(op IN ('r', 'c', 'u') AND {any_skipped}, {names}, array()) AS _ice_unchanged, change AS _ice_change,
            op = 'd' AND (moved OR announced) AS _ice_departs, {arrives} AS _ice_arrives,
            may_be_postgres AS _ice_may_be_postgres,
            floats AS _ice_floats, streamed_lsn AS _ice_streamed_lsn, snapshot_lsn AS _ice_snapshot_lsn,
            in_snapshot AS _ice_in_snapshot, ends_snapshot AS _ice_ends_snapshot,
            `partition` AS _ice_partition, `offset` AS _ice_offset, {by_offset} AS _ice_by_offset,
            position.`row` AS _ice_row_number, {problem} AS _ice_problem
        FROM (SELECT *{decoded} FROM ({placed}))"""


def with_column(events: DataFrame, column: str, value: str, alias: str | None = None) -> str:
    """What to select for the same events with another value in one column."""
    qualifier = [alias] if alias else []
    return ", ".join(f"{value} AS {name}" if name == column else quote(*qualifier, name) for name in events.columns)


def _problem(layout: RecordLayout, options: Format, of_columns: Sequence[tuple[str, str]], arrives: str) -> str:
    row = "event.after" if layout.form in ("envelope", "document") else "event"
    no_row = _NO_DOCUMENT if layout.form == "document" else "The event has no row."
    return f"""CASE
        WHEN damage IS NOT NULL THEN damage
        WHEN position IS NULL THEN {literal(_NO_POSITION)}
        WHEN op IS NULL OR op NOT IN ('r', 'c', 'u', 'd', 't', '{TOMBSTONE}') THEN 'The operation is not known.'
        WHEN op IN ('r', 'c', 'u') AND {row} IS NULL THEN {literal(no_row)}
        {" ".join(f"WHEN {test} THEN {literal(reason)}" for test, reason in of_columns)}
        WHEN op = 't' AND {literal(options.order_by == "offset")}
            THEN 'A truncate has no place among other partitions when order_by is offset.'
        WHEN {arrives} AND {"change IS NULL" if layout.tells_deletes else "true"} THEN {literal(_UNPAIRED)} END"""


def _column(
    name: str, own: str, alias: str, parsed: Parsed, is_key: bool, kind: T.DataType, options: Format
) -> _Column:
    """`own` is the layout's spelling of the column, and `alias` is where its decoded value will be."""
    codec, no_key = parsed.codecs.get(own), (f"op <> 't' AND {alias} IS NULL", f"The key {name!r} has no value.")
    places = [f"IF(op = 'd', {parsed.before[own]}, {parsed.after[own]})"] if is_key and own in parsed.after else []
    places += [parsed.key[own]] if own in parsed.key else []
    if codec is None or not (places if is_key else own in parsed.after):
        return _Column("NULL", None, [no_key]) if is_key else _Column("NULL", "true")
    raw = f"coalesce({', '.join(places)})" if is_key else parsed.after[own]
    placeholder = None if is_key else codec.is_placeholder(raw, options.placeholder)
    # A delete's other columns hold stand-ins, such as an empty decimal, that need not decode.
    wanted = "true" if is_key else "op <> 'd'" + (f" AND NOT ({placeholder}) <=> true" if placeholder else "")
    problems, fails = [], f"{wanted} AND {lost(raw, alias)}"
    if codec.vanishes and not is_key and options.toast_nulls != "null":
        doubt = f"(may_be_postgres AND lacks_old AND {raw} IS NULL)"
        if options.toast_nulls == "ask":
            problems.append((doubt, f"{VANISHED}{name!r}."))
        else:
            placeholder = f"({doubt} OR {placeholder or 'false'})"
    if codec.decode(raw) != raw:
        plain, start = codec.uncast or codec, f"The value of {name!r} can't be"
        if plain.cut and not is_key:
            cure = 'Set nanoseconds = "cut" to drop the rest.'
            finer = f"{start} decoded exactly: it is finer than the microseconds of a timestamp. {cure}"
            problems.append((f"{fails} AND {plain.decode(raw)} IS NULL AND {plain.cut.decode(raw)} IS NOT NULL", finer))
        if codec.uncast:
            unfit = f"{start} cast from {type_sql(plain.type)} to {type_sql(kind)} without changing it."
            problems.append((f"{fails} AND {plain.decode(raw)} IS NOT NULL", unfit))
        why = f"{start} decoded exactly as {type_sql(plain.type)}: {plain.refuses}. Declare another type for it."
        problems.append((fails, why))
    return _Column(f"IF({wanted}, {codec.decode(raw)}, NULL)", placeholder, [*problems, *[no_key] * is_key])


def _halves(rows: str, layout: RecordLayout, parsed: Parsed, keys: Sequence[str]) -> str:
    """The records with their `op`. An update that has `moved` its row to another key becomes a delete and a create.

    `lacks_old` marks a change that comes without the row's old values.
    """
    sent, is_envelope = _operation(layout, parsed), layout.form == "envelope"
    old = [f"{value} IS NOT NULL" for name, value in parsed.before.items() if name not in keys and is_envelope]
    has_old = any_true(["false", *old])
    lacks_old = f"({sent} = 'u' AND NOT {has_old} OR {sent} = 'c' AND announced) AS lacks_old"
    pairs = [(parsed.before[key], parsed.after[key], parsed.codecs[key].wire) for key in keys if key in parsed.after]
    if not (is_envelope and pairs):
        return f"SELECT *, {lacks_old}, false AS moved, {sent} AS op FROM {rows}"
    known = " AND ".join(f"{before} IS NOT NULL" for before, _, _ in pairs)
    differs = " OR ".join(f"{comparable(before, wire)} <> {comparable(after, wire)}" for before, after, wire in pairs)
    marked = f"SELECT *, {lacks_old}, ({sent} = 'u' AND {known} AND ({differs})) <=> true AS moved FROM {rows}"
    return f"SELECT *, explode(IF(moved, array('d', 'c'), array({sent}))) AS op FROM ({marked})"


def _operation(layout: RecordLayout, parsed: Parsed) -> str:
    if layout.form == "tombstone":
        return literal(TOMBSTONE)
    if layout.form != "unwrapped":
        return f"CAST({parsed.fields['op']} AS STRING)"
    op, deleted = (f"CAST({parsed.fields.get(name, 'NULL')} AS STRING)" for name in ("__op", "__deleted"))
    return f"IF({deleted} = 'true', 'd', coalesce({op}, IF(announced, 'c', 'u')))"
