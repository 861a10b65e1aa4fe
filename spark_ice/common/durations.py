"""Ages as job files and flags write them: `30s`, `5 minutes`, `12h`, `7 days`."""

from __future__ import annotations

import datetime as dt
import re

from spark_ice.errors import UsageError

_UNITS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400, "w": 604800, "week": 604800}
_WRITTEN_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*")

Age = dt.timedelta | str
"""A timedelta, or text such as `7d`."""


def parse_duration(value: object) -> dt.timedelta:
    """A bare number is refused, since nothing says what it counts."""
    if isinstance(value, dt.timedelta):
        return value
    if isinstance(value, str) and (found := _DURATION.fullmatch(value.lower())):
        unit = _UNITS.get(found[2]) or _UNITS.get(found[2].removesuffix("s"))
        if unit and float(found[1]) * unit < dt.timedelta.max.total_seconds():
            return dt.timedelta(seconds=float(found[1]) * unit)
    raise UsageError(f"{value!r} is not a duration. Write a number and a unit, such as '30s', '5m', '12h' or '7d'.")


def duration_text(span: dt.timedelta) -> str:
    """In the largest unit that is exact, as `parse_duration` reads it."""
    total = span // dt.timedelta(milliseconds=1)
    unit, size = next((unit, size) for unit, size in _WRITTEN_UNITS if total % size == 0)
    return f"{total // size}{unit}" if total else "0s"
