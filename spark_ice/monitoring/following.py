"""What each table is made from, and how far behind that it is, from the metadata files alone."""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from spark_ice.common.graphs import upstream
from spark_ice.consumers.lag import lag, unseen
from spark_ice.derived.definition import Definition, absolute
from spark_ice.derived.target import DerivedRecord, TargetPosition
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.names import TableName, split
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
        self._branches: dict[TableName, str] = {}
        self._reads: dict[TableName, tuple[TableName, ...]] = {}
        for name, state in tables.items():
            with suppress(SparkIceError):  # which `of` raises for that table
                self._reads[name] = self._sources(name) if keys.DERIVED in state.properties else ()
        self._own = functools.cache(self._by_its_position)

    def of(self, name: TableName) -> Following:
        """A position has no branch of a table further upstream, so those between say if that has changed."""
        own = self._own(name)
        for source in upstream(self._reads, own.sources) if own.lag is not None and not own.behind else ():
            if source in self._reads and (other := self._own(source)).behind and other.lag:
                return replace(own, lag=other.lag, behind=other.behind)
        return own

    def _by_its_position(self, name: TableName) -> Following:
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
        kind, sources = DerivedRecord.of(state).kind or "derived", self._sources(name)
        if standing.progress is None:
            return Following(kind, sources, None, "it was never built" if state.head() is None else standing.lost)
        reached = standing.progress.made_from
        for source in sources:
            if source not in self._tables:
                return Following(kind, sources, None, f"its source {source} is gone, or can't be read")
            if self._tables[source].uuid not in reached:
                return Following(kind, sources, None, f"{source} is another table than the one that it was made from")
        if not sources:  # unless its rows are constant, they come from what has no snapshots
            return Following(kind, lag=dt.timedelta() if stored and stored.analysis else None)
        late, changed = self._lag(name, reached)
        outside = standing.lost if standing.lost and "no longer shows" not in standing.lost else None
        return Following(kind, sources, late, f"{', '.join(changed)} changed" if changed else outside)

    def _sources(self, name: TableName) -> tuple[TableName, ...]:
        if stored := Definition.of(self._tables[name]):
            self._branches[name] = stored.ref
            return tuple(absolute(source, name) for source in stored.sources)
        record = DerivedRecord.of(self._tables[name])
        named = absolute(("", *split(record.source)[1:]), name) if record.source else None
        is_it = named is not None and named in self._tables and self._tables[named].uuid == record.source_uuid
        source = named if is_it else self._names.get(record.source_uuid or "")
        return (source,) if source else ()

    def _lag(self, name: TableName, reached: Mapping[str, int | None]) -> tuple[dt.timedelta | None, list[str]]:
        """Tables further upstream count too. They go by their names, since a registered copy has the same UUID."""
        lags, above = {}, upstream(self._reads, [name]) & self._reads.keys()
        for reader, source in ((one, read) for one in above for read in self._reads[one]):
            if (state := self._tables.get(source)) and state.uuid in reached:
                place = (state, reached[state.uuid], self._branches.get(reader, MAIN))
                if unseen(*place) != []:
                    lags[str(source)] = lag(*place)
        known = [one for one in lags.values() if one is not None]
        return max(known, default=dt.timedelta()) if len(known) == len(lags) else None, sorted(lags)
