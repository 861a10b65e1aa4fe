"""SQL that turns text into a typed value, or into NULL where that would change it.

Nothing here throws or depends on ANSI mode, the session's time zone or its parser policy.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from pyspark.sql import types as T

from spark_ice.decoding.options import ReadOptions, Strictness
from spark_ice.decoding.sql import among, extract, let, matches, replace
from spark_ice.decoding.time_formats import ISO, SHORT_MONTHS, TimeFormat, compile_format
from spark_ice.names import literal

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
NOT_FINITE = r"(?i:nan|[+-]?inf(?:inity)?)"
LEADING_ZERO = r"[+-]?0[0-9].*"
POINT_OR_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"
TRUE, FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")

_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = _DAY + r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_ANY_DAY = r"[+-]?\d{4,}-\d\d?-\d\d?"
_JAVA_CLOCK = r"[+-]?\d{4,6}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
# How the text of a time must start, for each strictness to trust Spark's reading of it.
_TIME_SPELLINGS: dict[Strictness, dict[str, str]] = {
    "exact": {"date": rf"{_DAY}\z", "timestamp_ntz": rf"{_CLOCK}\z", "timestamp": rf"{_CLOCK}Z\z"},
    "lenient": {"date": f"{_ANY_DAY}$", "timestamp_ntz": _ANY_DAY, "timestamp": f"{_ANY_DAY}|-?[0-9]+$"},
    "wire": {
        "date": f"{_DAY}Z?$",
        "timestamp_ntz": f"{_JAVA_CLOCK}Z?$",
        "timestamp": _JAVA_CLOCK + r"(Z|[+-]\d\d(:?\d\d){0,2})$",
    },
}


@dataclass(frozen=True)
class ColumnOptions:
    """The options as they apply to one column. `named` says that the user gave its type."""

    options: ReadOptions
    named: bool = False
    rounds: bool = False
    doubtful_point: bool = False


def parse(text: str, target: T.DataType, rules: ColumnOptions) -> str | None:
    """SQL for the variable `text` as a `target`, or None if text can't be one."""
    if isinstance(target, T.NumericType):
        value = let(plain_number(text, rules.options), lambda plain: number(plain, target, rules))
        doubt = rules.doubtful_point or isinstance(target, T.IntegralType)
        if doubt and not (rules.options.decimal_mark or rules.options.thousands):
            return f"CASE WHEN NOT {matches(text, POINT_OR_THOUSANDS)} THEN {value} END"
        return value
    if isinstance(target, T.BooleanType):
        return (
            f"CASE WHEN {among(f'lower({text})', TRUE)} THEN true WHEN {among(f'lower({text})', FALSE)} THEN false END"
        )
    if isinstance(target, T.DateType | T.TimestampType | T.TimestampNTZType):
        return let(iso_time(text, rules.options), lambda iso: time(iso, target, rules))
    if isinstance(target, T.BinaryType):
        return f"try_to_binary({text}, 'base64')" if rules.named else None
    return None


def canonical(text: str, target: T.DataType, rules: ColumnOptions) -> str | None:
    """A cheap test for text that a plain cast reads exactly. Spark compiles it, unlike what is inside `let`."""
    options = rules.options
    if isinstance(target, T.IntegralType):
        return f"CAST(try_cast({text} AS {target.simpleString()}) AS string) = {text}"
    if isinstance(target, T.DecimalType | T.DoubleType) and options.point == "." and not rules.doubtful_point:
        whole, scale = (target.precision - target.scale, target.scale) if isinstance(target, T.DecimalType) else (8, 7)
        if whole and scale:
            return matches(text, rf"-?(?:0|[1-9][0-9]{{0,{whole - 1}}})(?:\.[0-9]{{1,{scale}}})?")
    if options.date_format or options.timestamp_format:
        return None
    spelled = spelled_as_time(text, target, "exact")
    return spelled and f"{spelled} AND try_cast({text} AS {target.simpleString()}) IS NOT NULL"


def spelled_as_time(text: str, target: T.DataType, strictness: Strictness) -> str | None:
    """The condition that text may be left to Spark's parser, which takes "12:30" too. None if `target` is no time."""
    pattern = _TIME_SPELLINGS[strictness].get(target.simpleString())
    return pattern and f"({text} RLIKE {literal(f'^(?:{pattern})')})"


