"""An event's place in its database's log, as one value that sorts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from spark_ice.decoding.sql import aliased, matches, named_struct
from spark_ice.names import literal

TYPE = "struct<log: bigint, position: bigint, row: bigint, offset: bigint, time: timestamp>"
MEMBERS = ("log", "position", "row", "offset", "time")
COMMON_FIELDS = ("snapshot", "ts_ms")
_ORACLE_CHANGE = ("rs_id", "row_id", "txSeq")
SOURCE_FIELDS = (
    *("lsn", "sequence", "file", "pos", "row"),
    *("commit_lsn", "change_lsn", "event_serial_no", "scn", "commit_scn", "ssn", *_ORACLE_CHANGE),
    *COMMON_FIELDS,
)

_NO_TEXT = "CAST(NULL AS STRING)"
_IS_SNAPSHOT = "(op = 'r' AND NOT s_snapshot <=> 'incremental')"


@dataclass(frozen=True)
class _Log:
    """One kind of database. All is SQL over `op`, the source block's fields as `s_<name>`, and `numbers`.

    Attributes:
        numbers: Values that are computed once, by name.
        applies: The event is from such a database.
        place: The first three members of the position.
        change: Text that the two halves of a key change share, and no other event.
        by_offset: Different changes may have this place, so Kafka's offset orders them.
        own: Where the change itself was written, for a log that interleaves transactions.
        floats: The event does not tell when its transaction was committed.
    """

    numbers: Mapping[str, str]
    applies: str
    place: tuple[str, str, str]
    change: str
    by_offset: str = "false"
    own: str = "NULL"
    floats: str = "false"


def position(log: str, place: str, row: str, offset: str, time: str) -> str:
    members = zip(MEMBERS, (log, place, row, offset, time), strict=True)
    return f"CAST({named_struct(members)} AS {TYPE})"


def placed(events: str, sources: Mapping[str, str], *, by_offset: bool) -> str:
    """The query `events` with its columns of order, given the SQL for each field that its `source` block has.

    `position` is NULL where the event has none. `streamed_lsn` is set for a change of PostgreSQL or Oracle, and
    `snapshot_lsn` for a read of their snapshots. `may_be_postgres` is false once the event shows another database.
    """

    def source(name: str) -> str:
        return f"CAST({sources[name]} AS STRING)" if name in sources else _NO_TEXT

    logs = {name: log(source) for name, (needs, log) in _LOGS.items() if not sources.keys().isdisjoint(needs)}

    def each(value: Callable[[_Log], str], otherwise: str = "NULL") -> str:
        cases = "".join(f" WHEN {log.applies} THEN {value(log)}" for log in logs.values())
        return f"CASE{cases} ELSE {otherwise} END" if cases else otherwise

    numbers = {"s_snapshot": source("snapshot"), "s_millis": _number(source("ts_ms"))}
    numbers |= {name: value for log in logs.values() for name, value in log.numbers.items()}
    time = "timestamp_millis(IF(s_millis BETWEEN 0 AND 253402300799999, s_millis, 0))"
    found, own = each(lambda log: position(*log.place, "`offset`", time)), each(lambda log: log.own)
    others = [log.applies for name, log in logs.items() if name != "postgres"]
    columns = {
        "position": position("0", "0", "0", "`offset`", time) if by_offset else f"CAST({found} AS {TYPE})",
        "streamed_lsn": f"CAST(IF({'true' if by_offset else _IS_SNAPSHOT}, NULL, {own}) AS BIGINT)",
        "snapshot_lsn": f"CAST(IF({_IS_SNAPSHOT}, {own}, NULL) AS BIGINT)",
        "floats": each(lambda log: log.floats, "true"),
        "shares_place": "false" if by_offset else each(lambda log: log.by_offset, "false"),
        "may_be_postgres": f"NOT ({' OR '.join(others) or 'false'})",
        "change": each(lambda log: log.change, _NO_TEXT),
        "in_snapshot": _IS_SNAPSHOT,
        "ends_snapshot": "op = 'r' AND s_snapshot IN ('last', 'last_in_data_collection')",
    }
    return f"SELECT *, {aliased(columns)} FROM (SELECT *, {aliased(numbers)} FROM ({events}))"


def _postgres(source: Callable[[str], str]) -> _Log:
    """A change's own LSN can be below that of a change committed before it, so the previous commit leads.

    An incremental read too comes before all of the next transaction, which may have begun to write long ago.
    """
    commit, own = (_number(f"get_json_object({source('sequence')}, '$[{index}]')") for index in (0, 1))
    return _Log(
        {"pg_commit": commit, "pg_lsn": f"coalesce({_number(source('lsn'))}, {own})"},
        "pg_lsn IS NOT NULL",
        (f"IF({_IS_SNAPSHOT}, pg_lsn, coalesce(pg_commit, pg_lsn))", "IF(op = 'r', 0, pg_lsn)", "0"),
        "CAST(pg_lsn AS STRING)",
        own="pg_lsn",
        floats="pg_commit IS NULL",
    )


def _binlog(source: Callable[[str], str]) -> _Log:
    """MySQL and MariaDB. The file's number outgrows its padding. A snapshot stands where the next change will go."""
    file = _number(f"regexp_extract({source('file')}, {literal('([0-9]+)$')})")
    return _Log(
        {"my_file": file, "my_pos": _number(source("pos")), "my_row": _number(source("row"))},
        "(my_file IS NOT NULL AND my_pos IS NOT NULL)",
        ("my_file", "my_pos", f"IF({_IS_SNAPSHOT}, -1, coalesce(my_row, 0))"),
        f"concat({source('file')}, ':', my_pos, ':', {source('row')})",
        by_offset=f"NOT {_IS_SNAPSHOT}",
    )


