"""Reads Dremio's reflection statements, and leaves every other statement to Spark."""

from __future__ import annotations

import re
from dataclasses import dataclass

from spark_ice.common.lexer import Cursor, tokenize
from spark_ice.reflections.clauses import ParsedDefinition, reflection_name

# Keeps the tokenizer away from ordinary queries.
_CANDIDATE = re.compile(r"(?:\s|--[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*(?:ALTER|SHOW)\b", re.IGNORECASE)
_ICEBERG_DDL = ("CREATE BRANCH", "CREATE TAG", "CREATE OR REPLACE BRANCH", "CREATE OR REPLACE TAG")
_OURS = ("CREATE", "REFRESH", "DROP REFLECTION", "DROP AGGREGATE REFLECTION")


@dataclass(frozen=True)
class Create:
    table: str
    draft: ParsedDefinition
    replace: bool = False
    if_not_exists: bool = False


@dataclass(frozen=True)
class Drop:
    table: str
    name: str
    if_exists: bool = False


@dataclass(frozen=True)
class Refresh:
    table: str
    name: str | None = None
    full: bool = False


@dataclass(frozen=True)
class Show:
    table: str


Statement = Create | Drop | Refresh | Show


def parse(text: str) -> Statement | None:
    """The reflection statement that the text is, or None if it is Spark's to run.

    >>> parse("ALTER TABLE shop.orders DROP REFLECTION daily")
    Drop(table='`shop`.`orders`', name='daily', if_exists=False)
    """
    if not _CANDIDATE.match(text) or not _is_ours(Cursor(text, tokenize(text)[0])):
        return None
    cursor = Cursor.over_statement(text)
    statement = _show(cursor) if cursor.accept("SHOW REFLECTIONS") else _alter(cursor)
    cursor.finish("the end of the statement")
    return statement


def _is_ours(cursor: Cursor) -> bool:
    if not (cursor.accept("ALTER TABLE") or cursor.accept("ALTER DATASET") or cursor.accept("ALTER VIEW")):
        return cursor.at("SHOW REFLECTIONS")
    if cursor.at("CREATE AGGREGATE"):
        return True
    cursor.tokens = cursor.tokens[1:]
    while cursor.accept(".") or cursor.accept("-"):
        cursor.tokens = cursor.tokens[1:]
    return any(map(cursor.at, _OURS)) and not any(map(cursor.at, _ICEBERG_DDL))


def _table(cursor: Cursor) -> str:
    if cursor.at("CREATE AGGREGATE"):
        raise cursor.expected("a table's name")
    return cursor.full_name("table")


def _show(cursor: Cursor) -> Show:
    if not any(map(cursor.accept, ("ON", "IN", "FROM", "FOR"))):
        raise cursor.expected("ON and a table's name")
    cursor.accept("TABLE") or cursor.accept("VIEW")
    return Show(_table(cursor))


def _alter(cursor: Cursor) -> Statement:
    cursor.expect("ALTER")
    cursor.tokens = cursor.tokens[1:]
    table = _table(cursor)
    if cursor.accept("DROP"):
        cursor.accept("AGGREGATE")
        cursor.expect("REFLECTION")
        if_exists = cursor.accept("IF EXISTS")
        return Drop(table, reflection_name(cursor), if_exists)
    if cursor.accept("REFRESH"):
        if cursor.accept("REFLECTIONS"):
            return Refresh(table, None, cursor.accept("FULL"))
        cursor.expect("REFLECTION")
        return Refresh(table, reflection_name(cursor), cursor.accept("FULL"))
    cursor.expect("CREATE")
    replace = cursor.accept("OR REPLACE")
    cursor.expect("AGGREGATE REFLECTION")
    if_not_exists = not replace and cursor.accept("IF NOT EXISTS")
    return Create(table, _clauses(cursor, ParsedDefinition(reflection_name(cursor))), replace, if_not_exists)


def _clauses(cursor: Cursor, draft: ParsedDefinition) -> ParsedDefinition:
    cursor.expect("USING")
    if not cursor.at("DIMENSIONS") and not cursor.at("MEASURES"):
        raise cursor.expected("DIMENSIONS")
    left = {
        "DIMENSIONS": draft.add_dimension,
        "MEASURES": draft.add_measure,
        "PARTITION BY": draft.add_partition,
        "LOCALSORT BY": draft.add_sort,
    }
    while cursor.tokens:
        clause = next((words for words in left if cursor.at(words.split()[0])), None)
        if clause is None:
            raise cursor.expected(", ".join(left) + " or the end" if left else "the end of the statement")
        cursor.expect(clause)
        add = left.pop(clause)
        for item in cursor.items():
            add(item)
    return draft
