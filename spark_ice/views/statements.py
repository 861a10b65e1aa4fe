"""Reads the statements about materialized views. Any other is Spark's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from spark_ice import audits
from spark_ice.audits import Audit
from spark_ice.common.lexer import Cursor, tokenize
from spark_ice.names import quote, split, without_comments
from spark_ice.views.calls import MaterializeOptions
from spark_ice.wap.options import Quarantine

_CANDIDATE = re.compile(r"\bMATERIALIZED\b", re.IGNORECASE)
_STARTS = ("CREATE", "CREATE OR REPLACE", "CREATE OR REFRESH", "REFRESH", "DROP")


@dataclass(frozen=True)
class Statement:
    """`tolerant` is IF EXISTS or IF NOT EXISTS. `query_at` and `audits_at` are places in the text."""

    verb: Literal["create", "refresh", "drop"]
    name: str
    query: str = ""
    options: MaterializeOptions | None = None
    replace: bool = False
    tolerant: bool = False
    full: bool = False
    explain: bool = False
    query_at: int = 0
    audits_at: Mapping[str, int] = field(default_factory=dict)


def parse(text: str) -> Statement | None:
    """None if it is no statement about a materialized view.

    >>> parse("REFRESH MATERIALIZED VIEW gold.sales FULL").full
    True
    """
    if not _CANDIDATE.search(text):
        return None
    ahead = Cursor(text, tokenize(text)[0])
    explain = ahead.accept("EXPLAIN")
    if not any(ahead.at(f"{start} MATERIALIZED VIEW") for start in (*_STARTS, *([""] if explain else []))):
        return None
    cursor = Cursor.over_statement(text)
    cursor.accept("EXPLAIN")
    if cursor.accept("CREATE"):
        return replace(create(cursor), explain=explain)
    if not explain and cursor.accept("DROP MATERIALIZED VIEW"):
        tolerant = cursor.accept("IF EXISTS")
        found = Statement("drop", cursor.full_name("view"), tolerant=tolerant)
    else:
        cursor.accept("REFRESH")
        cursor.expect("MATERIALIZED VIEW")
        found = Statement("refresh", cursor.full_name("view"), full=cursor.accept("FULL"), explain=explain)
    cursor.finish("the end of the statement")
    return found


def create(cursor: Cursor) -> Statement:
    """What follows CREATE."""
    replaces = cursor.accept("OR REPLACE") or cursor.accept("OR REFRESH")
    cursor.expect("MATERIALIZED VIEW")
    tolerant = not replaces and cursor.accept("IF NOT EXISTS")
    name, listed = cursor.full_name("view"), _List()
    for item in cursor.items() if cursor.at("(") else ():
        listed.add(item)
    options = listed.options
    while not cursor.accept("AS"):
        if cursor.accept("PARTITIONED BY"):
            options["partition_by"] = [item.rest() for item in cursor.items()]
        elif cursor.accept("SORTED BY") or cursor.accept("CLUSTER BY"):
            options["sort_by"] = [] if cursor.accept("AUTO") else [item.rest() for item in cursor.items()]
        elif cursor.accept("TBLPROPERTIES"):
            options["properties"] = {**options.get("properties", {}), **dict(map(_property, cursor.items()))}
        elif cursor.accept("COMMENT"):
            options["properties"] = {**options.get("properties", {}), "comment": _string(cursor)}
        elif cursor.accept("STRATEGY"):
            options["strategy"] = _strategy(cursor)
        elif cursor.accept("USING"):
            cursor.expect("ICEBERG")
        else:
            raise cursor.expected("PARTITIONED BY, SORTED BY, TBLPROPERTIES, COMMENT, STRATEGY or AS")
    if not cursor.tokens:
        raise cursor.expected("a query")
    query = f"SELECT {', '.join(listed.columns)} FROM ({cursor.rest()})" if listed.columns else cursor.rest()
    return Statement("create", name, query, options, replaces, tolerant, query_at=cursor.position, audits_at=listed.at)


class _List:
    """The columns and constraints in brackets after a view's name."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.at: dict[str, int] = {}
        self._checks: list[Audit] = []
        self._dropping: list[str] = []

    @property
    def options(self) -> MaterializeOptions:
        return guarding(self._checks, self._dropping) if self._checks else {}

    def add(self, item: Cursor) -> None:
        start = item.position
        if not (check := self._constraint(item) if item.accept("CONSTRAINT") else self._column(item)):
            return
        if check.name in self.at:
            raise item.fault(f"Two constraints have the name {check.name}.", start)
        self._checks.append(check)
        self.at[check.name] = start

    def _constraint(self, item: Cursor) -> Audit:
        name = item.name("the constraint's name")
        item.expect("EXPECT")
        if len(conditions := item.items()) != 1:
            raise item.fault("EXPECT takes one condition.")
        if blocks := item.accept("ON VIOLATION"):
            if item.accept("DROP ROW"):
                self._dropping.append(name)
            elif not item.accept("FAIL UPDATE"):
                raise item.expected("FAIL UPDATE or DROP ROW")
        item.finish("ON VIOLATION, or the constraint's end")
        return audits.holds(conditions[0].rest(), name=name, severity="block" if blocks else "warn")

    def _column(self, item: Cursor) -> Audit | None:
        name = item.name("a column's name, or CONSTRAINT")
        if item.at("EXPECT"):
            raise item.fault("Write CONSTRAINT before a constraint's name.")
        words = [token.word for token in item.tokens]
        if words[-2:-1] == ["COMMENT"] and words[-1].startswith(("'", '"')):
            item.split_off(-2)
        if required := [token.word for token in item.tokens[-2:]] == ["NOT", "NULL"]:
            item.split_off(-2)
        kind = " ".join(without_comments(item.rest()).split())  # on one line, so that the query's lines stay
        self.columns.append(f"CAST({quote(name)} AS {kind}) AS {quote(name)}" if kind else quote(name))
        return audits.not_null(name) if required else None


def guarding(checks: Sequence[Audit], dropping: Sequence[str], policy: Quarantine | None = None) -> MaterializeOptions:
    """Rows that fail an audit named in `dropping` are quarantined, by default however many. Others fail the refresh."""
    only = dropping if any(check.blocking and check.name not in dropping for check in checks) else None
    return {"audits": checks, "on_failure": replace(policy or Quarantine(1.0), only=only) if dropping else "discard"}


def _strategy(cursor: Cursor) -> Literal["auto", "incremental", "full"]:
    for strategy in ("auto", "incremental", "full"):
        if cursor.accept(strategy.upper()):
            return strategy
    raise cursor.expected("AUTO, INCREMENTAL or FULL")


def _property(item: Cursor) -> tuple[str, str]:
    key = _string(item) if _is_string(item) else ".".join(split(item.full_name("property")))
    item.accept("=")
    if len(item.tokens) == 1 and re.fullmatch(r"true|false|[\d.]+", bare := item.rest().lower()):
        return key, bare
    value = _string(item)
    item.finish("a comma")
    return key, value


def _is_string(cursor: Cursor) -> bool:
    return bool(cursor.tokens) and cursor.tokens[0].text.startswith(("'", '"'))


def _string(cursor: Cursor) -> str:
    if not _is_string(cursor):
        raise cursor.expected("a string in quotes")
    text, cursor.tokens = cursor.tokens[0].value, cursor.tokens[1:]
    return text
