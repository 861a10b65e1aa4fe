"""Date and time formats as regular expressions.

Spark's own format parser depends on session settings, and under some of them it takes 31/02 or ignores trailing text.
"""

from __future__ import annotations

import datetime as dt
import re
from dataclasses import dataclass

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
SHORT_MONTHS = [month[:3] for month in MONTHS]
_ZONE = r"Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?"
_ONE_OR_TWO = "[0-9]{1,2}"
_LETTERS = {
    "yyyy": ("year", "[0-9]{4}"),
    **dict.fromkeys(("M", "MM"), ("month", _ONE_OR_TWO)),
    **dict.fromkeys(("MMM", "MMMM"), ("month_name", "(?i:" + "|".join(f"{m}|{m[:3]}" for m in MONTHS) + ")")),
    **dict.fromkeys(("d", "dd"), ("day", _ONE_OR_TWO)),
    **dict.fromkeys(("H", "HH"), ("hour", _ONE_OR_TWO)),
    **dict.fromkeys(("h", "hh"), ("hour12", "1[0-2]|0?[1-9]")),
    "a": ("half", "[AaPp][Mm]"),
    "mm": ("minute", "[0-9]{2}"),
    "ss": ("second", "[0-9]{2}"),
    **dict.fromkeys(("S" * n for n in range(1, 10)), ("fraction", "[0-9]+")),
    **dict.fromkeys(("X", "XX", "XXX", "Z"), ("zone", _ZONE)),
}
_DAYS = (
    *(order.replace("/", mark) for mark in "/.- " for order in ("dd/MM/yyyy", "MM/dd/yyyy", "yyyy/MM/dd")),
    *("d MMM yyyy", "d-MMM-yyyy", "d/MMM/yyyy", "d. MMM yyyy", "d MMM, yyyy", "MMM d, yyyy", "MMM d yyyy", "yyyyMMdd"),
)
_TIMES = ("HH:mm", "HH:mm:ss", "HH:mm:ss.SSS", "h:mm a", "h:mm:ss a", "h:mm:ss.SSS a", "h:mma", "h:mm:ssa", "HHmmss")
_CLOCKS = ("", *(gap + time + zone for gap in (" ", "T", ", ") for time in _TIMES for zone in ("", "XXX", " XXX")))
_TOKEN = re.compile(r"'([^']*)'|(([A-Za-z])\3*)|(.)", re.DOTALL)


@dataclass(frozen=True)
class TimeFormat:
    """A pattern that Java and Python both take, and the part of a time that each of its groups holds."""

    pattern: str
    parts: tuple[str, ...]

    def read(self, text: str) -> dict[str, str] | None:
        """The parts of a text that is in this format."""
        found = re.fullmatch(self.pattern, text)
        return dict(zip(self.parts, found.groups(), strict=True)) if found else None


ISO = TimeFormat(
    r"([0-9]{4})-([0-9]{2})-([0-9]{2})"
    rf"(?:[Tt ]([0-9]{{2}}):([0-9]{{2}})(?::([0-9]{{2}})(?:[.,]([0-9]+))?)? ?({_ZONE})?)?",
    ("year", "month", "day", "hour", "minute", "second", "fraction", "zone"),
)


def compile_format(text: str) -> TimeFormat:
    """A format in Spark's letters, such as `dd/MM/yyyy HH:mm`. Raises ValueError for one that would need a guess."""
    tokens = _TOKEN.findall(text)
    # Without separators between the numbers, only fixed widths tell them apart.
    packed = re.search(r"yM|Md|dM|My|dy|dH|Hm|hm", text)
    pattern, parts = "", []
    for quoted, letters, _, other in tokens:
        if not letters or letters == "T":
            pattern += re.escape(quoted or letters or other)
        elif letters in _LETTERS:
            part, digits = _LETTERS[letters]
            pattern += "([0-9]{2})" if packed and digits == _ONE_OR_TWO else f"({digits})"
            parts.append(part)
        else:
            raise ValueError(f"{letters!r} in {text!r} is not one of yyyy, MM, MMM, dd, HH, hh, a, mm, ss, SSS, XXX")
    found = {part.removesuffix("_name") for part in parts}
    if not {"year", "month", "day"} <= found or len(found) < len(parts):
        raise ValueError(f"{text!r} must have the year (yyyy), the month (MM) and the day (dd), each once")
    if ("hour12" in found) != ("half" in found):
        raise ValueError(f"{text!r} must have both hh and a (AM or PM), or HH for hours up to 23")
    if found & {"minute", "second", "fraction", "zone"} and not found & {"hour", "hour12"}:
        raise ValueError(f"{text!r} has a part of a time of day, but no hour (HH)")
    return TimeFormat(pattern, tuple(parts))


def fitting_formats(value: str) -> list[str]:
    """The usual formats in which this text is a real date or time. There are two if day and month could be swapped."""
    days = (form for form in _DAYS if re.match(compile_format(form).pattern, value))
    fitting = {}
    for form in (day + clock for day in days for clock in _CLOCKS):
        compiled = compile_format(form)
        if (part := compiled.read(value)) and why_unreal(part) is None:
            fitting[compiled.parts] = form
    return list(fitting.values())


def why_unreal(part: dict[str, str]) -> str | None:
    """What keeps these parts from being a date or a time of the calendar."""
    month = part.get("month") or SHORT_MONTHS.index(part["month_name"][:3].lower()) + 1
    hour, minute, second = (int(part.get(name) or 0) for name in ("hour", "minute", "second"))
    try:
        dt.date(int(part["year"]), int(month), int(part["day"])), dt.time(hour, minute, second)
    except ValueError as error:
        return str(error)
    return None
