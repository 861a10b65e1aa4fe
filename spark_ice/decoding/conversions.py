"""Which scalar of a file may become which scalar of a table, and by what SQL."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import types as T

from spark_ice.decoding import json_text, scalars
from spark_ice.decoding.columns import SourceColumn
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.scalars import ColumnOptions
from spark_ice.decoding.sql import among, let, stripped

_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)
_WIDENING = ["tinyint", "smallint", "int", "bigint"], ["float", "double"]


class Conversion(NamedTuple):
    """`convert` gives NULL for a value of `source` that would change. Without it, `source` is the result."""

    source: str
    convert: Callable[[str], str] | None = None
    show: Callable[[str], str] = str


def choose(source: str, held: SourceColumn, target: T.DataType, rules: ColumnOptions) -> Conversion | None:
    """None if values of this form and type can't go into such a column, or not unless the user names its type."""
    if held.form == "text":
        if isinstance(target, T.StringType):
            return Conversion(source)
        empty = ("", *rules.options.null_markers)
        return _parsed(let(stripped(source), lambda v: f"IF({among(v, empty)}, NULL, {v})"), target, rules)
    plain = dataclasses.replace(rules, options=unlocalized(rules.options), doubtful_point=False)
    if held.form == "json":
        text = let(source, json_text.content)
        if isinstance(target, T.NumericType) and rules.named:
            # Only numbers in strings can be written the local way.
            local = scalars.plain_number(text, rules.options)
            text = f"IF(left({source}, 1) = 's', {local}, {text})"
        return Conversion(text) if isinstance(target, T.StringType) else _parsed(text, target, plain)
    assert held.type is not None
    if held.form == "unit" and not rules.named:
        return None
    if held.form in ("nanos", "clock"):
        text = let(source, lambda v: _nanos_text(v, held.type)) if held.form == "nanos" else source
        return _from_text(text, held.type, target, plain)
    return _typed(source, held.type, target, plain)


def unlocalized(options: ReadOptions) -> ReadOptions:
    """The options for numbers that their format has typed, and which so have a point and no separators."""
    return options.model_copy(update={"decimal_mark": ".", "thousands": None})


def json_sort(target: T.DataType) -> tuple[str, tuple[str, ...]]:
    """The JSON type that belongs in a column, and its tags."""
    if isinstance(target, T.NumericType):
        return "number", ("n",)
    return ("boolean", ("t", "f")) if isinstance(target, T.BooleanType) else ("string", ("s",))


def _parsed(text: str, target: T.DataType, rules: ColumnOptions) -> Conversion | None:
    if scalars.parse("v", target, rules) is None:
        return None
    return Conversion(text, lambda value: scalars.parse(value, target, rules) or "NULL")


def _typed(source: str, stored: T.DataType, target: T.DataType, rules: ColumnOptions) -> Conversion | None:
    have, want = stored.simpleString(), target.simpleString()
    if have == want:
        return Conversion(source)
    if any(have in chain and want in chain[chain.index(have) :] for chain in _WIDENING):
        return Conversion(f"CAST({source} AS {want})")
    if isinstance(stored, T.StructType | T.ArrayType | T.MapType | T.BinaryType):
        return None
    text = f"CAST({source} AS string)"
    if isinstance(stored, T.TimestampType):
        text = let(f"unix_micros({source})", lambda micros: f"concat({_wall_text(micros)}, 'Z')")
    if isinstance(stored, T.DoubleType) and isinstance(target, T.FloatType):
        return Conversion(
            source,
            lambda v: (
                f"IF(CAST({v} AS float) = {v}, CAST({v} AS float), "
                f"{let(f'CAST({v} AS string)', lambda printed: scalars.number(printed, target, rules))})"
            ),
            lambda v: f"CAST({v} AS string)",
        )
    return _from_text(text, stored, target, rules)


def _from_text(text: str, stored: T.DataType, target: T.DataType, rules: ColumnOptions) -> Conversion | None:
    """Every other conversion goes through the value's exact text, and so has the checks of CSV."""
    numbers = isinstance(stored, T.NumericType) and isinstance(target, T.NumericType)
    times = isinstance(stored, (*_TIMES, T.StringType)) and isinstance(target, _TIMES)
    if isinstance(target, T.StringType):
        return Conversion(text) if rules.named or isinstance(stored, T.CharType | T.VarcharType) else None
    return _parsed(text, target, rules) if numbers or times or rules.named else None


def _wall_text(micros: str) -> str:
    return f"CAST({scalars.wall_clock(micros)} AS string)"


def _nanos_text(nanos: str, stored: T.DataType | None) -> str:
    rest = f"pmod({nanos}, 1000000000)"
    seconds = f"({nanos} DIV 1000000000 - IF({nanos} % 1000000000 < 0, 1, 0))"
    zone = "Z" if isinstance(stored, T.TimestampType) else ""
    return f"concat({_wall_text(f'({seconds} * 1000000)')}, '.', lpad(CAST({rest} AS string), 9, '0'), '{zone}')"
