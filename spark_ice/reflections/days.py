"""What can be said about a timestamp from its day alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from spark_ice.engine.catalyst.expressions import Catalyst, ColumnSet, Expr, Index, days_are_unbroken

_LONGER_THAN_A_DAY = ("WEEK", "MONTH", "MON", "MM", "QUARTER", "YEAR", "YYYY", "YY")
_A_DAY = ("DAY", "DD")
_DATE_PATTERN = re.compile(r"(?:[yMLdDEQq0-9\-/.,:_ ]|'[^']*')+")
# For each comparison that is constant over a day when its bound starts one, the side that the timestamp is on.
_SIDES = {"GreaterThanOrEqual": 0, "LessThan": 0, "LessThanOrEqual": 1, "GreaterThan": 1}


class Days:
    """`dimensions` pairs the expression of each dimension with the reflection's column for it."""

    def __init__(self, catalyst: Catalyst, dimensions: Sequence[tuple[Expr, Expr]], zone: str) -> None:
        self._catalyst = catalyst
        self._zone = zone
        self._dates = [
            (item.children[0], column)
            for item, column in dimensions
            if item.kind == "Cast" and item.type == "date" and item.children[0].type.startswith("timestamp")
        ]
        self._starts = [
            (item.children[1], column)
            for item, column in dimensions
            if item.kind == "TruncTimestamp" and _level(item) in _A_DAY
        ]
        self._date_index = Index(catalyst, [timestamp for timestamp, _ in self._dates])
        self._start_index = Index(catalyst, [timestamp for timestamp, _ in self._starts])

    def translate(self, item: Expr) -> Expr | None:
        """The same value from the reflection's columns, if `item` depends on a timestamp only through its day."""
        if self._starts and item.kind == "TruncTimestamp" and _level(item) in _A_DAY + _LONGER_THAN_A_DAY:
            return self._from_start(item, item.children[1])
        if self._starts and item.kind == "DateFormatClass" and _DATE_PATTERN.fullmatch(item.children[1].text or ""):
            return self._from_start(item, item.children[0])
        if self._starts and item.kind == "FromUnixTime" and _DATE_PATTERN.fullmatch(item.children[1].text or ""):
            seconds = item.children[0]
            if seconds.kind in ("UnixTimestamp", "ToUnixTimestamp") and seconds.children[0].type == "timestamp":
                return self._from_start(item, seconds.children[0])
        if self._dates and item.kind in ("IsNull", "IsNotNull"):
            position = self._date_index.find(item.children[0])
            return None if position is None else item.replacing(item.children[0], self._dates[position][1])
        if self._dates and (side := _SIDES.get(item.kind)) is not None:
            return self._compared(item, item.children[side], item.children[1 - side])
        return None

    def explain(self, column: Expr) -> str | None:
        if self._date_index.find(column) is None:
            return None
        return f"it keeps {column} by day in the time zone {self._zone}, and the query needs more than that"

    def _from_start(self, item: Expr, timestamp: Expr) -> Expr | None:
        position = self._start_index.find(timestamp)
        if position is None or item.zone != self._zone:
            return None
        start = self._starts[position][1]
        is_the_start = item.kind == "TruncTimestamp" and _level(item) in _A_DAY
        return start if is_the_start else item.replacing(timestamp, start)

    def _compared(self, item: Expr, timestamp: Expr, bound: Expr) -> Expr | None:
        position = self._date_index.find(timestamp)
        if position is None or (timestamp.type == "timestamp" and not self._unbroken):
            return None
        date = self._dates[position][1]
        if bound.kind == "Cast" and bound.children[0].type == "date" and not bound.children[0].has_aggregate:
            starts_a_day = bound.reads_only(self._nothing) and (bound.type != "timestamp" or bound.zone == self._zone)
        else:
            starts_a_day = bound.is_constant_equal_to(bound.cast_like(date, self._zone).cast_like(bound, self._zone))
        return item.replacing(timestamp, date.cast_like(timestamp, self._zone)) if starts_a_day else None

    @cached_property
    def _unbroken(self) -> bool:
        return days_are_unbroken(self._catalyst, self._zone)

    @cached_property
    def _nothing(self) -> ColumnSet:
        return self._catalyst.column_set([])


def _level(truncation: Expr) -> str:
    return (truncation.children[0].text or "").upper()
