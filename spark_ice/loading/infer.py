"""Chooses the type of a new column from what all of its values are."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import types as T

from spark_ice.decoding.causes import cause, type_flag
from spark_ice.decoding.columns import Tally
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.scalars import common_decimal

_NUMBERS = {"whole", "long whole", "fraction", "padded", "exponent", "not finite"}
_TIMES = {"date", "local time", "instant"}
_FAMILIES: list[tuple[set[str], str, T.DataType]] = [
    (_NUMBERS, "spelled number", T.DoubleType()),
    (_TIMES, "spelled date", T.DateType()),
    ({"boolean"}, "", T.BooleanType()),
]


def text_type(column: str, tallies: Sequence[Tally], options: ReadOptions) -> T.DataType:
    """The type for CSV values. A column that nearly has a type is refused, since text would hide the odd value."""
    kinds = {tally.kind for tally in tallies}
    if "code" in kinds or kinds <= {"not finite", "missing"}:
        return T.StringType()
    for family, spelled, example in _FAMILIES:
        fitting = sum(tally.rows for tally in tallies if tally.kind in family or tally.kind == spelled)
        others = sum(tally.rows for tally in tallies if tally.kind != "missing") - fitting
        if fitting <= others or others > max(2, fitting // 10):
            continue
        if odd := [tally for tally in tallies if tally.kind not in family]:
            first = min(tally.first for tally in odd)
            if isinstance(example, T.DateType) and ":" in first.value:
                example = T.TimestampNTZType()
            raise first.error(
                f"{first.shown} {cause(first.value, column, example, options)} "
                f"To keep the column as text, pass {type_flag(column, 'string')}.",
                column,
            )
        _require_one_scale(column, tallies)
        return _uniform(tallies, options)
    return T.StringType()


def text_note(column: str, tallies: Sequence[Tally]) -> str | None:
    """What a user should know about a CSV column that stays text."""
    first = {tally.kind: tally.first for tally in tallies}
    if "missing" in first:
        return f"The column {column!r} keeps {first['missing'].shown} as text; --null would make it null."
    odd = first.get("code") or first.get("text")
    if odd and first.keys() & {"code", *_NUMBERS, *_TIMES}:
        return f"The column {column!r} is a string, to keep values such as {odd.shown} ({odd.place})."
    return None


def json_type(column: str, tallies: Sequence[Tally], options: ReadOptions) -> T.DataType | None:
    """The type for JSON values, or None if all are objects or all are arrays."""
    sorts: dict[str, Tally] = {}
    for tally in sorted(tallies, key=lambda tally: tally.first):
        if tally.kind != "null":
            sort = "number" if tally.kind in _NUMBERS else "string" if tally.kind in {*_TIMES, "text"} else tally.kind
            sorts.setdefault(sort, tally)
    if len(sorts) > 1:
        (one, first), (other, second) = list(sorts.items())[:2]
        raise second.first.error(
            f"{second.first.shown} is a JSON {other}, but "
            f"{first.first.shown} ({first.first.place}) is a JSON {one}. Choose a type, such as "
            f"{type_flag(column, 'string')}.",
            column,
        )
    if sorts.keys() & {"object", "array"}:
        return None
    filled = [tally for tally in tallies if tally.kind != "null"]
    return _uniform(filled, options) if filled and all(t.kind != "text" for t in filled) else T.StringType()


def stored_type(found: T.DataType) -> T.DataType:
    """The Iceberg column for a scalar of Parquet, ORC or Avro."""
    if isinstance(found, T.ByteType | T.ShortType):
        return T.IntegerType()
    return T.StringType() if isinstance(found, T.NullType | T.CharType | T.VarcharType) else found


def wider(one: T.DataType, other: T.DataType) -> T.DataType:
    """A type for the values of both. Where there is none it is the first, and the values that don't fit are refused."""
    both = {type(one), type(other)}
    if one == other or not all(isinstance(kind, T.NumericType) for kind in (one, other)):
        return one
    if both & {T.FloatType, T.DoubleType}:
        return T.DoubleType()
    if T.DecimalType not in both:
        return T.LongType()
    digits, scale = common_decimal(one, other)
    return T.DecimalType(min(38, digits), scale)


def _uniform(tallies: Sequence[Tally], options: ReadOptions) -> T.DataType:
    kinds = {tally.kind for tally in tallies}
    if kinds == {"boolean"}:
        return T.BooleanType()
    if kinds == {"date"}:
        return T.DateType()
    if kinds <= _TIMES:
        return T.TimestampType() if "instant" in kinds or options.time_zone else T.TimestampNTZType()
    if kinds == {"whole"}:
        return T.LongType()
    scale = max(tally.max_scale for tally in tallies)
    digits = max(tally.whole_digits for tally in tallies) + scale
    fixed = 2 <= scale <= 9 and all(tally.min_scale == scale for tally in tallies if tally.max_scale)
    exact = fixed or "long whole" in kinds or not all(tally.fits_double for tally in tallies)
    if kinds & {"exponent", "not finite"} or not exact or digits > 38:
        return T.DoubleType()
    return T.DecimalType(18 if digits <= 15 else 38, scale)


def _require_one_scale(column: str, tallies: Sequence[Tally]) -> None:
    """1.10 beside 1.1 or 1.9 may be a version or a section, which a number would merge or reorder."""
    padded = next((tally for tally in tallies if tally.kind == "padded"), None)
    scales = {scale for tally in tallies if tally.max_scale for scale in (tally.min_scale, tally.max_scale)}
    if padded and len(scales) > 1:
        raise padded.first.error(
            f"{padded.first.shown} ends in a zero, and other values have "
            f"another number of decimals, so that zero may matter. Pass {type_flag(column, 'string')} to keep it, "
            f"or {type_flag(column, f'decimal(38,{min(max(scales), 37)})')} for numbers.",
            column,
        )
