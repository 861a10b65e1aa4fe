"""Finds the condition in a statement's text, and its AND-ed parts. Spark's parser confirms what is found."""

from __future__ import annotations

import re
import string
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spark_ice.engine.catalyst.trees import kinds
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import outermost

_WHERE = re.compile(r"(?<![\w.])WHERE\b(.*)", re.IGNORECASE | re.DOTALL)
_ON = re.compile(r"(?<![\w.])ON\b(.*?)\bWHEN\s+(?:NOT\s+)?MATCHED\b", re.IGNORECASE | re.DOTALL)
_WORDS = re.compile(r"(?<![\w.])(?:AND|BETWEEN|CASE|END)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    """Where the text of a statement has the condition that picks its target's rows. `alias` is the target's."""

    start: int
    end: int
    alias: str | None
    is_merge: bool

    @classmethod
    def of(cls, engine: Engine, text: str) -> Condition | None:
        """None for any statement but a DELETE, an UPDATE or a MERGE, and for one that takes all rows."""
        plan = engine.parsed("parsePlan", text)
        plan = plan.child() if plan.nodeName() == "UnresolvedWith" else plan
        if is_merge := (kind := plan.nodeName()) == "MergeIntoTable":
            target, parsed = plan.targetTable(), plan.mergeCondition()
        elif kind == "DeleteFromTable":
            target, parsed = plan.table(), plan.condition()
        elif kind == "UpdateTable" and plan.condition().isDefined():
            target, parsed = plan.table(), plan.condition().get()
        else:
            return None
        if parsed.nodeName() == "Literal":
            return None
        with suppress(UsageError):
            found = (_ON if is_merge else _WHERE).search(outermost(text).rstrip(";" + string.whitespace))
            again = found and engine.parsed("parseExpression", text[found.start(1) : found.end(1)])
            if found and kinds(engine.jvm, again) == kinds(engine.jvm, parsed):
                return cls(*found.span(1), target.alias() if target.nodeName() == "SubqueryAlias" else None, is_merge)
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
