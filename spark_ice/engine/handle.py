"""A table's name on an engine: what every feature is handed."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, PublishConflict
from spark_ice.iceberg.state import TableState
from spark_ice.names import TableName

ATTEMPTS = 60


def attempts(limit: int = ATTEMPTS) -> Iterator[bool]:
    """The tries at a contended commit, with a growing random pause between them. Yields True for the last."""
    for attempt in range(limit):
        if attempt:
            time.sleep(random.uniform(0, min(1.0, 0.02 * 2**attempt)))
        yield attempt == limit - 1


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
        for last in attempts():
            loaded = self.load()
            if not (edit := plan(loaded.state)):
                return
            try:
                loaded.commit(edit)
                return
            except CommitConflict as conflict:
                if last or isinstance(conflict, PublishConflict):
                    raise
