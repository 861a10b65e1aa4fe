"""What each table is made from, and how far behind that it is, from the metadata files alone."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass

from spark_ice.consumers.lag import lag, unseen
from spark_ice.derived.definition import Definition, absolute
from spark_ice.derived.target import DerivedRecord, TargetPosition
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import TableName
from spark_ice.publish.receipts import OneFile
from spark_ice.records import keys

_SIDE_TABLES = {keys.QUARANTINE: "quarantine", keys.DEAD_LETTERS: "dead_letters"}


@dataclass(frozen=True)
class Following:
    """`behind` says why a refresh has work to do, if it has."""

    kind: str
    sources: tuple[TableName, ...] = ()
    lag: dt.timedelta | None = None
    behind: str | None = None


class Followers:
    def __init__(self, tables: Mapping[TableName, TableState]) -> None:
        self._tables = tables
        self._names = {state.uuid: name for name, state in tables.items()}

    def of(self, name: TableName) -> Following:
        state = self._tables[name]
        for key, kind in _SIDE_TABLES.items():
            if key in state.properties:
                owner = name.sibling(name.name.removesuffix(f"_{kind}"))
                return Following(kind.replace("_", " "), (owner,) if owner != name and owner in self._tables else ())
        if keys.DERIVED not in state.properties:
            return Following("cdc target" if keys.CDC in state.properties else "table")
        standing, stored = TargetPosition.of(OneFile(state)), Definition.of(state)
        if stored and not Definition.in_force(OneFile(state)):
            return Following("table")
        kind, sources = DerivedRecord.of(state).kind or "derived", self._sources(name, stored)
        if standing.progress is None:
            return Following(kind, sources, None, "it was never built" if state.head() is None else standing.lost)
        reached = standing.progress.made_from
        for source in sources:
            if source not in self._tables:
                return Following(kind, sources, None, f"its source {source} is gone, or can't be read")
            if self._tables[source].uuid not in reached:
                return Following(kind, sources, None, f"{source} is another table than the one that it was made from")
        late, changed = self._lag(reached, sources, stored.ref if stored else MAIN)
        outside = standing.lost if standing.lost and "no longer shows" not in standing.lost else None
        return Following(kind, sources, late, f"{', '.join(changed)} changed" if changed else outside)

    def _sources(self, name: TableName, stored: Definition | None) -> tuple[TableName, ...]:
        if stored:
            return tuple(absolute(source, name) for source in stored.sources)
        source = self._names.get(DerivedRecord.of(self._tables[name]).source_uuid or "")
        return (source,) if source else ()

    def _lag(
        self, reached: Mapping[str, int | None], sources: tuple[TableName, ...], ref: str
    ) -> tuple[dt.timedelta | None, list[str]]:
        """Tables further upstream count too: their changes have yet to pass through those between."""
        lags, changed = [], []
        for uuid, snapshot in reached.items():
            if (name := self._names.get(uuid)) is None:
                continue
            state, branch = self._tables[name], ref if name in sources else self._branch_read(uuid, reached)
            if unseen(state, snapshot, branch) != []:
                lags.append(lag(state, snapshot, branch))
                changed.append(str(name))
        known = [one for one in lags if one is not None]
        return max(known, default=dt.timedelta()) if len(known) == len(lags) else None, changed

    def _branch_read(self, uuid: str, reached: Mapping[str, int | None]) -> str:
        for between in (self._tables[self._names[one]] for one in reached if one in self._names):
            if keys.DEFINITION in between.properties and DerivedRecord.of(between).source_uuid == uuid:
                return stored.ref if (stored := Definition.of(between)) else MAIN
        return MAIN
