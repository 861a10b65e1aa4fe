"""A reflection as queries meet it. What is costly to prepare is kept for as long as it stays true."""

from __future__ import annotations

import datetime as dt
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from pyspark.sql import DataFrame

from spark_ice.changes import SMALL_TABLE_ROWS, ChangeSet
from spark_ice.derived.measures import APPROXIMATE
from spark_ice.derived.target import TargetPosition
from spark_ice.engine.catalyst.expressions import Catalyst, Subplan
from spark_ice.engine.catalyst.plans import is_intact
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import DataError, QueryError
from spark_ice.iceberg.state import TableState
from spark_ice.reflections.analyzed import AnalyzedDefinition, as_block
from spark_ice.reflections.binding import BoundDefinition
from spark_ice.reflections.definition import UNTRACEABLE, Definition
from spark_ice.reflections.lag import is_within
from spark_ice.reflections.matching import NoFit
from spark_ice.reflections.rollups import Answer

Mode = Literal["fresh", "combined", "stale"]
Value = TypeVar("Value")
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


def in_few_tasks(rows: DataFrame, table: TableState) -> DataFrame:
    count, weight = size(table, table.head())
    return rows.coalesce(1) if count <= _ONE_TASK_ROWS and weight <= _ONE_TASK_BYTES else rows


class Latest(Generic[Value]):
    """One value, kept until it is asked for under another version. Threads that ask at once make it once."""

    def __init__(self, is_valid: Callable[[Value], bool] = lambda _: True) -> None:
        self._is_valid = is_valid
        self._lock = threading.Lock()
        self._known: tuple[object, Value] | None = None

    def get(self, version: object, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (known := self._known) is None or known[0] != version or not self._is_valid(known[1]):
                known = self._known = (version, make())
            return known[1]

    def forget(self) -> None:
        self._known = None

    def peek(self, version: object) -> Value | None:
        """The value if it is there already. This waits for no other thread."""
        known = self._known
        return known[1] if known and known[0] == version and self._is_valid(known[1]) else None


class Candidate:
    """Good for one definition, one schema of the source, and one set of the session's settings."""

    def __init__(self, catalyst: Catalyst, definition: Definition, source: LoadedTable) -> None:
        self._engine = catalyst.engine
        self._bound = BoundDefinition(self._engine, definition, source)
        self._standing: Latest[TargetPosition] = Latest()
        self._changed: Latest[int | None] = Latest()
        self._combinations = {narrow: Latest(_is_usable) for narrow in (False, True)}
        self._scans: dict[tuple[bool, bool | None], Latest[Subplan]] = {
            (samples, narrow): Latest() for samples in (False, True) for narrow in (None, False, True)
        }
        self.definition = definition
        block = as_block(catalyst, definition, self._bound.summary.plan, self._bound.source.empty)
        self.columns, self.table_type = block.column_swaps(), block.leaf_type
        self.analyzed = AnalyzedDefinition(
            catalyst, definition, self._bound.summary.plan, block.expressions(self.columns)
        )
        self.obstacle = other_meaning(self._engine, definition)

    def reading(
        self, source: LoadedTable, snapshot: int | None, target: LoadedTable, staleness: dt.timedelta | None
    ) -> Reading:
        """How the reflection can answer for that snapshot of the source. No Spark job runs."""
        standing = self._standing.get(version_of(target), lambda: TargetPosition.of(target))
        if (why := self._bound.obstacle(source, target, standing)) or standing.progress is None:
            raise NoFit(f"it needs a refresh: {why}")
        position = standing.progress.snapshot
        if position == snapshot:
            return Reading(source, snapshot, target, position, "fresh")
        if staleness is not None and is_within(source.state, position, staleness):
            return Reading(source, snapshot, target, position, "stale")
        changed = self._changed.get((position, snapshot), lambda: self._changed_rows(source, position, snapshot))
        if changed is None:
            return Reading(source, snapshot, target, position, "fresh")
        whole, own = size(source.state, snapshot)[0], size(target.state, target.state.head())[0]
        if whole >= SMALL_TABLE_ROWS and 2 * (changed + own) > whole:
            raise NoFit(
                f"it is so far behind that the table is quicker: the changed files hold {changed:,} rows of {whole:,}"
            )
        return Reading(source, snapshot, target, position, "combined")

    def scan(self, reading: Reading, answers: Sequence[Answer], *, run: bool) -> Subplan:
        """The plan of the reflection's rows. Unless `run` is set, changes are left out, so it is only fit to check."""
        samples = any(answer.function == APPROXIMATE for answer in answers)
        narrow = all(answer.always_known for answer in answers)
        rows = self._combined(reading, narrow=narrow) if reading.mode == "combined" and run else None
        slot = self._scans[samples, None if rows is None else narrow]
        return slot.get((version_of(reading.target), rows), lambda: self._scan(reading.target, rows, samples=samples))

    def _scan(self, target: LoadedTable, combined: DataFrame | None, *, samples: bool) -> Subplan:
        head = target.state.head()
        stored = read_snapshot(self._engine, target, head) if combined is None else combined.alias(str(target.name))
        return self.analyzed.scan(in_few_tasks(stored, target.state), samples=samples)

    def _changed_rows(self, source: LoadedTable, position: int | None, snapshot: int | None) -> int | None:
        """None if no row changed."""
        with ChangeSet(self._engine, source, position, snapshot) as changes:
            return changes.files.records if changes.files else None

    def _combined(self, reading: Reading, *, narrow: bool) -> DataFrame:
        """The stored rows with the changes applied, computed now and shared by all queries of that snapshot.

        Computing at once means that a changed row on which the definition fails can't fail the user's query later.
        """
        version = (version_of(reading.target), reading.snapshot)
        rows = self._combinations[False].peek(version)  # with all the measures, it serves narrow queries too
        if not isinstance(rows, DataFrame):
            rows = self._combinations[narrow].get(version, lambda: self._combine(reading, narrow=narrow))
        if isinstance(rows, str):
            raise NoFit(rows)
        return rows

    def _combine(self, reading: Reading, *, narrow: bool) -> DataFrame | str:
        """The rows, or why there are none."""
        bound = BoundDefinition(self._engine, self.definition, reading.source)
        summary = bound.summary.always_known() if narrow else bound.summary
        try:
            with translated(), ExitStack() as cleanup:
                changes = cleanup.enter_context(
                    ChangeSet(bound.engine, reading.source, reading.position, reading.snapshot)
                )
                return summary.current(reading.target, [changes], cleanup).localCheckpoint(eager=True)
        except (QueryError, DataError) as fault:
            return f"the table's changes could not be applied to it: {fault}"


def _is_usable(combined: DataFrame | str) -> bool:
    return isinstance(combined, str) or is_intact(combined)


def other_meaning(engine: Engine, definition: Definition) -> str | None:
    for key, odd in UNTRACEABLE.items():
        then, now = definition.settings.get(key, ""), str(engine.spark.conf.get(key))
        if (then.lower() == odd) != (now.lower() == odd):
            return f"it was made with {key}={then}, and this session has {now}"
    return None


def version_of(table: LoadedTable) -> tuple[str, str]:
    return table.state.uuid, table.state.metadata_location
