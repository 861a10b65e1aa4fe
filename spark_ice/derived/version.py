"""One version of a source, and the versions of other tables that went into it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from spark_ice.derived.target import TargetPosition
from spark_ice.engine.loaded import LoadedTable
from spark_ice.records import keys


@dataclass(frozen=True, eq=False)
class Version:
    """A table at the one snapshot that a run reads. If it is derived, `made_from` is its position's."""

    table: LoadedTable
    head: int | None
    made_from: Mapping[str, int | None] = field(default_factory=dict)

    @classmethod
    def of(cls, table: LoadedTable, head: int | None) -> Version:
        progress = TargetPosition.of(table).progress if keys.DERIVED in table.state.properties else None
        return cls(table, head, progress.made_from if progress and head == table.state.head() else {})

    @property
    def uuid(self) -> str:
        return self.table.state.uuid

    @property
    def rows(self) -> int:
        """Deleted ones count until their files are rewritten."""
        return 0 if self.head is None else self.table.state.snapshots[self.head].count("total-records")

    @property
    def lineage(self) -> dict[str, int | None]:
        return {**self.made_from, self.uuid: self.head}
