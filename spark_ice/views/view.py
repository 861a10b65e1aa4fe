"""One refresh of one view: bring its state tables up to date, then the view, and store its definition."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property

from pyspark.sql import DataFrame

from spark_ice.audits import split
from spark_ice.consumers.pins import consumer_records
from spark_ice.derived.catch_up import CatchUp, Derivation, FollowSettings, SyncResult
from spark_ice.derived.definition import Definition, relative, store
from spark_ice.derived.holding import Holds
from spark_ice.derived.target import (
    OTHER_INPUTS,
    DerivedRecord,
    check_ownership,
    mirroring,
)
from spark_ice.derived.version import Version, unexpired
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import CommitConflict, DataError, QueryError, SparkIceError, UsageError
from spark_ice.operations import definition as tables
from spark_ice.records import keys
from spark_ice.records.model import digest
from spark_ice.views.choosing import Choice, Request, Situation
from spark_ice.views.design import Design
from spark_ice.views.keeping import KeptRows, Rebuilt
from spark_ice.views.reshaping import reshape
from spark_ice.views.states import SMALL_ROW_GROUPS, States, drop_states, state_name, unpin
from spark_ice.views.unchanged import Refreshed


class View:
    """`upstream` is the version of every table that goes into it, by UUID."""

    def __init__(
        self,
        target: TableHandle,
        found: LoadedTable | None,
        request: Request,
        design: Design,
        upstream: Mapping[str, int | None],
    ) -> None:
        check_ownership(None, found, request.overwrite)
        self.target, self._found, self._request, self.design, self.upstream = target, found, request, design, upstream
        self._stored = Definition.of(found.state) if found else None
        if found and self._stored and not (request.overwrite or Definition.in_force(found)):
            raise UsageError(
                f"{target.name} was replaced from outside, so it was left alone. Pass overwrite=True to replace it."
            )
        self.situation = Situation(found, request, design, upstream)
        self._name_states(found)
        if request.definition.strategy == "incremental" and design.obstacle:
            raise UsageError(
                f"{target.name} can't be kept incrementally, since {design.obstacle}. Nothing was changed. Change the"
                ' query, or pass strategy="auto" to have it rebuilt.'
            )

    def refresh(self) -> Refreshed:
        with unexpired(self.target.engine, self.design.sources.values()):
            return self._refresh()

    def _refresh(self) -> Refreshed:
        began, choice = time.monotonic(), self.situation.choice
        self._whole(self._found).require_not_ahead()
        found = self._found or self._create()
        self._name_states(found)
        options, cleanup = FollowSettings(**self.definition.pinning, full=self._request.full), ExitStack()
        states = States(self.target.engine, self.design, self.states, options, cleanup)
        try:
            with cleanup:
                result = self._by_parts(found, states) if choice.by_parts else self._plainly(found, choice)
        except SparkIceError as failure:
            if not isinstance(failure, CommitConflict):
                self._take_back()
            raise
        self._tidy(found)
        if choice.mode != "noop":
            states.compact()
        if timings := self.situation.lesson(result.mode, time.monotonic() - began):
            self.target.edit(lambda _: Edit(properties={keys.TIMINGS: timings.text()}))
        sources = list(self.design.sources.values())
        head = sources[0].head if len(sources) == 1 else None
        names = ", ".join(str(one.table.name) for one in sources)
        return replace(result, source=names, source_snapshot_id=head), self.upstream

    def _name_states(self, view: LoadedTable | None) -> None:
        """They are the view's own by its UUID, so they have their names once it exists."""
        name, design = self.target.name, self.design
        owner = f"{view.state.uuid if view else ''} {design.wording}"
        self.states = {part.id: state_name(name, self._stored, digest(owner + part.id)) for part in design.parts[:-1]}
        self.definition = replace(
            self._request.definition,
            sources=tuple(relative(one.table.name.parts, name) for one in design.sources.values()),
            states=tuple(relative(state.parts, name) for state in self.states.values()) if view else (),
            analysis=design.analysis,
            former_sources=(),
        )

    def _plainly(self, found: LoadedTable, choice: Choice) -> SyncResult:
        result = self._publish(self._whole(found), choice.reason if choice.mode == "full" else None)
        if self._found and self.situation.was_by_parts:
            unpin(self.target, [found.state.uuid], self.definition.states)
        return replace(result, reason=choice.reason) if result.mode == choice.mode else result

    def _by_parts(self, found: LoadedTable, states: States) -> SyncResult:
        design, choice, root = self.design, self.situation.choice, self.design.parts[-1]
        try:
            results = [states.keep(part) for part in design.parts[:-1]]
            kept = KeptRows(
                states.setting(root, design.meaning),
                design.columns,
                reads_only_states=states.are_all_of(root),
                is_stored=self._passing if design.rejecting else None,
            )
            catch_up = self._catch_up(found, kept, list(kept.sources.values()))
            result = self._publish(catch_up, choice.reason if choice.mode == "full" else None)
        except (QueryError, DataError) as failure:  # such as a sum that overflows, which Spark may let pass
            return self._plainly(found, Choice("full", f"a part of it could not be kept: {str(failure)[:300]}", False))
        self._unpin_unread(found, root.sources)
        mode, reason = choice.mode, choice.reason
        rebuilt = [f"{one.target}: {one.reason}" for one in results if one.mode == "full"]
        if result.mode == "full" and not (states.are_all_of(root) and result.reason == OTHER_INPUTS):
            rebuilt.append(result.reason)
        if rebuilt and mode != "full":
            mode, reason = "full", rebuilt[0]
        elif mode == "noop" and result.mode != "noop":
            mode, reason = "incremental", "no row changed"
        return replace(
            result,
            mode=mode,
            reason=reason,
            pinned=all(one.pinned for one in (*results, result)),
            files_read=self.situation.files_changed if mode == "incremental" else None,
            recomputed_groups=sum(one.recomputed_groups for one in results) + kept.groups,
        )

    def _unpin_unread(self, found: LoadedTable, read: Collection[str]) -> None:
        """A plain rebuild pins the sources. Those that only state tables read now would keep that pin for good."""
        unread = (one.table for uuid, one in self.design.sources.items() if uuid not in read)
        for table in unread:
            if any(record.identity == found.state.uuid for record in consumer_records(table.state)):
                unpin(self.target, [found.state.uuid], [relative(table.name.parts, self.target.name)])

    def _publish(self, catch_up: CatchUp, rebuild: str | None) -> SyncResult:
        if not self.situation.needs_reshaping:
            return catch_up.run(rebuild)
        assert self._found is not None
        changes = mirroring(self._found.state, None, "view", catch_up.derivation.fields)[2]
        holds = Holds(catch_up.pins(self._found))
        with holds.letting_go_if_refused():
            snapshot = reshape(catch_up, self._found, self._properties)
        name, why = str(self.target.name), self.situation.choice.reason
        return SyncResult("", name, "full", why, None, snapshot, holds.settle(), schema_changes=tuple(changes))

    def _create(self) -> LoadedTable:
        whole = self._whole(None)
        options = replace(whole.options, properties={**whole.options.properties, **self._properties})
        return replace(whole, options=options).create()

    def _take_back(self) -> None:
        """A failed definition leaves no table behind, unless another copy has published it."""
        with suppress(SparkIceError):
            now = self.target.load().state
            is_unborn, stored = self._found is None and now.head() is None, Definition.of(now)
            kept = () if is_unborn or stored is None else stored.states
            if is_unborn or self._found:
                drop_states(self.target, set(self.definition.states) - set(kept), self.definition.sources)
            if is_unborn:
                tables.drop(self.target, purge=True, if_exists=True)
                unpin(self.target, [now.uuid], self.definition.sources)

    def _tidy(self, found: LoadedTable) -> None:
        before, now = self._stored, self.definition
        then, wanted = before.properties if before else now.properties, now.properties
        if changed := {key: wanted.get(key) for key in {*then, *wanted} if then.get(key) != wanted.get(key)}:
            tables.set_properties(self.target, changed)
        if before is None or self._interim == now:
            store(self.target, None if self.situation.needs_reshaping else found, now)
            return
        store(self.target, None, self._interim)
        unpin(self.target, [found.state.uuid], self._interim.former_sources)
        try:
            drop_states(self.target, set(before.states) - set(now.states), before.pinned_sources)
        except (QueryError, UsageError):  # one that can't be dropped would fail every later refresh too
            store(self.target, None, now)
            raise
        store(self.target, None, now)

    def _whole(self, found: LoadedTable | None) -> CatchUp:
        return self._catch_up(found, self._plain, list(self.design.sources.values()))

    def _catch_up(self, found: LoadedTable | None, kept: Derivation, sources: Sequence[Version]) -> CatchUp:
        now = self.definition
        options = FollowSettings(
            **now.pinning,
            overwrite=self._request.overwrite,
            audits=self._request.audits,
            on_failure=now.on_failure,
            partition_by=now.partition_by,
            sort_by=now.sort_by,
            properties={**(SMALL_ROW_GROUPS if self.design.parts else {}), **now.properties},
        )
        return CatchUp(self.target, found, sources, kept, options, upstream=self.upstream)

    def _passing(self, rows: DataFrame) -> DataFrame:
        return split(rows, self.design.rejecting)[0]

    @cached_property
    def _plain(self) -> Rebuilt:
        design = self.design
        return Rebuilt(self.target.engine, design.sources, design.meaning, design.rows, design.fields)

    @property
    def _interim(self) -> Definition:
        return self.definition.succeeding(self._stored) if self._stored else self.definition

    @property
    def _properties(self) -> dict[str, str]:
        return {keys.DERIVED: DerivedRecord("view").text(), keys.DEFINITION: self._interim.text()}