def _sql_server(source: Callable[[str], str]) -> _Log:
    """The commit's LSN, the change's, and the serial number. Two LSNs of ten bytes are spread over three numbers."""

    def digits(name: str) -> str:
        is_lsn = matches(source(name), "(?i)[0-7][0-9a-f]{7}:[0-9a-f]{8}:[0-7][0-9a-f]{3}")
        return f"IF({is_lsn}, replace({source(name)}, ':', ''), NULL)"

    def part(start: int, length: int) -> str:
        return f"CAST(conv(substring(ms_lsns, {start}, {length}), 16, 10) AS BIGINT)"

    zero, serial = literal("0" * 20), f"coalesce({_number(source('event_serial_no'))}, 0)"
    commit = f"IF(op = 'r' AND {source('commit_lsn')} = '00', {zero}, {digits('commit_lsn')})"
    change = f"coalesce({digits('change_lsn')}, IF(op = 'r', {zero}, NULL))"
    return _Log(
        {"ms_lsns": f"concat({commit}, IF({_IS_SNAPSHOT}, {zero}, {change}))", "ms_serial": serial},
        f"(ms_lsns IS NOT NULL AND ms_serial BETWEEN 0 AND {2**31 - 1})",
        (part(1, 16), part(17, 16), f"IF({_IS_SNAPSHOT}, -1, {part(33, 8)} * {2**31} + ms_serial)"),
        "concat(ms_lsns, ':', IF(op = 'c', ms_serial - 1, ms_serial))",
    )


def _oracle(source: Callable[[str], str]) -> _Log:
    """The commit's SCN, then the change's own, then its number in the transaction if the connector gives that.

    Older connectors give the previous commit's SCN. A row is locked until its commit, so the greater of the two
    still rises with each of a row's changes.
    """
    known, index = [source(name) for name in _ORACLE_CHANGE], f"nullif({_number(source('txSeq'))}, 0)"
    change = f"concat_ws(':', ora_scn, {source('ssn')}, {', '.join(known)})"
    return _Log(
        {"ora_scn": _number(source("scn")), "ora_commit": _number(source("commit_scn")), "ora_index": index},
        "ora_scn IS NOT NULL",
        (
            f"IF({_IS_SNAPSHOT}, ora_scn, greatest(ora_commit, ora_scn))",
            f"IF({_IS_SNAPSHOT}, 0, ora_scn)",
            f"IF({_IS_SNAPSHOT}, -1, coalesce(ora_index, 0))",
        ),
        f"IF(coalesce({', '.join(known)}) IS NULL, NULL, {change})",
        by_offset=f"NOT {_IS_SNAPSHOT} AND ora_index IS NULL",
        own="ora_scn",
        floats="NOT (ora_commit >= ora_scn) <=> true",
    )


_LOGS = {
    "postgres": (("lsn", "sequence"), _postgres),
    "binlog": (("file",), _binlog),
    "sql server": (("commit_lsn",), _sql_server),
    "oracle": (("scn",), _oracle),
}


def _number(text: str) -> str:
    return f"try_cast({text} AS BIGINT)"
