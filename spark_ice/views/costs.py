"""Weighs a catch-up against a rebuild, from the sizes of files and the view's own past runs."""

from __future__ import annotations

from dataclasses import dataclass, replace

from spark_ice.changes import SMALL_TABLE_ROWS
from spark_ice.iceberg.state import TableState
from spark_ice.records import keys
from spark_ice.records.model import Record

# Guesses that hold only until the view has run that way once.
_ROWS_A_SECOND = 2_500_000
_SECONDS_A_REBUILD, _SECONDS_A_PART, _SECONDS_A_CHANGED_SCAN = 0.7, 0.8, 0.6
_CHANGED_ROW_WEIGHT = 2
_WITHOUT_STATES = 0.7
"""The share of a build with state tables that a plain rebuild is taken to need."""
_FADING = 0.97
"""Each rebuild lessens the last catch-up's time, so that one slow run does not rule catch-ups out for good."""


@dataclass(frozen=True)
class Work:
    """The rows that a rebuild scans, and those in the changed files that a catch-up scans."""

    rows: int
    changed_rows: int
    changed_scans: int
    parts: int

    @property
    def is_weighed(self) -> bool:
        return self.rows >= SMALL_TABLE_ROWS


@dataclass(frozen=True)
class Timings(Record):
    """The last rebuild's time for each row, and the last catch-up's time besides that of its changed rows."""

    definition: str = ""
    seconds_a_row: float | None = None
    catch_up_seconds: float | None = None

    @classmethod
    def of(cls, view: TableState | None, definition: str) -> Timings:
        found = cls.find(view.properties, keys.TIMINGS) if view else None
        return found if found and found.definition == definition else cls(definition)

    def rebuild(self, work: Work) -> float:
        return _SECONDS_A_REBUILD + work.rows * self._rate

    def catch_up(self, work: Work) -> float:
        guess = _SECONDS_A_PART * work.parts + _SECONDS_A_CHANGED_SCAN * work.changed_scans
        return (guess if self.catch_up_seconds is None else self.catch_up_seconds) + self._changed(work)

    def after_rebuild(self, work: Work, seconds: float, *, with_states: bool = False) -> Timings:
        rate = max(seconds * (_WITHOUT_STATES if with_states else 1) - _SECONDS_A_REBUILD, 0) / work.rows
        faded = self.catch_up_seconds and round(self.catch_up_seconds * _FADING, 3)
        return replace(self, seconds_a_row=rate, catch_up_seconds=faded)

    def after_catch_up(self, work: Work, seconds: float) -> Timings:
        return replace(self, catch_up_seconds=round(max(seconds - self._changed(work), 0), 2))

    @property
    def _rate(self) -> float:
        return 1 / _ROWS_A_SECOND if self.seconds_a_row is None else self.seconds_a_row

    def _changed(self, work: Work) -> float:
        return _CHANGED_ROW_WEIGHT * work.changed_rows * self._rate
