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
from spark_ice.decoding.sql import any_true, let, matches, rebuilt, replace, variable
from spark_ice.engine.rowsql import type_sql
from spark_ice.names import literal, quote

CORRUPT = "_ice_corrupt"
_BODY = r'(?:[^"\\]++|\\.)*+'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+|NaN|-?Infinity"
_WHOLE_ESCAPES = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\[^u]"
_SPELLED = "_ice_number:"
_DEEPEST = 16
# How Spark begins the text of a double, or of an object or array that holds one.
_RESPELLED = r'(?s)^(?:[\[{].*|-?[0-9]*)(?:[0-9]\.[0-9]|"NaN"|"-?Infinity")'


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


def typed_as_spelled(text: str, schema: T.StructType) -> str:
    """Like `typed`, but a number that goes into a string keeps its spelling. Only such a record is parsed twice."""
    if not (strings := _strings(schema)):
        return typed(text, schema)
    again = f"from_json({quote_numbers(text, _SPELLED)}, {literal(type_sql(strings))})"
    whole = T.StructType([*schema, T.StructField(CORRUPT, T.NullType())])
    minus_zero = literal(r"-0[\s,}\]]")

    def mended(value: str) -> str:
        doubt = f"{_may_be_respelled(value, strings)} OR {text} RLIKE {minus_zero}"
        return f"IF({doubt}, {let(again, lambda spelled: _as_spelled(value, spelled, whole))}, {value})"

    return let(typed(text, schema), mended)


def member_as_spelled(text: str, name: str) -> str:
    """The JSON of an object's member, whose numbers `get_json_object` alone would pass through a double."""
    return _unquote_numbers(f"get_json_object({quote_numbers(text, _SPELLED)}, {literal('$.' + name)})")


def _unquote_numbers(text: str) -> str:
    return replace(text, f'^{_SPELLED}|"{_SPELLED}([^"]*+)"', "$1")


def _strings(kind: T.DataType) -> T.DataType | None:
    """The part of a type that leads to strings."""
    if isinstance(kind, T.StructType):
        fields = [T.StructField(field.name, part) for field in kind if (part := _strings(field.dataType))]
        return T.StructType(fields) if fields else None
    if isinstance(kind, T.ArrayType):
        return (part := _strings(kind.elementType)) and T.ArrayType(part)
    if isinstance(kind, T.MapType):
        return (part := _strings(kind.valueType)) and T.MapType(kind.keyType, part)
    return kind if isinstance(kind, T.StringType) else None


def _may_be_respelled(value: str, strings: T.DataType) -> str:
    item = variable()
    if isinstance(strings, T.StructType):
        return any_true(_may_be_respelled(f"{value}.{quote(field.name)}", field.dataType) for field in strings)
    if isinstance(strings, T.ArrayType):
        return f"exists({value}, {item} -> {_may_be_respelled(item, strings.elementType)})"
    if isinstance(strings, T.MapType):
        return _may_be_respelled(f"map_values({value})", T.ArrayType(strings.valueType))
    return f"{value} RLIKE {literal(_RESPELLED)}"


def _as_spelled(value: str, spelled: str, kind: T.DataType) -> str:
    """`value`, with each string that was or held a number taken from the same place in `spelled`."""
    item, at = variable(), variable()
    if not _strings(kind):
        return value
    if isinstance(kind, T.StructType):
        members = (_as_spelled(f"{value}.{quote(f.name)}", f"{spelled}.{quote(f.name)}", f.dataType) for f in kind)
        return rebuilt(value, zip(kind.names, members, strict=True))
    if isinstance(kind, T.ArrayType):
        return f"transform({value}, ({item}, {at}) -> {_as_spelled(item, f'get({spelled}, {at})', kind.elementType)})"
    if isinstance(kind, T.MapType):
        mended = _as_spelled(item, f"try_element_at({spelled}, {at})", kind.valueType)
        return f"transform_values({value}, ({at}, {item}) -> {mended})"
    return f"IF({value} <> {spelled}, {_unquote_numbers(spelled)}, {value})"


def is_cut_short(text: str) -> str:
    """The condition that text is the beginning of a JSON object, and lacks only the rest of it."""
    tokens = replace(replace(text, rf'(?s)"{_BODY}(?:"|\\?\z)', "S"), r"\s++")
    value, rest = r"(?:S|[-0-9][-+.0-9eE]*+|true|false|null)", variable()
    whole = rf"\{{(?:S:{value}(?:,S:{value})*+)?\}}|\[(?:{value}(?:,{value})*+)?\]"
    left = f"aggregate(sequence(1, {_DEEPEST}), {tokens}, ({rest}, {variable()}) -> {replace(rest, whole, 'null')})"
    members, items, begun = rf"\{{(?:S:{value},)*+", rf"\[(?:{value},)*+", f"(?:{value}|tr?u?|fa?l?s?|nu?l?)?"
    return matches(left, rf"(?=\{{)(?:{members}S:|{items})*(?:{members}(?:S(?::{begun})?)?|{items}{begun})")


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


def name_twice(record: str) -> str:
    keys = f"map_keys({record})"
    return f"get(filter({keys}, (_key, _at) -> array_position({keys}, _key) <= _at), 0)"


def key_twice(record: str) -> str:
    """The same of an exact reading, without its tag."""
    return f"substring({name_twice(record)}, 2)"


def content(value: str) -> str:
    """A string's characters, or any other value as JSON."""
    numbers = replace(value, rf'\G((?:"s{_BODY}"|[^"]++)*+)"n([^"]*+)"', "$1$2")
    nested = replace(numbers, f'"s({_BODY})"', '"$1"')
    return f"IF(left({value}, 1) IN ('s', 'n'), substring({value}, 2), {nested})"