def wall_clock(micros: str) -> str:
    """Microseconds since 1970 as a timestamp_ntz. Casting a timestamp would bring in the session's zone."""
    return f"(TIMESTAMP_NTZ '1970-01-01 00:00:00' + INTERVAL '0.000001' SECOND * ({micros}))"


def plain_number(text: str, options: ReadOptions) -> str:
    """A number with a point for its decimal mark and no thousands separators; NULL if it has the wrong ones."""
    if options.thousands:
        mark = "[ \u00a0\u202f]" if options.thousands == " " else re.escape(options.thousands)
        grouped = f"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+(?:{re.escape(options.point)}[0-9]*)?"
        text = f"IF({matches(text, grouped)}, {replace(text, mark)}, {text})"
    # Swapping the two marks leaves a stray point as a comma, which no number has.
    return f"translate({text}, ',.', '.,')" if options.point == "," else text


def number(text: str, target: T.DataType, rules: ColumnOptions) -> str:
    """A plainly written number as a `target`. It is unchanged if it prints with the same significant digits."""
    valid = matches(text, NUMBER) + ("" if rules.named else f" AND NOT {matches(text, LEADING_ZERO)}")
    cast = f"try_cast({text} AS {target.simpleString()})"
    if isinstance(target, T.FloatType | T.DoubleType):
        exact = let(cast, lambda value: f"CASE WHEN {_floating_holds(text, value, target, rules)} THEN {value} END")
        short = r"-?(?:0|[1-9][0-9]{0,7})(?:\.[0-9]{1,7})?" if isinstance(target, T.DoubleType) else "0"
        return f"CASE WHEN {matches(text, f'{short}|{NOT_FINITE}')} THEN {cast} WHEN {valid} THEN {exact} END"
    scale = target.scale if isinstance(target, T.DecimalType) else 0
    short = "-?(?:0|[1-9][0-9]*)" + (rf"(?:\.[0-9]{{1,{scale}}})?" if scale else "")
    exact = fixed_point(text, target, "exact", rounds=rules.rounds)
    return f"CASE WHEN {matches(text, short)} THEN {cast} WHEN {valid} THEN {exact} END"


def fixed_point(text: str, target: T.DataType, strictness: Strictness, *, rounds: bool = False) -> str:
    """A number as a decimal or an integer; NULL if it is too large, or would lose digits and `rounds` is not set."""
    kind, scale = target.simpleString(), target.scale if isinstance(target, T.DecimalType) else 0
    wide = f"try_cast({text} AS decimal(38, {scale}))"
    if rounds:
        return f"try_cast({wide} AS {kind})"
    exact = let(wide, lambda value: f"CASE WHEN {_same_digits(text, value)} THEN try_cast({value} AS {kind}) END")
    if strictness == "lenient" and isinstance(target, T.DecimalType):  # the other callers have made such a test
        short = matches(text, rf"-?[0-9]+(?:\.[0-9]{{0,{scale}}})?")
        return f"IF({short}, try_cast({text} AS {kind}), {exact})"
    return exact


def common_decimal(one: T.DataType, other: T.DataType) -> tuple[int, int]:
    """The precision, which may pass 38, and the scale that hold the values of two decimal or integer types."""
    digits = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
    kinds = [k if isinstance(k, T.DecimalType) else T.DecimalType(digits[k.simpleString()], 0) for k in (one, other)]
    scale = max(kind.scale for kind in kinds)
    return scale + max(kind.precision - kind.scale for kind in kinds), scale


def _digits(text: str) -> str:
    return f"btrim({replace(text, '[eE].*|[^0-9]')}, '0')"


def _same_digits(text: str, value: str) -> str:
    return f"{_digits(text)} = {_digits(f'CAST({value} AS string)')}"


