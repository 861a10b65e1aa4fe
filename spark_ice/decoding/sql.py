"""The pieces of SQL that decoders are written in."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from spark_ice.names import literal

_variables = itertools.count()


def let(value: str, body: Callable[[str], str]) -> str:
    """`body` of a value that is computed once. Spark would compute it again at each mention."""
    name = variable()
    return f"transform(array({value}), {name} -> {body(name)})[0]"


def variable() -> str:
    return f"_v{next(_variables)}"


def matches(text: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"({text} RLIKE {literal(whole)})"


def replace(text: str, pattern: str, replacement: str = "") -> str:
    return f"regexp_replace({text}, {literal(pattern)}, {literal(replacement)})"


def extract(text: str, pattern: str, group: int = 1) -> str:
    return f"regexp_extract({text}, {literal(pattern)}, {group})"


def among(text: str, values: tuple[str, ...]) -> str:
    return f"({text} IN ({', '.join(map(literal, values))}))" if values else "false"


def stripped(text: str) -> str:
    return f"btrim({text}, {literal(' ' + chr(9) + chr(0xA0))})"


def first(values: Sequence[str]) -> str:
    return f"coalesce({', '.join(values)})" if values else "NULL"


def aliased(columns: Mapping[str, str]) -> str:
    """What to select for these values, under names that need no quotes."""
    return ", ".join(f"{value} AS {name}" for name, value in columns.items())


def any_true(tests: Iterable[str]) -> str:
    """Like OR, but flat, however many tests there are."""
    return f"array_contains(array({', '.join(tests)}), true)"


def named_struct(members: Iterable[tuple[str, object]]) -> str:
    return f"named_struct({', '.join(f'{literal(name)}, {value}' for name, value in members)})"


def rebuilt(struct: str, members: Iterable[tuple[str, object]]) -> str:
    """Other members in place of a struct's own. A null stays one."""
    return f"IF({struct} IS NULL, NULL, {named_struct(members)})"


def lost(source: str, converted: str) -> str:
    """The condition that a conversion refused a value."""
    return f"({source} IS NOT NULL AND {converted} IS NULL)"
