"""When a job's next run is due."""

from __future__ import annotations

import datetime as dt
import threading
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_LONGEST_SLEEP = 30.0


def checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is no time zone. Write one such as 'Europe/Oslo'") from None
    return name


def checked_cron(text: str) -> str:
    try:
        next_time(text, None, dt.datetime.now(dt.timezone.utc))
    except (CronSimError, StopIteration) as wrong:
        problem = str(wrong).lower() or "it never comes"
        raise ValueError(f"{text!r} is no cron schedule ({problem}). Write five fields, as in '30 6 * * *'") from None
    return text


def next_time(cron: str, zone: str | None, after: dt.datetime) -> dt.datetime:
    """In UTC, where a difference of two times is right across a change of the clocks."""
    due = next(CronSim(cron, after.astimezone(ZoneInfo(zone) if zone else dt.timezone.utc)))
    return due.astimezone(dt.timezone.utc)


def sleep_until(due: dt.datetime, stop: threading.Event) -> None:
    """It looks at the clock again and again, since the machine may be suspended or the clock be set."""
    while (left := (due - dt.datetime.now(dt.timezone.utc)).total_seconds()) > 0 and not stop.is_set():
        stop.wait(min(left, _LONGEST_SLEEP))
