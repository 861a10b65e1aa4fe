"""The parsing of JSON, as Spark expressions.

Spark's JSON source ignores what follows a value, passes numbers through a double, turns mixed types into text and keeps
the last of two equal keys. So an object is read as a map from its keys to their raw texts, which can be looked over.

An exact reading first gives each string and key the tag `s`, and makes each number a string with the tag `n`. Every
value then keeps its spelling, and its first character tells its type: s, n, t, f, { or [.
"""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import types as T

from spark_ice.decoding.options import Strictness
from spark_ice.decoding.sql import let, replace
from spark_ice.engine.rowsql import type_sql
from spark_ice.names import literal

CORRUPT = "_ice_corrupt"
_BODY = r'(?:[^"\\]++|\\.)*+'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+|NaN|-?Infinity"
_WHOLE_ESCAPES = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\[^u]"


def record(text: str, strictness: Strictness, *, keep_digits: bool = False) -> str:
    """The members of text that is exactly one object, else NULL.

    An exact reading tags them. Another passes numbers through a double, unless `keep_digits` is set.
    """
    exact, mark = strictness == "exact", f"CAST(hash({text}) AS STRING)"
    if exact:
        text = replace(text, f'"({_BODY})"', '"s$1"')
        text = replace(text, rf'\G((?:"{_BODY}"|[^"0-9NI-]++)*+)({_NUMBER})(?!\s*:)', '$1"n$2"')
    elif keep_digits:
        text = quote_numbers(text)
    # In a list, with a mark after it, anything but one object shows. A text does not hold its own hash.
    listed = f"""concat('[', {text}, ',{{"end":', {mark}, '}}]')"""
    parsed = f"from_json({listed}, 'array<map<string,string>>', map('allowSingleQuotes', '{str(not exact).lower()}'))"

    def only(items: str) -> str:
        return f"IF(size({items}) = 2 AND try_element_at(get({items}, 1), 'end') = {mark}, get({items}, 0), NULL)"

    return let(parsed, only)


def quote_numbers(text: str, tag: str = "") -> str:
    """JSON in which each number has become a string of `tag` and its spelling."""
    between = rf"""(?:"{_BODY}"|'(?:[^'\\]++|\\.)*+'|[^"'0-9NI+-]++)*+"""
    return replace(text, rf"\G({between})({_NUMBER}|\+Infinity|[+-]INF)(?!\s*:)", f'$1"{tag}$2"')


def typed(text: str, schema: T.StructType) -> str:
    """An object as Spark's parser reads it into a schema. Its field `CORRUPT` is set if a value does not fit."""
    fields = type_sql(T.StructType([*schema, T.StructField(CORRUPT, T.StringType())]))
    return f"from_json({text}, {literal(fields)}, map('columnNameOfCorruptRecord', '{CORRUPT}'))"


def has_lone_surrogate(text: str) -> str:
    return f"contains({text}, '\\\\u') AND {replace(text, _WHOLE_ESCAPES)} RLIKE '\\\\\\\\u[dD][89a-fA-F]'"


def as_object(value: str) -> str:
    return f"from_json({value}, 'map<string,string>')"


def as_array(value: str) -> str:
    return f"from_json({value}, 'array<string>')"


def tagged(texts: Sequence[str]) -> tuple[str, ...]:
    """The strings and numbers that are spelled like these texts."""
    return tuple(tag + text for text in texts for tag in "sn")


def member(record: str, key: str) -> str:
    return f"try_element_at({record}, {literal('s' + key)})"


def has_twice(record: str) -> str:
    return f"size(array_distinct(map_keys({record}))) < size({record})"


def key_twice(record: str) -> str:
    keys = f"map_keys({record})"
    return f"substring(get(filter({keys}, (_key, _at) -> array_position({keys}, _key) <= _at), 0), 2)"


def content(value: str) -> str:
    """A string's characters, or any other value as JSON."""
    numbers = replace(value, rf'\G((?:"s{_BODY}"|[^"]++)*+)"n([^"]*+)"', "$1$2")
    nested = replace(numbers, f'"s({_BODY})"', '"$1"')
    return f"IF(left({value}, 1) IN ('s', 'n'), substring({value}, 2), {nested})"
