"""A view's state tables: their names, their catch-ups, their upkeep, and their end."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from spark_ice.consumers.pins import forget
from spark_ice.derived.catch_up import CatchUp, Derivation, FollowSettings, SyncResult, version_after
from spark_ice.derived.definition import Definition, Name, absolute
from spark_ice.derived.target import DerivedRecord, check_ownership
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.listing import Store
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.properties import may_delete
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.metadata.locations import base_name
from spark_ice.names import TableName
from spark_ice.operations import definition
from spark_ice.procedures.neighbours import find_neighbour
from spark_ice.records import keys
from spark_ice.views.design import Design
from spark_ice.views.keeping import KeptRows, KeptTotals, Setting
from spark_ice.views.parts import Part, stored_names

SMALL_ROW_GROUPS = {"write.parquet.row-group-size-bytes": str(2 * 2**20)}
"""A row group is the least that is read to find a row."""
# A file is the least that is read to find which of its rows went.
_SMALL_FILES = {"write.target-file-size-bytes": str(4 * 2**20)}
_PROPERTIES = {keys.DERIVED: DerivedRecord("state").text(), **SMALL_ROW_GROUPS, **_SMALL_FILES}
_UPKEEP = Upkeep(keep_snapshots=5)


class States:
    """For one refresh. `names` go by the ids of the parts."""

    def __init__(
        self,
        engine: Engine,
        design: Design,
        names: Mapping[str, TableName],
        options: FollowSettings,
        cleanup: ExitStack,
    ) -> None:
        self._engine, self._design, self._names, self._cleanup = engine, design, names, cleanup
        self._options, self._versions = replace(options, properties=_PROPERTIES), dict(design.sources)

    def keep(self, part: Part) -> SyncResult:
        """Bring a part's table up to date. Later parts read the version that this gives."""
        table = TableHandle(self._engine, self._names[part.id])
        setting = self.setting(part, {"kind": "state", "part": part.id, "wording": self._design.wording})
        kept: Derivation
        if part.way == "totals":
            kept = KeptTotals(setting)
        else:
            kept = KeptRows(setting, list(stored_names(part.tree).values()), reads_only_states=self.are_all_of(part))
        check_ownership(None, found := table.find(), False)
        result = CatchUp(table, found, list(setting.sources.values()), kept, self._options).run()
        self._versions[part.id] = version_after(table, found, result)
        return result

    def compact(self) -> None:
        """The upkeep of those that this refresh has kept."""
        for part, name in self._names.items():
            if part in self._versions:
                try_upkeep(TableHandle(self._engine, name), _UPKEEP, self._versions[part].table.state)

    def setting(self, part: Part, meaning: Mapping[str, Any]) -> Setting:
        return Setting(self._engine, part, {key: self._versions[key] for key in part.sources}, meaning, self._cleanup)

    def are_all_of(self, part: Part) -> bool:
        """Whether the part reads nothing but state tables."""
        return all(source in self._names for source in part.sources)


def state_name(view: TableName, stored: Definition | None, identity: str) -> TableName:
    """A view that was renamed keeps the state tables that it has."""
    suffix = f"_ice_state_{identity[:12]}"
    known = (absolute(name, view) for name in (stored.states if stored else ()) if name[-1].endswith(suffix))
    return next(known, view.sibling(view.name + suffix))


def view_of(table: TableName) -> TableName:
    """The view that a state table was named after; any other table itself."""
    return table.sibling(re.sub(r"_ice_state_[0-9a-f]{12}$", "", table.name))


def drop_states(view: TableHandle, states: Iterable[Name], sources: Sequence[Name]) -> None:
    """`sources` are the tables in which they may have pins."""
    handles = [TableHandle(view.engine, absolute(name, view.name)) for name in states]
    found = [(handle, table) for handle in handles if (table := handle.find())]
    if own := [(handle, table) for handle, table in found if DerivedRecord.of(table.state).kind == "state"]:
        unpin(view, [table.state.uuid for _, table in own], sources)
    for handle, table in own:
        _drop_with_folder(handle, table)


def _drop_with_folder(handle: TableHandle, table: LoadedTable) -> None:
    """A purge leaves the files of writes that were killed. Once the table is gone, no erasure would find them."""
    store, folder, paths = Store(table), table.state.location, []
    with suppress(SparkIceError):  # listed first, since another copy may make the table again
        files = store.files(folder) if handle.name.name in base_name(folder) and store.can_list(folder) else []
        if files and may_delete(table.state) and not find_neighbour(store, table.state, folder, files):
            paths = [file.location for file in files]
    if definition.drop(handle, purge=True, if_exists=True) and paths:
        with suppress(SparkIceError):
            store.delete(sorted({file.location for file in store.files(folder)}.intersection(paths)))


def unpin(view: TableHandle, identities: Sequence[str], sources: Iterable[Name]) -> None:
    for name in sources:
        with suppress(SparkIceError):  # it may be gone, or read-only. A pin runs out by itself
            forget(TableHandle(view.engine, absolute(name, view.name)), identities)


def drop(table: TableHandle, *, purge: bool, if_exists: bool) -> bool:
    """Any table. A materialized view takes its state tables with it."""
    found, stored = table.find(), None
    with suppress(SparkIceError):  # a damaged definition is no reason to keep the table
        stored = Definition.of(found.state) if found else None
    was_there = definition.drop(table, purge=purge, if_exists=if_exists)
    if found and stored and stored.kind == "view":
        drop_states(table, stored.states, stored.pinned_sources)
        unpin(table, [found.state.uuid], stored.pinned_sources)
    return was_there
