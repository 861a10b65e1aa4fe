"""An event's place in the database's log, as one value that sorts."""

from __future__ import annotations

from collections.abc import Callable

from spark_ice.names import literal

TYPE = "struct<log: bigint, position: bigint, row: bigint, offset: bigint, time: timestamp>"
SOURCE_FIELDS = ("lsn", "sequence", "file", "pos", "row", "snapshot", "ts_ms")
MEMBERS = ("log", "position", "row", "offset", "time")


def position(log: str, place: str, row: str, offset: str, time: str) -> str:
    members = zip(MEMBERS, (log, place, row, offset, time), strict=True)
    return f"CAST(named_struct({', '.join(f'{literal(name)}, {value}' for name, value in members)}) AS {TYPE})"


def select(source: Callable[[str], str], op: str, *, by_offset: bool) -> dict[str, str]:
    """Columns for an event, given the SQL for each field of its `source` block as text.

    `position` is NULL where the event has none. `streamed_lsn` is that of a PostgreSQL event which is not part of a
    snapshot, and `floats` says that it names no earlier commit.
    """

    def number(text: str) -> str:
        return f"try_cast({text} AS BIGINT)"

    millis = number(source("ts_ms"))
    time = f"timestamp_millis(IF({millis} BETWEEN 0 AND 253402300799999, {millis}, 0))"
    snapshot = f"({op} = 'r' AND NOT {source('snapshot')} <=> 'incremental')"
    # PostgreSQL: a change's own LSN can be below that of a change committed before it, so the previous commit leads.
    commit, own = (number(f"get_json_object({source('sequence')}, '$[{index}]')") for index in (0, 1))
    lsn = f"coalesce({number(source('lsn'))}, {own})"
    log = f"IF({snapshot}, {lsn}, coalesce({commit}, {lsn}))"
    # An incremental read too comes before all of the next transaction, which may have begun to write long ago.
    postgres = position(log, f"IF({op} = 'r', 0, {lsn})", "0", "`offset`", time)
    # MySQL: the file's number outgrows its padding. A snapshot stands at the place where the next change will go.
    file, place = number(f"regexp_extract({source('file')}, {literal('([0-9]+)$')})"), number(source("pos"))
    mysql = position(file, place, f"IF({snapshot}, -1, coalesce({number(source('row'))}, 0))", "`offset`", time)
    found = f"CASE WHEN {lsn} IS NOT NULL THEN {postgres} WHEN {file} + {place} IS NOT NULL THEN {mysql} END"
    return {
        "position": position("0", "0", "0", "`offset`", time) if by_offset else found,
        "streamed_lsn": f"IF({'true' if by_offset else snapshot}, NULL, {lsn})",
        "is_mysql": f"{file} IS NOT NULL",
        "floats": f"{commit} IS NULL",
        "snapshot_lsn": f"IF({snapshot}, {lsn}, NULL)",
        "change": f"coalesce(CAST({lsn} AS STRING), concat({source('file')}, ':', {place}, ':', {source('row')}))",
    }
