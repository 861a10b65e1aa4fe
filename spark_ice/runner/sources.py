"""The loads and streams that feed a pipeline. They run side by side, before its models."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from spark_ice.common.results import counted
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError, SparkIceError, SparkStopped, TableNotFound
from spark_ice.lake import Lake
from spark_ice.loading.load import foresee
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.monitoring.outcomes import TableRun, beside, failed, together
from spark_ice.names import TableName, quote
from spark_ice.operations.catalog import list_tables
from spark_ice.operations.definition import as_struct
from spark_ice.pipelines.rehearsal import Foreseen
from spark_ice.records import keys
from spark_ice.runner.job import Context
from spark_ice.runner.kinds.debezium import DebeziumJob
from spark_ice.runner.kinds.load import LoadJob
from spark_ice.runner.kinds.stream import StreamJob

SourceJob = LoadJob | StreamJob | DebeziumJob
_Forecast = tuple[dict[TableName, Foreseen], list[TableRun], dict[TableName, str]]


class Sources:
    """`lacking` are the tables of those that have failed, each with the reason for a model's result."""

    def __init__(self, jobs: Sequence[SourceJob], lake: Lake, engine: Engine, models: Collection[TableName]) -> None:
        self._jobs, self._engine, self._models = jobs, engine, models
        self._lake = Lake(engine.spark) if jobs else lake
        self._declared = [[engine.resolve(name) for name in job.written_tables(self._lake)] for job in jobs]
        self.declared = {name for names in self._declared for name in names}
        if both := self.declared.intersection(models):
            raise ConfigError(f"{both.pop()} is both a source's table and a model. Nothing was run.")
        self.lacking: dict[TableName, str] = {}
        self._ran: set[int] = set()
        self._outcomes, self._lock = dict[str, TableRun](), threading.Lock()

    def tables(self) -> set[TableName]:
        return {name for at in range(len(self._jobs)) for name in self._tables_of(at)}

    def missing(self) -> set[TableName]:
        return {name for name in self.declared if self._engine.find(name) is None}

    def foresee(self, chosen: Collection[TableName]) -> _Forecast:
        """Each table as a run of the chosen would leave it; what that would do; and those that it would fail on."""
        tables, runs, lacking = dict.fromkeys(self.tables(), Foreseen()), list[TableRun](), {}
        for at, job in enumerate(self._jobs):
            for name in (name for name in self._tables_of(at) if name in chosen):
                try:
                    found, run = self._foreseen(job, TableHandle(self._engine, name))
                    tables[name] = Foreseen(tables[name].schema or found.schema, tables[name].changes or found.changes)
                except SparkIceError as failure:
                    run, lacking[name] = failed(name, failure), f"{name} failed"
                runs.append(beside(next((one for one in runs[::-1] if one.table == run.table), None), run))
        return tables, runs, lacking

    def excusing(self, run: TableRun) -> TableRun:
        """In a dry run, an unknown table is no fault where a topic that matches a pattern may yet make it."""
        unknown = re.search(r"The table or view (`.*?`) cannot be found", run.reason) if run.failure else None
        if unknown and self._engine.resolve(unknown[1]).parts[:-1] in (place for _, place in self._open_ended()):
            return TableRun(run.table, "skipped", f"Debezium has not made {self._engine.resolve(unknown[1])} yet")
        return run

    def run(
        self,
        chosen: Collection[TableName],
        context: Context,
        upkeep: Upkeep | None,
        workers: int,
        began: Callable[[str], None],
        ended: Callable[[TableRun], None],
        *,
        all_of: bool,
    ) -> None:
        """Those with a chosen table, or `all_of` them, unless they have run."""

        def one(at: int) -> None:
            for name in self._declared[at]:
                began(str(name))
            for run in self._run(at, context, upkeep):
                with self._lock:  # several sources may fill one table
                    self._outcomes[run.table] = outcome = beside(self._outcomes.get(run.table), run)
                    ended(outcome)

        waiting = (at for at in range(len(self._jobs)) if at not in self._ran)
        due = [at for at in waiting if all_of or any(name in chosen for name in self._tables_of(at))]
        self._ran.update(due)
        with ThreadPoolExecutor(workers, "spark-ice-source") as pool:
            list(pool.map(one, due))

    def _run(self, at: int, context: Context, upkeep: Upkeep | None) -> list[TableRun]:
        job, runs, began = self._jobs[at], dict[str, TableRun](), time.monotonic()

        def report(run: TableRun) -> None:
            runs[run.table] = together(runs.get(run.table), run)

        if isinstance(job, DebeziumJob):
            job = job.model_copy(update={"trigger": "available_now"})
        try:  # on a session of its own, since a load may change a setting for a moment
            with Lake(self._engine.fork().spark) as lake:
                job.run(lake, replace(context, then=lambda: None, report=report, token=None))
        except SparkStopped:
            raise
        except Exception as failure:
            if not (names := self._tables_of(at)):
                raise
            self.lacking |= {name: f"{name} failed" for name in names}
            runs |= {str(name): failed(name, failure) for name in names}
        for name in self._tables_of(at):
            run = runs.setdefault(str(name), TableRun(str(name), "noop", "nothing new"))
            if isinstance(job, LoadJob) and (run.mode == "loaded" or run.rows):
                try_upkeep(TableHandle(self._engine, name), upkeep)
        return [replace(run, seconds=round(time.monotonic() - began, 3)) for run in runs.values()]

    def _foreseen(self, job: SourceJob, table: TableHandle) -> tuple[Foreseen, TableRun]:
        name, exists = str(table.name), table.find() is not None
        if isinstance(job, LoadJob):
            if not (exists or job.create):
                raise TableNotFound(f"The table {name} does not exist. Set create = true to make it.", table=name)
            files, schema = foresee(table, job.files, job.request())
            run = (
                TableRun(name, "loaded", counted(files, "new file")) if files else TableRun(name, "noop", "nothing new")
            )
            return Foreseen(schema, bool(files)), run
        declared = job.columns if isinstance(job, StreamJob) and (job.evolve or not exists) else None
        schema = as_struct(self._engine, declared) if declared else None
        return Foreseen(schema, True), TableRun(name, "streamed", "whatever has arrived")

    def _open_ended(self) -> list[tuple[int, tuple[str, ...]]]:
        jobs = enumerate(self._jobs)
        return [
            (at, self._engine.namespace(job.namespace))
            for at, job in jobs
            if isinstance(job, DebeziumJob) and job.source.topic_pattern
        ]

    def _tables_of(self, at: int) -> list[TableName]:
        """With a pattern of topics, these are also the targets of change events that its namespace has by now."""
        names = list(self._declared[at])
        for namespace in (namespace for index, namespace in self._open_ended() if index == at):
            there = list_tables(self._engine, quote(*namespace)) if self._engine.has_namespace(namespace) else []
            tables = (self._engine.find(name) for name in there if name not in self._models and name not in names)
            names += [table.name for table in tables if table and keys.CDC in table.state.properties]
        return names
