"""Analyzes models in order and writes nothing. A table that the run would make or reshape has an empty stand-in."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_ice.derived.definition import Definition
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import SparkIceError
from spark_ice.monitoring.outcomes import Mode, TableRun
from spark_ice.names import TableName
from spark_ice.operations.definition import as_struct
from spark_ice.pipelines.model import Model
from spark_ice.pipelines.passing import Pass
from spark_ice.pipelines.project import Project
from spark_ice.pipelines.scheduling import Waiting
from spark_ice.views.keeping import as_stored, like_stored
from spark_ice.views.run import Run
from spark_ice.views.view import View
from spark_ice.wap.quarantine import like_quarantined


@dataclass(frozen=True)
class Foreseen:
    """A source's table after its run. With `schema` None it has the columns of today, or else they are unknown."""

    schema: StructType | None = None
    changes: bool = False


class Rehearsal(Pass):
    """Afterwards `reads` has the models and sources that each model reads.

    That is all without `thorough`, and then a model that fails is passed over where its table will do.
    """

    def __init__(
        self,
        project: Project,
        chosen: Collection[TableName],
        sources: Mapping[TableName, Foreseen],
        lacking: Mapping[TableName, str],
        *,
        thorough: bool,
        full: bool = False,
    ) -> None:
        super().__init__(project, chosen, lacking)
        self._overlay, self._thorough, self._full = project.overlay, thorough, full
        self.reads: dict[TableName, set[TableName]] = {name: set() for name in self._chosen}
        self.runs: list[TableRun] = []
        self._ready: dict[TableName, LoadedTable] = {}
        self._changing = {name for name, source in sources.items() if source.changes}
        self._reshaped: set[TableName] = set()
        self._overlay.reset([*self._chosen, *self._filling, *sources, *lacking])
        for name in sources.keys() - lacking.keys():
            if not self._stand_in(name, project.engine.find(name), sources[name].schema):
                self._lacking[name] = f"the columns of {name} are not known before its first run"
        self._go(workers=1)
        for name, reads in self.reads.items():
            self.reads[name] = {maker for read in reads for maker in self._filling.get(read, [read])}

    def _work(self, model: Model) -> TableRun:
        """Each model starts with all barred, so that every read of it is seen."""
        reads = self.reads[model.name]
        try:
            while True:
                for name in reads & self._ready.keys():
                    self._overlay.show(name, self._ready[name])
                try:
                    return self._analyzed(model)
                except Waiting as waiting:
                    is_new = waiting.name not in reads
                    reads.add(waiting.name)
                    if not (is_new and waiting.name in self._ready):
                        raise
        finally:
            for name in reads:
                self._overlay.bar(name)

    def _analyzed(self, model: Model) -> TableRun:
        project = self._project
        rows = project.analyst.rows(model)
        project.analyst.check_options(model, rows)
        found = project.find(model.name) if self._thorough else project.engine.find(model.name)
        mode, reason = self._forecast(model, rows, found) if self._thorough else ("noop", "")
        self._stand_in(model.name, found, as_struct(project.engine, as_stored(rows, rows.columns)))
        if side := project.quarantine(model.name):
            filed = project.engine.find(side)
            like = None if filed else like_quarantined(project.engine, like_stored(project.engine, rows))
            self._stand_in(side, filed, None if like is None else as_struct(project.engine, like))
        if mode != "noop":
            self._changing |= {model.name, side or model.name}
        return TableRun(str(project.target(model.name)), mode, reason)

    def _forecast(self, model: Model, rows: DataFrame, found: LoadedTable | None) -> tuple[Mode, str]:
        engine, query = self._overlay.engine, model.query if isinstance(model.query, str) else rows
        try:
            view = self._project.call(model, query, engine, full=self._full).view(Run(engine, {}, dry=True), found)
        except SparkIceError as failure:
            raise Waiting(name) if (name := self._overlay.barred_in(failure)) else failure from None
        choice, read = view.situation.choice, [source.table.name for source in view.design.sources.values()]
        if (reshaped := [name for name in read if name in self._reshaped]) and self._is_as_before(view, found):
            return "incremental", f"{reshaped[0]} gets other columns; it is rebuilt if it uses those"
        if choice.mode != "full" and (changing := [str(name) for name in read if name in self._changing]):
            obstacle = view.design.obstacle or (
                'its strategy is "full"' if view.definition.strategy == "full" else None
            )
            return ("full", obstacle) if obstacle else ("incremental", f"it follows {', '.join(changing)}")
        return choice.mode, choice.reason

    def _is_as_before(self, view: View, found: LoadedTable | None) -> bool:
        stored = Definition.of(found.state) if found and found.state.head() else None
        is_kept = not (self._full or view.design.obstacle or view.situation.needs_reshaping)
        return stored is not None and is_kept and view.definition.is_like(stored)

    def _stand_in(self, name: TableName, found: LoadedTable | None, schema: StructType | None) -> bool:
        """The table itself serves where it can, for a function that looks at rows."""
        if found and (schema is None or spark_schema(found).simpleString() == schema.simpleString()):
            self._ready[name] = found
        elif schema is not None:
            self._ready[name] = self._overlay.empty_table(name, schema)
            self._reshaped |= {name} if found else set()
        return name in self._ready

    def _open(self, side: TableName) -> None:
        """`_work` shows it, as it does any table that is ready."""

    def _ended(self, name: TableName, run: TableRun) -> None:
        self.runs.append(run)
        if not self._thorough and name not in self._ready:
            with suppress(SparkIceError):
                self._stand_in(name, self._project.engine.find(name), None)
