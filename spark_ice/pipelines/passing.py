"""One pass over some models, each after those that it reads. A failure stops only what depends on it."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from spark_ice.errors import CommitConflict, SparkStopped
from spark_ice.monitoring.outcomes import TableRun
from spark_ice.names import TableName
from spark_ice.pipelines.model import Model
from spark_ice.pipelines.project import Project
from spark_ice.pipelines.scheduling import Waiting, cycle_through, in_order
from spark_ice.views.run import Cycle


class Pass:
    """`lacking` are the tables that no model can go on with, each with the reason."""

    def __init__(self, project: Project, chosen: Collection[TableName], lacking: Mapping[TableName, str]) -> None:
        self._project, self._lacking = project, dict(lacking)
        self._chosen = [name for name in project.models if name in chosen]
        self._succeeded: set[TableName] = set()
        self._filling: dict[TableName, list[TableName]] = {}
        for name in (name for name in project.models if name in chosen or name in lacking):
            if side := project.quarantine(name):
                self._filling.setdefault(side, []).append(name)

    def _work(self, model: Model) -> TableRun:
        raise NotImplementedError

    def _ended(self, name: TableName, run: TableRun) -> None:
        raise NotImplementedError

    def _open(self, side: TableName) -> None:
        """Make a quarantine table readable. The models that fill it are done."""
        raise NotImplementedError

    def _go(self, workers: int) -> None:
        waits = in_order(self._chosen, self._attempt, workers)
        for name, needed in waits.items():
            if chain := cycle_through(name, waits):
                cycle = Cycle(f"A model can't depend on itself, but {' reads '.join(map(str, chain))}.")
                self._ended(name, self._project.failed(name, cycle))
            else:
                self._ended(name, self._skipped(name, f"it reads {needed}, which waits for a cycle"))

    def _attempt(self, name: TableName) -> None:
        began = time.monotonic()
        try:
            run = self._past_quarantines(self._project.models[name])
            self._succeeded.add(name)
        except Waiting as waiting:
            if (why := self._lacking.get(waiting.name)) is None:
                raise
            run, self._lacking[name] = self._skipped(name, why), why
        except (CommitConflict, SparkStopped):
            raise
        except Exception as failure:
            run, self._lacking[name] = self._project.failed(name, failure), f"{name} failed"
        self._ended(name, replace(run, seconds=round(time.monotonic() - began, 3)))

    def _past_quarantines(self, model: Model) -> TableRun:
        """To wait for a quarantine table is to wait for the models that fill it."""
        opened = set()
        while True:
            try:
                return self._work(model)
            except Waiting as waiting:
                if waiting.name not in self._filling or waiting.name in opened:
                    raise
                if pending := [name for name in self._filling[waiting.name] if name not in self._succeeded]:
                    raise Waiting(pending[0]) from None
                self._open(waiting.name)
                opened.add(waiting.name)

    def _skipped(self, name: TableName, why: str) -> TableRun:
        return TableRun(str(self._project.target(name)), "skipped", why)
