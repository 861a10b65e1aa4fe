"""A table's name on an engine: what every feature is handed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spark_ice.common.retry import retrying
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import TableState
from spark_ice.names import TableName


@dataclass(frozen=True)
class TableHandle:
    engine: Engine
    name: TableName

    def load(self) -> LoadedTable:
        return self.engine.load(self.name)

    def find(self) -> LoadedTable | None:
        return self.engine.find(self.name)

    def edit(self, plan: Callable[[TableState], Edit | None]) -> None:
        """Commit what `plan` makes of the current metadata; if another commit gets in first, plan again."""

        def attempt() -> None:
            loaded = self.load()
            if edit := plan(loaded.state):
                loaded.commit(edit)

        retrying(attempt)

    def versions(self, first: LoadedTable) -> Iterator[LoadedTable]:
        """For the attempts at a commit: the version in hand, and then each time the one that the catalog has."""
        yield first
        while True:
            yield self.load()
