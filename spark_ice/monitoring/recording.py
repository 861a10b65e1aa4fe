"""Writes one run into its job's record. Nothing here ever fails the job."""

from __future__ import annotations

import datetime as dt
import logging
import re
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from spark_ice.config import redact
from spark_ice.derived.definition import absolute, relative
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, TableNotFound, UsageError
from spark_ice.iceberg.properties import DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX
from spark_ice.iceberg.state import TableState, millis, now_ms
from spark_ice.monitoring import history
from spark_ice.monitoring.history import JobRecord, RunEntry
from spark_ice.monitoring.outcomes import Failure, TableRun, together
from spark_ice.names import TableName, split
from spark_ice.operations import definition
from spark_ice.records import keys
from spark_ice.records.model import Record, digest

log = logging.getLogger(__name__)
Kept = TypeVar("Kept", bound=Record)
_PROPERTIES = {
    "comment": "A record of the kit's; see spark-ice status and spark-ice suggest",
    DELETE_AFTER_COMMIT: "true",
    PREVIOUS_VERSIONS_MAX: "5",
}


def record_table(engine: Engine, job: str) -> TableHandle:
    """Each job has its own, so that no two contend. The name is one that any catalog takes."""
    catalogs, current = engine.iceberg_catalogs(), engine.setting("spark.sql.defaultCatalog") or "spark_catalog"
    plain = re.sub(r"[^a-z0-9_]", "_", job.lower())[:80]
    name = plain if plain == job else f"{plain}_{digest(job)[:8]}"
    catalog = current if current in catalogs or not catalogs else catalogs[0]
    return TableHandle(engine, TableName(catalog, (keys.RUNS_NAMESPACE,), name))


def update_record(engine: Engine, name: str, key: str, blank: Kept, change: Callable[[Kept], Kept]) -> None:
    """Commit a change to the record that its table has under `key`. A missing table is made with the `blank` one."""
    table = record_table(engine, name)

    def plan(state: TableState) -> Edit:
        if (before := blank.find(state.properties, key)) is None:
            raise UsageError(f"{table.name} exists and has no record of this kind. Give the job another name.")
        return Edit(properties={key: change(before).text()})

    try:
        table.edit(plan)
    except TableNotFound:
        definition.create(table, "unused boolean", properties={**_PROPERTIES, key: blank.text()}, if_not_exists=True)
        table.edit(plan)


def recorded_tables(engine: Engine, job: str) -> list[TableName]:
    """The tables that the job's earlier runs wrote; none if its record can't be read."""
    table = record_table(engine, job)
    try:
        record = JobRecord.of(table.load().state)
    except SparkIceError:
        return []
    return [absolute(one.name, table.name) for one in (record.tables if record else ())]


class Recording:
    """While the run lasts, it says so each minute. So a reader can tell one that was killed.

    A run that is `continuous` never ends well, so each such minute counts as a success. `is_whole` is false for a run
    of a part of the job.
    """

    def __init__(
        self,
        engine: Engine,
        job: str,
        kind: str,
        *,
        freshness: dt.timedelta | None,
        token: str | None,
        continuous: bool,
        is_whole: bool,
    ) -> None:
        self._engine, self._continuous, self._is_whole = engine, continuous, is_whole
        self._blank = JobRecord(job, kind, None if freshness is None else millis(freshness))
        self._run = RunEntry(
            uuid.uuid4().hex[:12], now_ms(), now_ms(), "running", 0, token and token[:200], None, not is_whole
        )
        self._unwritten: dict[str, TableRun] = {}
        self._lock, self._ended, self._has_warned = threading.Lock(), threading.Event(), False
        self._has_reported = False
        self._heart = threading.Thread(target=self._beat, name="spark-ice-record", daemon=True)

    def announce(self) -> None:
        with suppress(SparkIceError):  # its first run warns
            update_record(self._engine, self._blank.job, keys.RUNS, self._blank, self._as_stated)

    def begin(self) -> None:
        self._write(alive=False)
        self._heart.start()

    def report(self, run: TableRun) -> None:
        with self._lock:
            self._unwritten[run.table] = together(self._unwritten.get(run.table), run)
            self._run = replace(self._run, rows=self._run.rows + run.rows)
            is_first, self._has_reported = not self._has_reported, True
        if is_first and self._continuous and not run.failure:  # or a kill would leave the job without its table
            self._write(alive=True)

    def end(self, failure: Failure | None) -> None:
        self._ended.set()
        self._heart.join()
        self._run = replace(self._run, status="failed" if failure else "ok", failure=failure)
        self._write(alive=False)

    def _beat(self) -> None:
        while not self._ended.wait(history.HEARTBEAT_SECONDS):
            self._write(alive=self._continuous)

    def _write(self, *, alive: bool) -> None:
        with self._lock:
            run, tables, self._unwritten = replace(self._run, seen_ms=now_ms()), self._unwritten, {}
        try:
            self._commit(record_table(self._engine, self._blank.job), run, tables, alive)
        except Exception as failure:
            with self._lock:
                for name, later in self._unwritten.items():
                    tables[name] = together(tables.get(name), later)
                self._unwritten = tables
            if not self._has_warned:
                log.warning("This run is not recorded in the lake, and goes on: %s", redact(str(failure)))
            self._has_warned = True

    def _commit(self, table: TableHandle, run: RunEntry, tables: dict[str, TableRun], alive: bool) -> None:
        named = {relative(split(name), table.name): one for name, one in tables.items()}

        def changed(before: JobRecord) -> JobRecord:
            # After a failure, a stream that is still running may only be trying the same batch again.
            last = next((one.status for one in before.runs if one.id != run.id), "ok")
            is_well = alive and (self._has_reported or last == "ok")
            is_all = self._is_whole and (is_well or run.status == "ok")
            record = self._as_stated(before.with_run(run).with_tables(named, run.seen_ms, is_all=is_all))
            return replace(record, succeeded_ms=run.seen_ms) if is_well else record

        update_record(self._engine, self._blank.job, keys.RUNS, self._blank, changed)

    def _as_stated(self, record: JobRecord) -> JobRecord:
        return replace(record, kind=self._blank.kind, freshness_ms=self._blank.freshness_ms)
