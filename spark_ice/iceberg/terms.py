"""Partition fields and sort fields, as people write them: `days(ts)`, `bucket(16, id)`, `total DESC NULLS LAST`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from spark_ice.errors import UsageError
from spark_ice.names import find_column, split

_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_WIDTH = re.compile(r"\s*(?:(\d+)\s*,(.*)|(.*),\s*(\d+))\s*", re.DOTALL)
_ORDER = re.compile(r"(.*?)(?:\s+(ASC|DESC))?(?:\s+NULLS\s+(FIRST|LAST))?\s*", re.IGNORECASE | re.DOTALL)
_ALIAS = re.compile(r"(.*\))\s+AS\s+(.+)", re.IGNORECASE | re.DOTALL)
_TIMES = {"year": "year", "month": "month", "day": "day", "date": "day", "hour": "hour", "identity": "identity"}


@dataclass(frozen=True)
class Term:
    """`column` is dotted, as Iceberg's API wants it."""

    column: str
    transform: str = "identity"
    width: int | None = None
    alias: str | None = None
    descending: bool = False
    nulls_first: bool = True


def column_path(text: str, columns: Sequence[str]) -> tuple[str, ...]:
    """A top-level column by its own name, or else a dotted path into one."""
    if (whole := find_column(text, columns)) is not None:
        return (whole,)
    first, *rest = split(text)
    return (find_column(first, columns) or first, *rest)


def partition_term(text: str, columns: Sequence[str]) -> Term:
    if find_column(text, columns) is not None:
        return Term(column_path(text, columns)[0])
    alias = None
    if named := _ALIAS.fullmatch(text):
        text, alias = named[1], split(named[2])[-1]
    if not (call := _CALL.fullmatch(text)):
        return Term(".".join(column_path(text, columns)))
    function, argument = call[1].lower(), call[2]
    if transform := _TIMES.get(function.removesuffix("s")):
        return Term(".".join(column_path(argument.strip(), columns)), transform, alias=alias)
    if function in ("bucket", "truncate") and (parts := _WIDTH.fullmatch(argument)) and int(parts[1] or parts[4]):
        column = ".".join(column_path((parts[2] or parts[3]).strip(), columns))
        return Term(column, function, int(parts[1] or parts[4]), alias)
    raise UsageError(
        f"{text!r} is no partition field. Use a column, years(c), months(c), days(c), hours(c), bucket(N, c) or"
        " truncate(N, c), with N above 0."
    )


def sort_term(text: str, columns: Sequence[str]) -> Term:
    found = None if find_column(text, columns) else _ORDER.fullmatch(text)
    body, direction, nulls = found.groups("") if found else (text, "", "")
    term, descending = partition_term(body, columns), direction.upper() == "DESC"
    nulls_first = nulls.upper() == "FIRST" if nulls else not descending
    return Term(term.column, term.transform, term.width, None, descending, nulls_first)
