"""The one way in which users' names and values reach SQL."""

from __future__ import annotations

import datetime as dt
import decimal
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from spark_ice.errors import UsageError

Thing = TypeVar("Thing")
_PART = re.compile(r"\s*(?:`((?:[^`]|``)+)`|([^.`\s]+))\s*")
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLACE = re.compile(
    r"""(?<=\b[rR])(?:'[^']*'|"[^"]*")|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\{(\w+)\}""",
    re.DOTALL,
)
# "$" is spelled as an escape because Spark substitutes ${...} before it parses, even inside literals.
_ESCAPES = {ord("\\"): "\\\\", ord("'"): "\\'", ord("$"): "\\u0024", ord("\n"): "\\n", ord("\r"): "\\r", 0: "\\u0000"}


def split(text: str) -> tuple[str, ...]:
    """The parts of a dotted name as Spark SQL writes it, without their backticks."""
    parts: list[str] = []
    at = 0
    while isinstance(text, str) and (found := _PART.match(text, at)):
        parts.append(found[2] or found[1].replace("``", "`"))
        at = found.end()
        if at == len(text):
            return tuple(parts)
        if text[at] != ".":
            break
        at += 1
    raise UsageError(f"{text!r} is not a valid name. Join its parts with dots; put a part with spaces in backticks.")


def quote(*parts: str) -> str:
    """Raw name parts as one SQL identifier."""
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def quote_all(columns: Iterable[str], alias: str | None = None) -> str:
    """Raw column names as a comma-separated list, each behind `alias` if one is given."""
    return ", ".join(quote(alias, column) if alias else quote(column) for column in columns)


def display(*parts: str) -> str:
    """A dotted name for people, with backticks only where needed. `split` reads it back."""
    return ".".join(part if _PLAIN.fullmatch(part) else quote(part) for part in parts)


def literal(value: object) -> str:
    """A Python value as a SQL literal. A datetime with a zone is an instant; one without is a TIMESTAMP_NTZ."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"{value!r}D" if math.isfinite(value) else f"CAST('{value!r}' AS DOUBLE)"
    if isinstance(value, decimal.Decimal):
        return f"{value:f}BD"
    if isinstance(value, str):
        return "'" + value.translate(_ESCAPES) + "'"
    if isinstance(value, bytes | bytearray):
        return f"X'{value.hex()}'"
    if isinstance(value, dt.datetime):
        if value.utcoffset() is None:
            return f"TIMESTAMP_NTZ '{value.isoformat(' ')}'"
        return f"TIMESTAMP_LTZ '{value.astimezone(dt.timezone.utc).isoformat(' ')}'"
    if isinstance(value, dt.date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, Mapping):
        return "map(" + ", ".join(f"{literal(k)}, {literal(v)}" for k, v in value.items()) + ")"
    if isinstance(value, list | tuple):
        return "array(" + ", ".join(literal(item) for item in value) + ")"
    raise UsageError(f"A value of type {type(value).__name__} can't be written as SQL: {value!r}")


@dataclass(frozen=True)
class TableName:
    """A table's full name, in raw parts."""

    catalog: str
    namespace: tuple[str, ...]
    name: str

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.catalog, *self.namespace, self.name)

    @property
    def sql(self) -> str:
        return quote(*self.parts)

    def child(self, part: str) -> str:
        """The SQL name of a metadata table (`files`) or a selector (`branch_x`, `snapshot_id_1`)."""
        return quote(*self.parts, part)

    def sibling(self, name: str) -> TableName:
        """Another table of the same namespace."""
        return TableName(self.catalog, self.namespace, name)

    def __str__(self) -> str:
        return display(*self.parts)


def is_side_table(name: str) -> bool:
    """Whether the kit keeps a table of this name for itself, so that a listing leaves it out."""
    return bool(re.search(r"_ice_(?:state|tokens|cdc|new|erased)_[0-9a-f]{8,}$", name))


def kept_file_name(label: str) -> str:
    """For the bytes of a damaged file that a repair replaces. Orphan removal passes over such a name."""
    return f"_damaged-{label}.kept"