def _floating_holds(text: str, value: str, target: T.DataType, rules: ColumnOptions) -> str:
    finite = f"abs({value}) < double('inf')"
    if rules.rounds:
        return finite
    count = f"length({_digits(text)})"
    if isinstance(target, T.FloatType):
        close = f"{count} <= 6 AND abs({value}) > 1.2E-38"
    else:
        # Programs print a double with up to 17 digits, and differ in the last ones. Long ids and large amounts
        # have as many, so these must come back digit for digit.
        printed = f"{count} <= 17 AND (abs({value}) < 1E11 OR {text} RLIKE '[eE]')"
        close = f"({count} <= 15 OR {printed}) AND abs({value}) > 2.3E-308"
    return f"{finite} AND ({close} OR {_same_digits(text, value)})"


def given_formats(options: ReadOptions) -> list[TimeFormat]:
    return [compile_format(given) for given in (options.timestamp_format, options.date_format) if given]


def iso_time(text: str, options: ReadOptions) -> str:
    """A date or time in one of the options' formats as ISO text. Other text is left as it is."""
    formats = given_formats(options)
    cases = " ".join(f"WHEN {matches(text, one.pattern)} THEN {_rearranged(text, one)}" for one in formats)
    return f"CASE {cases} ELSE {text} END" if cases else text


def _rearranged(text: str, form: TimeFormat) -> str:
    part = {name: extract(text, rf"\A{form.pattern}\z", at + 1) for at, name in enumerate(form.parts)}
    if "month_name" in part:
        part["month"] = f"array_position({literal(SHORT_MONTHS)}, lower(left({part['month_name']}, 3)))"
    if "hour12" in part:
        part["hour"] = f"try_cast({part['hour12']} AS int) % 12 + IF(lower({part['half']}) = 'pm', 12, 0)"

    def two(name: str) -> str:
        return f"lpad(CAST({part.get(name, 0)} AS string), 2, '0')"

    pieces = [part["year"], "'-'", two("month"), "'-'", two("day")]
    if "hour" in part:
        pieces += ["' '", two("hour"), "':'", two("minute"), "':'", two("second"), "'.'", part.get("fraction", "'0'")]
        pieces.append(part.get("zone", "''"))
    return f"concat({', '.join(pieces)})"


def time(iso: str, target: T.DataType, rules: ColumnOptions) -> str:
    """ISO text as a date or a timestamp."""
    if isinstance(target, T.DateType):
        day = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ]00:00(?::00(?:[.,]0+)?)?)?"
        return f"CASE WHEN {matches(iso, day)} THEN try_cast(left({iso}, 10) AS date) END"
    valid = matches(iso, ISO.pattern)
    if not rules.rounds:
        valid += f" AND NOT {iso} RLIKE '[.,][0-9]{{6}}0*[1-9]'"
    zone = extract(iso, ISO.pattern, len(ISO.parts))
    wall = f"try_cast(translate({extract(iso, r'^(.{10}(?:.[0-9:.,]+)?)')}, 't,', 'T.') AS timestamp_ntz)"
    if isinstance(target, T.TimestampNTZType):
        return f"CASE WHEN {valid} AND {zone} = '' THEN {wall} END"
    value = let(
        wall,
        lambda clock: let(
            zone,
            lambda offset: (
                f"IF({offset} = '', {in_zone(clock, rules.options.time_zone)}, "
                f"try_cast(concat(CAST({clock} AS string), {offset}) AS timestamp))"
            ),
        ),
    )
    return f"CASE WHEN {valid} THEN {value} END"


def in_zone(wall: str, time_zone: str | None) -> str:
    """The instant of a timestamp_ntz. NULL without a zone, and for a time that its clocks skip or show twice."""
    if time_zone is None:
        return "CAST(NULL AS timestamp)"
    zone = literal(time_zone)

    def instant(utc: str) -> str:
        later = (f"convert_timezone('UTC', {zone}, {utc} + INTERVAL {n} MINUTES) != {wall}" for n in (30, 60, 120))
        once = f"convert_timezone('UTC', {zone}, {utc}) = {wall} AND {' AND '.join(later)}"
        return f"CASE WHEN {once} THEN {at_utc(utc)} END"

    return let(f"convert_timezone({zone}, 'UTC', {wall})", instant)


def at_utc(wall: str) -> str:
    return f"try_cast(concat(CAST({wall} AS string), 'Z') AS timestamp)"
