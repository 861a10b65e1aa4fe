"""`table.reflections`: create, list, refresh and drop the reflections of one table."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from spark_ice.common.options import public
from spark_ice.engine.catalyst.logical_views import is_view
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.errors import PublishConflict, SparkIceError, UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import Upkeep
from spark_ice.records.keys import REFLECTION_PREFIX
from spark_ice.reflections import storage
from spark_ice.reflections.arguments import draft_of
from spark_ice.reflections.binding import BoundDefinition, Broken, read_definition
from spark_ice.reflections.clauses import ParsedDefinition
from spark_ice.reflections.creation import complete
from spark_ice.reflections.definition import Definition, name_of, readable, stored
from spark_ice.reflections.on_views import keeping
from spark_ice.reflections.results import Reflection, RefreshResult
from spark_ice.reflections.status import describe
from spark_ice.reflections.storage import remove
from spark_ice.views import states


@public
class Reflections:
    """The aggregate reflections of one table or logical view, as `table.reflections` gives them."""

    def __init__(self, table: TableHandle) -> None:
        self._table = table

    def create(
        self,
        name: str,
        *,
        dimensions: str | Sequence[str] | Mapping[str, str] = (),
        measures: str | Sequence[str] | Mapping[str, str | Sequence[str]] = (),
        partition_by: str | Sequence[str] = (),
        sort_by: str | Sequence[str] = (),
        replace: bool = False,
        if_not_exists: bool = False,
        refresh: bool = True,
    ) -> Reflection:
        """Store the definition in the table's properties and, unless `refresh` is False, build the reflection.

            orders.reflections.create("daily", dimensions=["region", "ts BY DAY"], measures={"total": ["sum", "avg"]})

        Items are written as in the statement. As mappings, `dimensions` names expressions, and `measures` either gives
        an expression its functions or names an aggregate: `{"revenue": "sum(price * qty)"}`.

        It commits the definition to the table, and the build to a new table of the reflection's own, with a view of it.
        A tag in the table pins the snapshot that was read. If the build fails, all of that is taken back.
        """
        draft = draft_of(name, self._columns(), dimensions, measures, (partition_by, sort_by))
        return self.create_from(draft, replace=replace, if_not_exists=if_not_exists, refresh=refresh)

    def create_from(
        self, draft: ParsedDefinition, *, replace: bool, if_not_exists: bool, refresh: bool = True
    ) -> Reflection:
        """As `create`, and with the same commits, from a parsed statement."""
        if replace and if_not_exists:
            raise UsageError("Pass replace or if_not_exists, not both.")
        source, key = self._table.load(), draft.name.lower()
        before = stored(source.state.properties).get(key)
        if before is not None and if_not_exists:
            return self.get(draft.name)
        if before is not None and not replace:
            raise UsageError(
                f"{source.name} has a reflection {draft.name} already. Drop it, or use CREATE OR REPLACE.",
                table=source.name,
            )
        former = _own(before, source.state)
        definition = complete(self._table.engine, source, draft, former)
        self._swap(key, before, definition.text())
        try:
            if refresh:
                storage.refresh(self._table, definition, full=False)
        except SparkIceError:
            with suppress(SparkIceError):
                self._swap(key, definition.text(), before)
                remove(self._table, definition, keep_view=former is not None)
            raise
        if former is not None and former.table != definition.table:
            remove(self._table, former, keep_view=refresh)
        return self.get(draft.name)

    def list(self) -> builtins.list[Reflection]:
        """Every reflection of the table, with its state. It reads only metadata, and commits nothing."""
        source = self._table.load()
        return [describe(self._table.engine, source, *item) for item in stored(source.state.properties).items()]

    def get(self, name: str) -> Reflection:
        """One reflection, with its state. It reads only metadata, and commits nothing."""
        source = self._table.load()
        return describe(self._table.engine, source, name.lower(), self._named(source.state, name))

    def refresh(
        self, name: str | None = None, *, full: bool = False, upkeep: Upkeep | None = storage.UPKEEP
    ) -> builtins.list[RefreshResult]:
        """Bring one reflection, or all, up to the table's head: from its changes, unless `full` or the result says why.

        Each is one commit to the reflection's own table, and moves its pin in this one. A broken reflection is
        reported, not raised; a failure is raised after the others have run.
        `upkeep` says how often a reflection's own small files are merged and its old snapshots expired.
        """
        state = self._table.load().state
        chosen = stored(state.properties) if name is None else {name.lower(): self._named(state, name)}
        return _all_run([partial(self._refresh, *item, full=full, upkeep=upkeep) for item in chosen.items()])

    def drop(self, name: str, *, if_exists: bool = False) -> bool:
        """Remove the definition, the reflection's table and view, and its pin. False if there was none.

        The pin and the definition each go in a commit to the table's metadata. None of its rows changes.
        """
        state = self._table.load().state
        if if_exists and str(name).lower() not in stored(state.properties):
            return False
        text = self._named(state, name)
        # The definition goes last, so that a drop that dies halfway can be run again.
        if (definition := _own(text, state)) is not None:
            remove(self._table, definition)
        self._swap(name.lower(), text, None)
        return True

    def _columns(self) -> Sequence[str]:
        return self._table.load().state.columns

    def _refresh(self, key: str, text: str, *, full: bool, upkeep: Upkeep | None) -> RefreshResult:
        name, table = name_of(key, text), str(self._table.name)
        try:
            definition = read_definition(text, self._table.load())
            try:
                done = storage.refresh(self._table, definition, full=full, upkeep=upkeep)
            except UsageError:
                BoundDefinition(self._table.engine, definition, self._table.load())
                raise
        except Broken as why:
            return RefreshResult(name, table, "broken", str(why))
        if done.mode == "full" and not self._is_defined(key, definition):
            remove(self._table, definition, keep_view=key in stored(self._table.load().state.properties))
            return RefreshResult(name, table, "noop", "it was dropped meanwhile")
        assert done.mode != "failed" and done.mode != "skipped"
        return RefreshResult(
            name, table, done.mode, done.reason, done.source_snapshot_id, done.files_read, done.recomputed_groups
        )

    def _is_defined(self, key: str, definition: Definition) -> bool:
        state = self._table.load().state
        now = _own(stored(state.properties).get(key), state)
        return now is not None and now.table == definition.table

    def _named(self, state: TableState, name: str) -> str:
        known = stored(state.properties)
        if not isinstance(name, str) or name.lower() not in known:
            raise UsageError(
                f"{self._table.name} has no reflection {name!r}. Its reflections: {', '.join(known) or 'none'}.",
                table=self._table.name,
            )
        return known[name.lower()]

    def _swap(self, key: str, expected: str | None, text: str | None) -> None:
        def plan(state: TableState) -> Edit | None:
            found = state.properties.get(REFLECTION_PREFIX + key)
            if found not in (expected, text):
                raise PublishConflict(
                    f"Someone else changed the reflection {key} of {self._table.name} first. Look at it again.",
                    table=self._table.name,
                )
            return None if found == text else Edit(properties={REFLECTION_PREFIX + key: text})

        self._table.edit(plan)


class ViewReflections(Reflections):
    """The same calls for a logical view. Each of its reflections is a materialized view."""

    def create_from(
        self, draft: ParsedDefinition, *, replace: bool, if_not_exists: bool, refresh: bool = True
    ) -> Reflection:
        if replace and if_not_exists:
            raise UsageError("Pass replace or if_not_exists, not both.")
        if not refresh:
            raise UsageError("A reflection on a view is built when it is created. Leave out refresh=False.")
        if replace or not keeping.find(self._table, draft.name):
            keeping.create(self._table, draft)
        elif not if_not_exists:
            raise UsageError(f"{self._table.name} has a reflection {draft.name} already. Use CREATE OR REPLACE.")
        return self.get(draft.name)

    def list(self) -> builtins.list[Reflection]:
        return [keeping.describe(self._table, kept) for kept in keeping.every(self._table)]

    def get(self, name: str) -> Reflection:
        return keeping.describe(self._table, keeping.named(self._table, name))

    def refresh(
        self, name: str | None = None, *, full: bool = False, upkeep: Upkeep | None = storage.UPKEEP
    ) -> builtins.list[RefreshResult]:
        chosen = keeping.every(self._table) if name is None else [keeping.named(self._table, name)]
        return _all_run([partial(keeping.refresh, self._table, kept, full=full, upkeep=upkeep) for kept in chosen])

    def drop(self, name: str, *, if_exists: bool = False) -> bool:
        kept = keeping.find(self._table, name) if if_exists else keeping.named(self._table, name)
        return kept is not None and states.drop(
            TableHandle(self._table.engine, kept.table.name), purge=True, if_exists=True
        )

    def _columns(self) -> Sequence[str]:
        return self._table.engine.stored_sql(f"TABLE {self._table.name.sql}").columns


def reflections_of(source: TableHandle) -> Reflections:
    """Those of a table or of a logical view."""
    return ViewReflections(source) if is_view(source.engine, source.name) else Reflections(source)


def _all_run(refreshes: Sequence[Callable[[], RefreshResult]]) -> builtins.list[RefreshResult]:
    results, failures = [], []
    for refresh in refreshes:
        try:
            results.append(refresh())
        except SparkIceError as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return results


def _own(text: str | None, state: TableState) -> Definition | None:
    """The definition, unless it is unreadable or was copied from another table, whose reflection must be left alone."""
    definition = readable(text)
    return definition if definition and definition.source_uuid == state.uuid else None
