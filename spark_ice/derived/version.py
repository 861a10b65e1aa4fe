"""One version of a source, and the versions of other tables that went into it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from spark_ice.changes import ChangeSet
from spark_ice.consumers.pins import Expired
from spark_ice.derived.target import TargetPosition
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import QueryError
from spark_ice.records import keys

_MISSING_FILE = re.compile("NotFound|NoSuchKey|NoSuchFile|does not exist")


@dataclass(frozen=True, eq=False)
class Version:
    """A table at the one snapshot that a run reads. If it is derived, `made_from` is its position's."""

    table: LoadedTable
    head: int | None
    made_from: Mapping[str, int | None] = field(default_factory=dict)
    _compared: dict[int | None, FileDiff] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, table: LoadedTable, head: int | None) -> Version:
        progress = TargetPosition.of(table).progress if keys.DERIVED in table.state.properties else None
        return cls(table, head, progress.made_from if progress and head == table.state.head() else {})

    def since(self, engine: Engine, start: int | None) -> ChangeSet:
        """All who ask in one run share one comparison of the manifests."""
        changes = ChangeSet(engine, self.table, start, self.head, self._compared.get(start))
        self._compared[start] = changes.files
        return changes

    @property
    def uuid(self) -> str:
        return self.table.state.uuid

    @property
    def rows(self) -> int:
        """Deleted ones count until their files are rewritten."""
        return self._total("records")

    @property
    def files(self) -> int:
        return self._total("data-files")

    @property
    def lineage(self) -> dict[str, int | None]:
        return {**self.made_from, self.uuid: self.head}

    def _total(self, what: str) -> int:
        return 0 if self.head is None else self.table.state.snapshots[self.head].count(f"total-{what}")


def blame_expiry(engine: Engine, sources: Iterable[Version], failure: Exception) -> None:
    """Raises Expired if that explains a failed read. Changes are also read from snapshots that no run pins."""
    for source in sources:
        needed = source.table.state.snapshots if _MISSING_FILE.search(str(failure)) else ()
        if now := engine.find(source.table.name):
            for snapshot in (source.head, *needed):
                if snapshot is not None and snapshot not in now.state.snapshots:
                    raise Expired.of(now.name, snapshot) from failure


@contextmanager
def unexpired(engine: Engine, sources: Iterable[Version]) -> Iterator[None]:
    try:
        yield
    except QueryError as failure:
        blame_expiry(engine, sources, failure)
        raise
