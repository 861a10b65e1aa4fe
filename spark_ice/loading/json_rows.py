"""Reads JSON Lines with Spark expressions, keeping each value's spelling and JSON type.

Spark's JSON source passes numbers through a double, turns mixed types into text and keeps the last of two equal keys.
So before a line is parsed, each string and key gets the tag `s`, and each number becomes a string with the tag `n`.
Every value then arrives as text whose first character tells its type: s, n, t, f, { or [.
"""

from __future__ import annotations

from collections.abc import Sequence

from spark_ice.loading.reading import Reader, group_name
from spark_ice.loading.scalars import let, matches, replace
from spark_ice.loading.shapes import Batch, Sighting
from spark_ice.loading.survey import Survey
from spark_ice.names import literal

_BODY = r'(?:[^"\\]++|\\.)*+'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+|NaN|-?Infinity"
_STRICT = "map('allowSingleQuotes', 'false')"
_WHOLE_ESCAPES = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\[^u]"
_FAULTS = {
    "array": "it starts a JSON array, not one object a line. Convert the file: jq -c '.[]'",
    "syntax": "it is not one complete JSON object. JSON Lines has an object on each line, and no comments or "
    "trailing commas; jq -c . converts JSON that spans lines. For another format, pass --format.",
    "surrogate": "it has half of a \\uD800 surrogate pair, which no text can store. Mend the export.",
}


def read_json(reader: Reader, group: Sequence[Survey]) -> Batch:
    """A batch whose frame has each line's object as the map `record`. `profile_json` finds its columns."""
    texts = [one.text for one in group if one.text]
    marked = replace("text", f'"({_BODY})"', '"s$1"')
    marked = replace(marked, rf'\G((?:"{_BODY}"|[^"0-9NI-]++)*+)({_NUMBER})(?!\s*:)', '$1"n$2"')
    # The parser ignores what follows a value, so it must reach an end mark. That has no tag, so no line holds it.
    wrapped = f"from_json(concat('[', {marked}, ',\"end\"]'), 'array<string>', {_STRICT})"
    whole = let(wrapped, lambda v: f"IF(size({v}) = 2 AND get({v}, 1) = 'end' AND {v}[0] LIKE '{{%', {v}[0], NULL)")
    lone = f"contains(text, '\\\\u') AND {replace('text', _WHOLE_ESCAPES)} RLIKE '\\\\\\\\u[dD][89a-fA-F]'"
    parsed = reader.lines(group, texts[0]).selectExpr("*", f"{as_object(whole)} AS record")
    checked = parsed.selectExpr(
        "file",
        "line",
        "1 AS span",
        "record",
        matches("text", r"\s*+") + " AS blank",
        "CASE WHEN record IS NULL THEN array(IF(ltrim(text) LIKE '[%', 'array', 'syntax'), left(text, 99)) "
        f"WHEN {lone} THEN array('surrogate', left(text, 99)) "
        f"WHEN {has_twice('record')} THEN array('twice', {key_twice('record')}) END AS fault",
    )
    frame, rows = reader.records(checked, group, sum(text.lines for text in texts), _explain)
    return Batch(group_name(group), frame, rows, {}, {}, sparse=True)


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


def _explain(fault: str, at: Sighting) -> str:
    if fault == "twice":
        return f"the key {at.shown} appears twice in one object, so one value would be lost. Mend the export."
    return f"can't read {at.shown}: {_FAULTS[fault]}"
