"""Reads the statements about materialized views. Any other is Spark's."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from spark_ice import audits
from spark_ice.common.lexer import Cursor, tokenize
from spark_ice.views.calls import MaterializeOptions
from spark_ice.wap.options import Quarantine

_CANDIDATE = re.compile(r"\bMATERIALIZED\b", re.IGNORECASE)
_STARTS = ("CREATE", "CREATE OR REPLACE", "REFRESH", "DROP")


@dataclass(frozen=True)
class Statement:
    """`tolerant` is IF EXISTS or IF NOT EXISTS."""

    verb: Literal["create", "refresh", "drop"]
    name: str
    query: str = ""
    options: MaterializeOptions | None = None
    replace: bool = False
    tolerant: bool = False
    full: bool = False
    explain: bool = False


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
        return replace(_create(cursor), explain=explain)
    if not explain and cursor.accept("DROP MATERIALIZED VIEW"):
        tolerant = cursor.accept("IF EXISTS")
        found = Statement("drop", cursor.full_name("view"), tolerant=tolerant)
    else:
        cursor.accept("REFRESH")
        cursor.expect("MATERIALIZED VIEW")
        found = Statement("refresh", cursor.full_name("view"), full=cursor.accept("FULL"), explain=explain)
    cursor.finish("the end of the statement")
    return found


def _create(cursor: Cursor) -> Statement:
    replaces = cursor.accept("OR REPLACE")
    cursor.expect("MATERIALIZED VIEW")
    tolerant = not replaces and cursor.accept("IF NOT EXISTS")
    name, options = cursor.full_name("view"), MaterializeOptions()
    if cursor.at("("):
        options = _constraints(cursor)
    while not cursor.accept("AS"):
        if cursor.accept("PARTITIONED BY"):
            options["partition_by"] = [item.rest() for item in cursor.items()]
        elif cursor.accept("SORTED BY") or cursor.accept("CLUSTER BY"):
            options["sort_by"] = [item.rest() for item in cursor.items()]
        elif cursor.accept("TBLPROPERTIES"):
            options["properties"] = {**options.get("properties", {}), **dict(map(_property, cursor.items()))}
        elif cursor.accept("COMMENT"):
            options["properties"] = {**options.get("properties", {}), "comment": _string(cursor)}
        elif cursor.accept("STRATEGY"):
            options["strategy"] = _strategy(cursor)
        else:
            raise cursor.expected("PARTITIONED BY, SORTED BY, TBLPROPERTIES, COMMENT, STRATEGY or AS")
    if not cursor.tokens:
        raise cursor.expected("a query")
    return Statement("create", name, cursor.rest(), options, replaces, tolerant)


def _constraints(cursor: Cursor) -> MaterializeOptions:
    checks, actions, opened = [], set(), cursor.position
    for item in cursor.items():
        item.expect("CONSTRAINT")
        name = item.name("the constraint's name")
        item.expect("EXPECT")
        if len(conditions := item.items()) != 1:
            raise item.fault("EXPECT takes one condition.")
        action = None
        if item.accept("ON VIOLATION"):
            if not (action := next(filter(item.accept, ("FAIL UPDATE", "DROP ROW")), None)):
                raise item.expected("FAIL UPDATE or DROP ROW")
            actions.add(action)
        item.finish("ON VIOLATION, or the constraint's end")
        checks.append(audits.holds(conditions[0].rest(), name=name, severity="block" if action else "warn"))
    if len(actions) > 1:
        raise cursor.fault("One view can't both FAIL UPDATE and DROP ROW. Put a second view on the first.", opened)
    return {"audits": checks, "on_failure": Quarantine(max_share=1.0) if "DROP ROW" in actions else "discard"}


def _strategy(cursor: Cursor) -> Literal["auto", "incremental", "full"]:
    for strategy in ("auto", "incremental", "full"):
        if cursor.accept(strategy.upper()):
            return strategy
    raise cursor.expected("AUTO, INCREMENTAL or FULL")


def _property(item: Cursor) -> tuple[str, str]:
    key = _string(item)
    item.accept("=")
    value = _string(item)
    item.finish("a comma")
    return key, value


def _string(cursor: Cursor) -> str:
    if not cursor.tokens or not re.fullmatch(r"'[^'\\]*'", text := cursor.tokens[0].text):
        raise cursor.expected("a string in single quotes, without escapes")
    cursor.tokens = cursor.tokens[1:]
    return text[1:-1]
