"""Says why a value was refused, and which option settles it."""

from __future__ import annotations

import re
import shlex

from pyspark.sql import types as T

from spark_ice.decoding import scalars
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.time_formats import ISO, SHORT_MONTHS, fitting_formats, why_unreal

MISSING = r"(?i:n/?a|n\.a\.|null|none|nil|nan|nat|missing|unknown|\\N|-+|\?|\.|#[A-Z/0]+[!?]?)"
_MONTH = "(?i:" + "|".join(SHORT_MONTHS) + ")[a-zA-Z]*"
SPELLED_DATE = (
    r"(?:[0-9]{1,2}[./-][0-9]{1,2}[./-](?:[0-9]{4}|[0-9]{2})|[0-9]{4}[./-][0-9]{1,2}[./-][0-9]{1,2}"
    f"|[0-9]{{1,2}}[ -]{_MONTH}[ -][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})(?:[ T,]+[0-9]{{1,2}}:.*)?"
)
_GROUPED = "[0-9]{1,3}(?:[,.' \u00a0\u202f][0-9]{3})+(?:[.,][0-9]+)?"
_AMOUNT = f"(?:{_GROUPED}|[0-9]+(?:[.,][0-9]+)?)"
SPELLED_NUMBER = f"[+\u2212-]?{_AMOUNT}|{_AMOUNT}-|\\({_AMOUNT}\\)"


def type_flag(column: str, kind: str) -> str:
    return "--type " + shlex.quote(f"{column}={kind}")


def cause(value: str, column: str, target: T.DataType, options: ReadOptions) -> str:
    """The end of a sentence that starts with the value."""
    kind = target.simpleString()
    if not value or re.fullmatch(MISSING, value):
        noun = "number" if isinstance(target, T.NumericType) else kind
        return f"is not a {noun}. If it stands for a missing value, pass --null {shlex.quote(value)} to load a null."
    if isinstance(target, T.NumericType):
        return _number_cause(value, column, target, options)
    if isinstance(target, T.DateType | T.TimestampType | T.TimestampNTZType):
        return _time_cause(value, column, target, options)
    if isinstance(target, T.BooleanType):
        return f"is no boolean ({', '.join(scalars.TRUE)}; {', '.join(scalars.FALSE)}). Fix it, or pass it to --null."
    return f"is no {kind}. Fix it, or pass it to --null."


def _number_cause(value: str, column: str, target: T.DataType, options: ReadOptions) -> str:
    kind = target.simpleString()
    plain = value.translate(str.maketrans(",.", ".,")) if options.point == "," else value
    if re.fullmatch(scalars.POINT_OR_THOUSANDS, value) and not (options.decimal_mark or options.thousands):
        return (
            "may have a decimal point or a thousands separator. Pass --decimal-mark . or --thousands . to say which "
            f"(and --round {shlex.quote(column)} if it may be rounded to {kind})."
        )
    if re.fullmatch(scalars.NUMBER, plain):
        if re.fullmatch(scalars.LEADING_ZERO, plain):
            return f"would lose its leading zeros. Load it into a string column, or pass {type_flag(column, kind)}."
        if abs(float(plain)) >= _limit(target):
            return f"is too large for {kind}. Widen the column."
        return (
            f"would be rounded in {kind}. Use a type that holds it, or allow that with --round {shlex.quote(column)}."
        )
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", value) and options.point == ".":
        return "may have a decimal comma or a thousands separator. Pass --decimal-mark , or --thousands , to say which."
    if grouped := re.fullmatch(r"[+-]?[1-9][0-9]{0,2}([,.'\s])[0-9]{3}(?:\1[0-9]{3})*(?:([.,])[0-9]+)?", value):
        mark = f" --decimal-mark {grouped[2]}" if grouped[2] else ""
        return f"has thousands separators. Pass --thousands {shlex.quote(grouped[1].strip() or ' ')}{mark} to read it."
    if marked := re.fullmatch(r"[+-]?[0-9]*([.,])[0-9]+", value):
        return f"has {marked[1]!r} as its decimal mark, not {options.point!r}. Pass --decimal-mark {marked[1]} for it."
    return (
        "is not a plain number such as -1234.5. Fix it, or pass it to --null if it stands for a missing value. "
        "For a row of units or totals, see --header-line with --columns, and --footer-lines."
    )


def _limit(target: T.DataType) -> float:
    if isinstance(target, T.DecimalType):
        return float(10 ** (target.precision - target.scale))
    return {"int": 2.0**31, "bigint": 2.0**63, "float": 3.4e38}.get(target.simpleString(), float("inf"))


def _time_cause(value: str, column: str, target: T.DataType, options: ReadOptions) -> str:
    flag = "--date-format" if isinstance(target, T.DateType) else "--timestamp-format"
    forms = [*scalars.given_formats(options), ISO]
    part = next(filter(None, (form.read(value) for form in forms)), None)
    if part is None:
        return _format_cause(value, flag)
    if error := why_unreal(part):
        return f"is not a real date or time ({error}). Check {flag}, or pass the value to --null."
    if isinstance(target, T.DateType):
        return "has a time of day or a zone, which a date column would drop. Load it into a timestamp column."
    if (part.get("fraction") or "")[6:].strip("0") and column not in options.round:
        return f"is finer than the microseconds of a timestamp. Pass --round {shlex.quote(column)} to cut the rest off."
    if part.get("zone"):
        if isinstance(target, T.TimestampNTZType):
            return "has a zone, which a timestamp_ntz column would drop. Load it into a timestamp column."
        return "has an offset that does not exist. Fix it."
    if options.time_zone:
        return f"is skipped or repeated by a clock change in {options.time_zone}. Write it with its offset."
    return "has no time zone, and the column holds instants. Pass the zone, such as --time-zone UTC."


def _format_cause(value: str, flag: str) -> str:
    forms = fitting_formats(value)
    if len(forms) > 1:
        flags = " or ".join(f"{flag} {shlex.quote(form)}" for form in forms)
        return f"may have the day or the month first. Pass {flags}."
    not_iso = "is not written like 2024-01-31 or 2024-01-31T09:30:00Z"
    if forms:
        return f"{not_iso}. Pass its format: {flag} '{forms[0]}'."
    if re.match(r"[0-9]{1,2}([./ -])(?:[0-9]{1,2}|[A-Za-z]+)\1[0-9]{2}(?![0-9])", value):
        return f"has a year of two digits, so its century is unknown and no {flag} reads it. Export it with four."
    return f"{not_iso}, and is no real date in any usual format. Fix it, or spell out its format with {flag}."