def by_name(things: Mapping[str, Thing], name: str) -> Thing:
    """The one thing whose table's full name ends in this one, in any case."""
    wanted = split(name.lower())
    found = [thing for full, thing in things.items() if split(full.lower())[-len(wanted) :] == wanted]
    if len(found) != 1:
        raise UsageError(f"{name} does not name one of the tables. They are: {', '.join(things) or 'none'}.")
    return found[0]


def expression(text: str) -> str:
    """A user's SQL expression, bracketed so that neither its operators nor a closing comment reach what follows.

    The brackets are doubled because Spark reads `FROM t WHERE (flag)` as a table alias with a list of columns.
    """
    return f"(({text}\n))" if "--" in text else f"(({text}))"


def same_keys(columns: Iterable[str], left: str, right: str) -> str:
    """The condition that two rows agree in `columns`, where a null matches a null."""
    return " AND ".join(f"{quote(left, column)} <=> {quote(right, column)}" for column in columns) or "true"


def pick_columns(wanted: str | Iterable[str], available: Iterable[str], owner: object) -> list[str]:
    """The owner's spelling of each wanted column. A name may be raw or in backticks, and in any case."""
    known = list(available)
    picked: list[str] = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        found = find_column(name, known)
        if found is None:
            raise UsageError(f"{owner} has no column {name!r}. {suggestion(name, known, 'Its columns are')}")
        if found in picked:
            raise UsageError(f"The column {found!r} is named twice.")
        picked.append(found)
    return picked


def mentions(sql: str, name: str) -> bool:
    """Whether the name occurs as a word of the text, in whatever role."""
    return bool(re.search(rf"(?<!\w){re.escape(name.replace('`', '``'))}(?!\w)", sql, re.IGNORECASE))


def nearest(word: object, known: Iterable[str]) -> str | None:
    """The known word that was probably meant. Case, and the marks between the parts of a word, do not count."""
    by_form = {re.sub(r"[-. ]", "_", choice.lower()): choice for choice in known}
    close = difflib.get_close_matches(re.sub(r"[-. ]", "_", str(word).lower()), by_form, n=1, cutoff=0.65)
    return by_form[close[0]] if close else None


def suggestion(word: object, known: Iterable[str], listing: str = "The choices are") -> str:
    """A sentence with the nearest of the known words, or else with all of them after `listing`."""
    choices = list(known)
    near = nearest(word, choices)
    return f"Did you mean {near!r}?" if near else f"{listing}: {', '.join(choices) or 'none'}."


def find_column(name: str, known: Sequence[str]) -> str | None:
    if not isinstance(name, str):
        raise UsageError(f"A column is named by a string, not by {name!r}.")
    if name in known:
        return name
    if (quoted := _PART.fullmatch(name)) and quoted[1]:
        name = quoted[1].replace("``", "`")
    alike = [column for column in known if column.lower() == name.lower()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def fill(text: str, **places: str) -> str:
    """A user's SQL with each `{place}` filled in. Strings, quoted names and comments stay as they are."""
    return _PLACE.sub(lambda found: places.get(found[1], found[0]) if found[1] else found[0], text)


def code_and_strings(sql: str) -> tuple[str, str]:
    """The text with `?` for each string, quoted name and comment; and its strings alone."""
    strings = [found[0] for found in _PLACE.finditer(sql) if found[0].startswith(("'", '"'))]
    return _PLACE.sub("?", sql), " ".join(strings)


def without_comments(sql: str) -> str:
    return _PLACE.sub(lambda found: " " if found[0].startswith(("--", "/*")) else found[0], sql)


def split_statements(script: str) -> list[str]:
    """A script's statements. A semicolon in a string, a quoted name or a comment ends none."""
    return [
        script[part.start() : part.end()].strip() for part in re.finditer("[^;]+", _masked(script)) if part[0].strip()
    ]


def outermost(sql: str) -> str:
    """The text with `?` over its strings and quoted names, and blanks over comments and within brackets."""
    depth, pieces = 0, []
    for piece in re.split(r"([()\[\]])", _masked(sql)):
        depth -= piece in (")", "]")
        pieces.append(" " * len(piece) if depth else piece)
        depth += piece in ("(", "[")
    return "".join(pieces)


def _masked(sql: str) -> str:
    return _PLACE.sub(lambda found: (" " if found[0].startswith(("--", "/*")) else "?") * len(found[0]), sql)
