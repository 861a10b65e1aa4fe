"""A job's stored record: its last runs, and those of each table that it writes. All of it is bounded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from spark_ice.derived.definition import Name
from spark_ice.iceberg.state import TableState
from spark_ice.monitoring.outcomes import UNFINISHED, Failure, Mode, TableRun
from spark_ice.records import keys
from spark_ice.records.model import Record

HEARTBEAT_SECONDS = 60
_RUNS, _FAILED_RUNS = 20, 10
_ENTRIES, _FAILED_ENTRIES = 5, 1
_TABLES, _INPUTS = 1000, 10

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class RunEntry:
    """`seen_ms` is when it ended, or last said that it was running. One that `is_part` says nothing of the whole."""

    id: str
    started_ms: int
    seen_ms: int
    status: Literal["running", "ok", "failed"]
    rows: int = 0
    token: str | None = None
    failure: Failure | None = None
    is_part: bool = False


@dataclass(frozen=True)
class TableEntry:
    at_ms: int
    mode: Mode
    rows: int = 0
    quarantined: int = 0
    seconds: float = 0
    failure: Failure | None = None


@dataclass(frozen=True)
class TableHistory:
    """`entries` are newest first. The counts are since the record began."""

    name: Name
    entries: tuple[TableEntry, ...] = ()
    inputs: tuple[str, ...] = ()
    succeeded_ms: int | None = None
    rows: int = 0
    failures: int = 0

    def adding(self, run: TableRun, at_ms: int) -> TableHistory:
        entry = TableEntry(at_ms, run.mode, run.rows, run.quarantined, run.seconds, run.failure)
        repeats = run.mode in ("noop", "skipped", "removed") and self.entries and self.entries[0].mode == run.mode
        entries = (entry, *self.entries[bool(repeats) :])
        return TableHistory(
            self.name,
            _newest(entries, _ENTRIES, _FAILED_ENTRIES, lambda one: one.mode == "failed"),
            (run.inputs[:_INPUTS] or self.inputs) if run.mode in ("loaded", "streamed") else self.inputs,
            self.succeeded_ms if run.mode in (*UNFINISHED, "removed") else at_ms,
            self.rows + run.rows,
            self.failures + (run.mode == "failed"),
        )


@dataclass(frozen=True)
class JobRecord(Record):
    """`runs` are newest first. The counts are since the record began."""

    job: str
    kind: str
    freshness_ms: int | None = None
    runs: tuple[RunEntry, ...] = ()
    tables: tuple[TableHistory, ...] = ()
    succeeded_ms: int | None = None
    successes: int = 0
    failures: int = 0

    @classmethod
    def of(cls, state: TableState) -> JobRecord | None:
        return cls.find(state.properties, keys.RUNS)

    def with_run(self, run: RunEntry) -> JobRecord:
        runs = sorted((run, *(one for one in self.runs if one.id != run.id)), key=lambda one: -one.started_ms)
        return replace(
            self,
            runs=_newest(runs, _RUNS, _FAILED_RUNS, lambda one: one.status == "failed"),
            succeeded_ms=run.seen_ms if run.status == "ok" and not run.is_part else self.succeeded_ms,
            successes=self.successes + (run.status == "ok"),
            failures=self.failures + (run.status == "failed"),
        )

    def with_tables(self, runs: Mapping[Name, TableRun], at_ms: int, *, is_all: bool) -> JobRecord:
        """`is_all`: the whole job has succeeded, so nothing is left to say of a table that it no longer writes."""
        known = {one.name: one for one in self.tables}
        new = [known.get(name, TableHistory(name)).adding(run, at_ms) for name, run in runs.items()]
        rest = [one for one in self.tables if one.name not in runs]
        kept = [one for one in rest if not (is_all and one.entries[0].mode in (*UNFINISHED, "removed"))]
        return replace(self, tables=(*new, *kept)[:_TABLES])


def _newest(entries: Sequence[Entry], most: int, failures: int, failed: Callable[[Entry], bool]) -> tuple[Entry, ...]:
    """The last failures stay longer, or a job that runs each minute would show nothing of the night."""
    bad = [at for at, entry in enumerate(entries) if failed(entry)][:failures]
    return tuple(entry for at, entry in enumerate(entries) if at < most or at in bad)
