"""Which scalar of a file may become which scalar of a table, and by what SQL."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import types as T

from spark_ice.loading import json_rows, scalars
from spark_ice.loading.options import LoadOptions
from spark_ice.loading.scalars import Rules, among, let
from spark_ice.loading.shapes import Shape

_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)
_WIDENING = ["tinyint", "smallint", "int", "bigint"], ["float", "double"]


class Leaf(NamedTuple):
    """`convert` gives NULL for a value of `source` that would change. Without it, `source` is the result."""

    source: str
    convert: Callable[[str], str] | None = None
    show: Callable[[str], str] = str


def leaf(source: str, shape: Shape, target: T.DataType, rules: Rules) -> Leaf | None:
    """None if values of this shape can't go into such a column, or not unless the user names its type."""
    if shape.form == "text":
        if isinstance(target, T.StringType):
            return Leaf(source)
        empty = ("", *rules.options.null_markers)
        return _parsed(let(scalars.stripped(source), lambda v: f"IF({among(v, empty)}, NULL, {v})"), target, rules)
    plain = dataclasses.replace(rules, options=unlocalized(rules.options), doubtful_point=False)
    if shape.form == "json":
        text = let(source, json_rows.content)
        if isinstance(target, T.NumericType) and rules.named:
            # Only numbers in strings can be written the local way.
            local = scalars.plain_number(text, rules.options)
            text = f"IF(left({source}, 1) = 's', {local}, {text})"
        return Leaf(text) if isinstance(target, T.StringType) else _parsed(text, target, plain)
    assert shape.type is not None
    if shape.form == "unit" and not rules.named:
        return None
    if shape.form in ("nanos", "clock"):
        text = let(source, lambda v: _nanos_text(v, shape.type)) if shape.form == "nanos" else source
        return _from_text(text, shape.type, target, plain)
    return _typed(source, shape.type, target, plain)


def unlocalized(options: LoadOptions) -> LoadOptions:
    """The options for numbers that their format has typed, and which so have a point and no separators."""
    return options.model_copy(update={"decimal_mark": ".", "thousands": None})


def json_sort(target: T.DataType) -> tuple[str, tuple[str, ...]]:
    """The JSON type that belongs in a column, and its tags."""
    if isinstance(target, T.NumericType):
        return "number", ("n",)
    return ("boolean", ("t", "f")) if isinstance(target, T.BooleanType) else ("string", ("s",))


def _parsed(text: str, target: T.DataType, rules: Rules) -> Leaf | None:
    if scalars.parse("v", target, rules) is None:
        return None
    return Leaf(text, lambda value: scalars.parse(value, target, rules) or "NULL")


def _typed(source: str, held: T.DataType, target: T.DataType, rules: Rules) -> Leaf | None:
    have, want = held.simpleString(), target.simpleString()
    if have == want:
        return Leaf(source)
    if any(have in chain and want in chain[chain.index(have) :] for chain in _WIDENING):
        return Leaf(f"CAST({source} AS {want})")
    if isinstance(held, T.StructType | T.ArrayType | T.MapType | T.BinaryType):
        return None
    text = f"CAST({source} AS string)"
    if isinstance(held, T.TimestampType):
        text = let(f"unix_micros({source})", lambda micros: f"concat({_wall_text(micros)}, 'Z')")
    if isinstance(held, T.DoubleType) and isinstance(target, T.FloatType):
        return Leaf(
            source,
            lambda v: (
                f"IF(CAST({v} AS float) = {v}, CAST({v} AS float), "
                f"{let(f'CAST({v} AS string)', lambda printed: scalars.number(printed, target, rules))})"
            ),
            lambda v: f"CAST({v} AS string)",
        )
    return _from_text(text, held, target, rules)


def _from_text(text: str, held: T.DataType, target: T.DataType, rules: Rules) -> Leaf | None:
    """Every other conversion goes through the value's exact text, and so has the checks of CSV."""
    numbers = isinstance(held, T.NumericType) and isinstance(target, T.NumericType)
    times = isinstance(held, (*_TIMES, T.StringType)) and isinstance(target, _TIMES)
    if isinstance(target, T.StringType):
        return Leaf(text) if rules.named or isinstance(held, T.CharType | T.VarcharType) else None
    return _parsed(text, target, rules) if numbers or times or rules.named else None


def _wall_text(micros: str) -> str:
    """The time in UTC. Casting or subtracting timestamps would bring in the session's zone."""
    since = f"make_dt_interval(int({micros} DIV 86400000000), 0, 0, {micros} % 86400000000 * 0.000001)"
    return f"CAST(TIMESTAMP_NTZ '1970-01-01 00:00:00' + {since} AS string)"


def _nanos_text(nanos: str, held: T.DataType | None) -> str:
    rest = f"pmod({nanos}, 1000000000)"
    seconds = f"({nanos} DIV 1000000000 - IF({nanos} % 1000000000 < 0, 1, 0))"
    zone = "Z" if isinstance(held, T.TimestampType) else ""
    return f"concat({_wall_text(f'({seconds} * 1000000)')}, '.', lpad(CAST({rest} AS string), 9, '0'), '{zone}')"
