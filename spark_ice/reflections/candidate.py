"""A reflection as queries meet it. What is costly to prepare is kept for as long as it stays true."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from pyspark.sql import DataFrame

from spark_ice.changes import SMALL_TABLE_ROWS, ChangeSet
from spark_ice.derived.measures import APPROXIMATE
from spark_ice.derived.target import TargetPosition
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.plans import is_intact
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import DataError, QueryError
from spark_ice.iceberg.state import TableState
from spark_ice.reflections.bound import Bound
from spark_ice.reflections.definition import UNTRACEABLE, Definition
from spark_ice.reflections.lag import lag
from spark_ice.reflections.matching import NoFit
from spark_ice.reflections.rollups import Answer
from spark_ice.reflections.shape import Shape

Mode = Literal["fresh", "combined", "stale"]
# Below this size one task reads the whole reflection, which spares the query every shuffle.
_ONE_TASK_BYTES = 4 * 2**20
_ONE_TASK_ROWS = 200_000


@dataclass(frozen=True)
class Reading:
    """One version of a reflection's table, and the version of its source that a query reads."""

    source: LoadedTable
    snapshot: int | None
    target: LoadedTable
    position: int | None
    mode: Mode


def size(state: TableState, snapshot: int | None) -> tuple[int, int]:
    """Rows and bytes."""
    found = state.snapshots.get(snapshot) if snapshot is not None else None
    return (found.count("total-records"), found.count("total-files-size")) if found else (0, 0)


class _Last:
    """Remembers one value for each slot, until it is asked for under another version."""

    def __init__(self) -> None:
        self._slots: dict[object, tuple[object, Any]] = {}

    def get(self, slot: object, version: object) -> Any:
        known, value = self._slots.get(slot, (None, None))
        return value if known == version else None

    def put(self, slot: object, version: object, value: Any) -> Any:
        self._slots[slot] = (version, value)
        return value


class Candidate:
    """Good for one definition, one schema of the source, and one set of the session's settings."""

    def __init__(self, engine: Engine, catalyst: Catalyst, definition: Definition, source: LoadedTable) -> None:
        self._engine = engine
        self._bound = Bound(engine, definition, source)
        self._last = _Last()
        self.definition = definition
        self.shape = Shape(engine, catalyst, definition, self._bound.summary.plan, self._bound.source.empty)
        self.obstacle = _other_meaning(engine, definition)

    def reading(
        self, source: LoadedTable, snapshot: int | None, target: LoadedTable, staleness: dt.timedelta | None
    ) -> Reading:
        """How the reflection can answer for that snapshot of the source. No Spark job runs."""
        version = _version(target)
        standing = self._last.get("standing", version) or self._last.put("standing", version, TargetPosition.of(target))
        if why := self._bound.obstacle(source, target, standing):
            raise NoFit(f"it needs a refresh: {why}")
        position = standing.progress.snapshot
        if position == snapshot:
            return Reading(source, snapshot, target, position, "fresh")
        if staleness is not None and (behind := lag(source.state, position)) and behind <= staleness:
            return Reading(source, snapshot, target, position, "stale")
        changed = self._changed_rows(source, position, snapshot)
        if changed is None:
            return Reading(source, snapshot, target, position, "fresh")
        whole, own = size(source.state, snapshot)[0], size(target.state, target.state.head())[0]
        if whole >= SMALL_TABLE_ROWS and 2 * (changed + own) > whole:
            raise NoFit(
                f"it is so far behind that the table is quicker: the changed files hold {changed:,} rows of {whole:,}"
            )
        return Reading(source, snapshot, target, position, "combined")

    def scan(self, reading: Reading, answers: Sequence[Answer], *, run: bool) -> Any:
        """The plan of the reflection's rows. Unless `run` is set, changes are left out, so it is only fit to check."""
        samples = any(answer.function == APPROXIMATE for answer in answers)
        target = reading.target
        narrow = all(answer.always_known for answer in answers)
        rows = self._combined(reading, narrow=narrow) if reading.mode == "combined" and run else None
        slot, version = ("scan", samples, rows is not None and (narrow,)), (_version(target), rows)
        if (known := self._last.get(slot, version)) is not None:
            return known
        stored = (
            read_snapshot(self._engine, target, target.state.head()) if rows is None else rows.alias(str(target.name))
        )
        count, weight = size(target.state, target.state.head())
        if count <= _ONE_TASK_ROWS and weight <= _ONE_TASK_BYTES:
            stored = stored.coalesce(1)
        return self._last.put(slot, version, self.shape.scan(stored, samples=samples))

    def _changed_rows(self, source: LoadedTable, position: int | None, snapshot: int | None) -> int | None:
        """None if no row changed."""
        if (known := self._last.get("changes", (position, snapshot))) is None:
            with ChangeSet(self._engine, source, position, snapshot) as changes:
                known = self._last.put(
                    "changes", (position, snapshot), [changes.files.records if changes.files else None]
                )
        found: int | None = known[0]
        return found

    def _combined(self, reading: Reading, *, narrow: bool) -> DataFrame:
        """The stored rows with the changes applied, computed now and shared by all queries of that snapshot.

        Computing at once means that a changed row on which the definition fails can't fail the user's query later.
        """
        version = (_version(reading.target), reading.snapshot)
        for slot in (("combined", False), ("combined", narrow)):
            if (known := self._last.get(slot, version)) is not None and is_intact(known):
                rows: DataFrame = known
                return rows
        if failure := self._last.get(("failure", narrow), version):
            raise NoFit(failure)
        bound = Bound(self._engine, self.definition, reading.source)
        summary = bound.summary.always_known() if narrow else bound.summary
        try:
            with translated(), ExitStack() as cleanup:
                changes = cleanup.enter_context(
                    ChangeSet(bound.engine, reading.source, reading.position, reading.snapshot)
                )
                rows = summary.current(reading.target, changes, cleanup).localCheckpoint(eager=True)
        except (QueryError, DataError) as fault:
            failure = self._last.put(
                ("failure", narrow), version, f"the table's changes could not be applied to it: {fault}"
            )
            raise NoFit(failure) from None
        self._last.put(("combined", narrow), version, rows)
        return rows


def _other_meaning(engine: Engine, definition: Definition) -> str | None:
    for key, odd in UNTRACEABLE.items():
        then, now = definition.settings.get(key, ""), str(engine.spark.conf.get(key))
        if (then.lower() == odd) != (now.lower() == odd):
            return f"it was made with {key}={then}, and this session has {now}"
    return None


def _version(table: LoadedTable) -> tuple[str, str]:
    return table.state.uuid, table.state.metadata_location
