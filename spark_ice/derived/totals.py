"""Keeps stored aggregates current from signed rows, wherever those come from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.changes import ChangeSet
from spark_ice.derived.measures import ROWS
from spark_ice.derived.summary_plan import STALE, SummaryPlan
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.key_sets import Keys
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.fields import Field
from spark_ice.names import quote, quote_all, same_keys
from spark_ice.operations.merge import BROADCAST_ROWS, run_merge
from spark_ice.operations.writes import Destination, append

_ONE_TASK_BYTES = 128 * 2**20


def is_quick_to_rewrite(table: LoadedTable) -> bool:
    """A MERGE into such a table would rewrite most of it too, and take five times the Spark jobs."""
    head = table.state.snapshots.get(table.state.head() or 0)
    is_one_piece = head and (head.count("total-data-files") <= 1 or not table.state.partition_fields)
    return bool(head and is_one_piece and head.count("total-records") <= BROADCAST_ROWS)


@dataclass(frozen=True)
class _Update:
    """`reread` counts groups. `touched` is None unless a large table's were counted; the stored ones meet `bounds`."""

    rows: DataFrame
    reread: int
    touched: int | None
    bounds: str


class Totals:
    """A subclass says what is aggregated, by `_signed` and `_reread`."""

    def __init__(self, engine: Engine, plan: SummaryPlan) -> None:
        self._engine, self.plan = engine, plan

    def _signed(self, changes: Sequence[ChangeSet]) -> DataFrame:
        """The rows that came and went."""
        raise NotImplementedError

    def _reread(self, changes: Sequence[ChangeSet], groups: DataFrame) -> tuple[DataFrame, int]:
        """All present rows of these groups, as the plan projects them; and the number of groups."""
        raise NotImplementedError

    def fresh(self, rows: DataFrame) -> DataFrame:
        return self._engine.sql(self.plan.fresh(self.plan.projected(view("rows"))), {"rows": rows})

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        columns, groups = to.table.state.columns, list(self.plan.dimensions)
        with ExitStack() as cleanup:
            update = self._updated(to.table, changes, cleanup, touched_only=True)
            rows = cleanup.enter_context(self._engine.materialize(update.rows)) if update.reread else update.rows
            on = f"{same_keys(groups, 'target', 'source')} AND {update.bounds}"
            gone = f"`source`.{ROWS} = 0" if groups else "false"
            if update.touched is None:
                values = ", ".join(f"{quote(name)} = {quote('source', name)}" for name in columns)
                clauses = (
                    f"WHEN MATCHED AND {gone} THEN DELETE WHEN MATCHED THEN UPDATE SET {values} WHEN NOT MATCHED AND"
                    f" NOT ({gone}) THEN INSERT ({quote_all(columns)}) VALUES ({quote_all(columns, 'source')})"
                )
                run_merge(to, rows, on, clauses, None)
            elif update.touched:  # a MERGE that also inserts would shuffle all that it reads of the table
                run_merge(to, rows.select(*map(quote, groups), ROWS), on, "WHEN MATCHED THEN DELETE", update.touched)
                append(to, rows.where(f"{ROWS} > 0") if groups else rows)
        return update.reread

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        if not is_quick_to_rewrite(target) or self.plan.may_go_stale:
            return None
        one_task = sum(one.files.bytes for one in changes) <= _ONE_TASK_BYTES
        text = self.plan.combined(view("stored"), view("deltas"), touched_only=False, one_task=one_task)
        stored = read_snapshot(self._engine, target, target.state.head())
        return self._engine.sql(text, {"stored": stored, "deltas": self._deltas(changes)}).drop(STALE)

    def current(self, target: LoadedTable, changes: Sequence[ChangeSet], cleanup: ExitStack) -> DataFrame:
        """All of the target's rows as they would be with the changes applied. Nothing is written."""
        return self._updated(target, changes, cleanup, touched_only=False).rows

    def _updated(
        self, target: LoadedTable, changes: Sequence[ChangeSet], cleanup: ExitStack, *, touched_only: bool
    ) -> _Update:
        plan, engine, head = self.plan, self._engine, target.state.head()
        stored = read_snapshot(engine, target, head)
        deltas, touched, bounds = self._deltas(changes), None, "true"
        if touched_only and head and target.state.snapshots[head].count("total-records") > BROADCAST_ROWS:
            deltas = cleanup.enter_context(engine.materialize(deltas))
            stored, touched, bounds = self._within(stored, deltas, target.state.fields)
        text = plan.combined(view("stored"), view("deltas"), touched_only=touched_only)
        rows = engine.sql(text, {"stored": stored, "deltas": deltas})
        if touched_only or plan.may_go_stale:
            rows = cleanup.enter_context(engine.materialize(rows))
        if not plan.may_go_stale:
            return _Update(rows.drop(STALE), 0, touched, bounds)
        needed, count = self._reread(changes, rows.where(STALE))
        known = rows.where(f"NOT {STALE}").drop(STALE)
        if not count:
            return _Update(known, 0, touched, bounds)
        both = f"SELECT * FROM {view('known')} UNION ALL " + plan.fresh(f"SELECT * FROM {view('needed')}")
        return _Update(engine.sql(both, {"known": known, "needed": needed}), count, touched, bounds)

    def _deltas(self, changes: Sequence[ChangeSet]) -> DataFrame:
        text = self.plan.deltas(self.plan.projected(view("rows"), signed=True))
        return self._engine.sql(text, {"rows": self._signed(changes)})

    def _within(self, rows: DataFrame, groups: DataFrame, fields: Sequence[Field]) -> tuple[DataFrame, int, str]:
        """The rows of these held groups; their number; and a condition on `target` that skips the others' files.

        `fields` are those of the dimensions that are a table's own columns.
        """
        names, stored = list(self.plan.dimensions), {field["name"]: field for field in fields}
        keys = Keys(self._engine, groups, [quote(name) for name in names])
        if not keys.count:
            return rows.limit(0), 0, "false"
        pairs = ((key, stored[name]) for key, name in zip(keys.names, names, strict=True) if name in stored)
        bounds = " AND ".join(f"({keys.condition(*pair, takes_nulls=True, alias='target')})" for pair in pairs)
        hint = "/*+ BROADCAST(g) */ " if keys.count <= BROADCAST_ROWS else ""
        joined = f"{view('rows')} `target` LEFT SEMI JOIN {view('groups')} g ON {same_keys(names, 'target', 'g')}"
        text = f"SELECT {hint}* FROM {joined} WHERE {bounds or 'true'}"
        return self._engine.sql(text, {"rows": rows, "groups": groups}), keys.count, bounds or "true"
