"""Finds the condition in a statement's text, and its AND-ed parts. Spark's parser confirms what is found."""

from __future__ import annotations

import re
import string
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spark_ice.engine.catalyst.trees import kinds, nodes_of_kind
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import outermost

_WHERE, _ON, _REPLACE = (rf"(?<![\w.]){words}\b" for words in ("WHERE", "ON", r"REPLACE\s+WHERE"))
# For each kind of statement: the words before its condition, and what may come after it.
_AROUND = {
    "DeleteFromTable": (_WHERE, r"\Z"),
    "UpdateTable": (_WHERE, r"\Z"),
    "MergeIntoTable": (_ON, r"\bWHEN\s+(?:NOT\s+)?MATCHED\b"),
    "OverwriteByExpression": (_REPLACE, r"\(|\b(?:SELECT|VALUES|WITH|TABLE|FROM)\b"),
}
_WORDS = re.compile(r"(?<![\w.])(?:AND|BETWEEN|CASE|END)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    """Where the text of a statement has the condition that picks its target's rows. `alias` is the target's.

    The words that bring it in begin at `clause`.
    """

    clause: int
    start: int
    end: int
    alias: str | None
    kind: str

    @classmethod
    def of(cls, engine: Engine, text: str) -> Condition | None:
        """None for any statement but DELETE, UPDATE, MERGE and REPLACE WHERE, and for one that takes all rows."""
        plan = engine.parsed("parsePlan", text)
        plan = plan.child() if plan.nodeName() == "UnresolvedWith" else plan
        if (kind := plan.nodeName()) == "MergeIntoTable":
            target, parsed = plan.targetTable(), plan.mergeCondition()
        elif kind == "DeleteFromTable":
            target, parsed = plan.table(), plan.condition()
        elif kind == "UpdateTable" and plan.condition().isDefined():
            target, parsed = plan.table(), plan.condition().get()
        elif kind == "OverwriteByExpression":
            target, parsed = plan.table(), plan.deleteExpr()
        else:
            return None
        if parsed.nodeName() == "Literal":
            return None
        before, after = (re.compile(pattern, re.IGNORECASE) for pattern in _AROUND[kind])
        outer = outermost(text).rstrip(";" + string.whitespace)
        alias = target.alias() if target.nodeName() == "SubqueryAlias" else None
        if words := before.search(outer):
            for end in after.finditer(outer, words.end()):
                with suppress(UsageError):
                    again = engine.parsed("parseExpression", text[words.end() : end.start()])
                    if kinds(engine.jvm, again) == kinds(engine.jvm, parsed):
                        return cls(words.start(), words.end(), end.start(), alias, kind)
        raise UsageError(
            "The kit can't tell where this statement's condition is, and unguarded it could pick the wrong rows. It was"
            f" not run. Put names that are keywords in backticks, and no comment in a comment: {text.strip()[:200]}"
        )


def and_parts(engine: Engine, text: str) -> list[tuple[str, Any]]:
    """The text and the parsed form of each part. What can't be taken apart is one part."""
    parsed, outer = engine.parsed("parseExpression", text), outermost(text)
    if parsed.nodeName() == "And":
        if inner := re.fullmatch(r"\s*\((\s*)\)\s*", outer):
            return and_parts(engine, text[inner.start(1) : inner.end(1)])
        if cuts := _ands(outer):
            spans = zip([0, *(cut + len("AND") for cut in cuts)], [*cuts, len(text)], strict=True)
            with suppress(UsageError):  # a column may be called `end`
                return [part for start, end in spans for part in and_parts(engine, text[start:end])]
    return [(text, parsed)]


def columns_in(engine: Engine, parsed: Any) -> list[tuple[tuple[str, ...], int, int]]:
    """The parts of each column's name in a parsed expression, and where in its text that starts and ends."""
    found = []
    for node in nodes_of_kind(engine.jvm, parsed, "UnresolvedAttribute"):
        origin = node.origin()
        name = tuple(engine.jvm.items(node.nameParts()))
        found.append((name, origin.startIndex().get(), origin.stopIndex().get() + 1))
    return found


def _ands(outer: str) -> list[int]:
    """Where the words AND are that belong to no BETWEEN or CASE."""
    cuts: list[int] = []
    unclosed: list[str] = []
    for found in _WORDS.finditer(outer):
        if (word := found[0].upper()) in ("BETWEEN", "CASE"):
            unclosed.append("AND" if word == "BETWEEN" else "END")
        elif unclosed[-1:] == [word]:
            unclosed.pop()
        elif word == "AND" and not unclosed:
            cuts.append(found.start())
    return cuts
