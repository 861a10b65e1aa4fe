"""Keeps stored aggregates current from signed rows, wherever those come from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_ice.changes import ChangeSet
from spark_ice.derived.measures import ROWS
from spark_ice.derived.summary_plan import STALE, SummaryPlan
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.key_sets import Keys
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.names import quote, quote_all, same_keys
from spark_ice.operations.merge import BROADCAST_ROWS, run_merge
from spark_ice.operations.writes import Destination

_ONE_TASK_BYTES = 128 * 2**20


def is_one_small_file(table: LoadedTable) -> bool:
    """A MERGE into such a table would rewrite all of it too, and take five times the Spark jobs."""
    head = table.state.snapshots.get(table.state.head() or 0)
    return bool(head and head.count("total-data-files") <= 1 and head.count("total-records") <= BROADCAST_ROWS)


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
        plan, columns = self.plan, to.table.state.columns
        with ExitStack() as cleanup:
            rows, recomputed, bounds = self._updated(to.table, changes, cleanup, touched_only=True)
            if bounds == "false":  # no group is touched, and Spark can't plan such a MERGE
                return 0
            gone = f"`source`.{ROWS} = 0" if plan.dimensions else "false"
            values = ", ".join(f"{quote(name)} = {quote('source', name)}" for name in columns)
            clauses = (
                f"WHEN MATCHED AND {gone} THEN DELETE WHEN MATCHED THEN UPDATE SET {values} WHEN NOT MATCHED AND NOT"
                f" ({gone}) THEN INSERT ({quote_all(columns)}) VALUES ({quote_all(columns, 'source')})"
            )
            kept = cleanup.enter_context(self._engine.materialize(rows)) if recomputed else rows
            run_merge(to, kept, f"{same_keys(plan.dimensions, 'target', 'source')} AND {bounds}", clauses, None)
        return recomputed

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        if not is_one_small_file(target) or self.plan.may_go_stale:
            return None
        one_task = sum(one.files.bytes for one in changes) <= _ONE_TASK_BYTES
        text = self.plan.combined(view("stored"), view("deltas"), touched_only=False, one_task=one_task)
        stored = read_snapshot(self._engine, target, target.state.head())
        return self._engine.sql(text, {"stored": stored, "deltas": self._deltas(changes)}).drop(STALE)

    def current(self, target: LoadedTable, changes: Sequence[ChangeSet], cleanup: ExitStack) -> DataFrame:
        """All of the target's rows as they would be with the changes applied. Nothing is written."""
        return self._updated(target, changes, cleanup, touched_only=False)[0]

    def _updated(
        self, target: LoadedTable, changes: Sequence[ChangeSet], cleanup: ExitStack, *, touched_only: bool
    ) -> tuple[DataFrame, int, str]:
        """The rows; how many groups were reread; and a condition on `target` that the stored ones among them meet."""
        plan, engine, head = self.plan, self._engine, target.state.head()
        stored = read_snapshot(engine, target, head)
        deltas, bounds = self._deltas(changes), "true"
        if touched_only and head and target.state.snapshots[head].count("total-records") > BROADCAST_ROWS:
            deltas = cleanup.enter_context(engine.materialize(deltas))
            stored, bounds = self._touched(target, stored, deltas)
        rows = engine.sql(
            plan.combined(view("stored"), view("deltas"), touched_only=touched_only),
            {"stored": stored, "deltas": deltas},
        )
        if touched_only or plan.may_go_stale:
            rows = cleanup.enter_context(engine.materialize(rows))
        if not plan.may_go_stale:
            return rows.drop(STALE), 0, bounds
        needed, count = self._reread(changes, rows.where(STALE))
        known = rows.where(f"NOT {STALE}").drop(STALE)
        if not count:
            return known, 0, bounds
        both = f"SELECT * FROM {view('known')} UNION ALL " + plan.fresh(f"SELECT * FROM {view('needed')}")
        return engine.sql(both, {"known": known, "needed": needed}), count, bounds

    def _deltas(self, changes: Sequence[ChangeSet]) -> DataFrame:
        text = self.plan.deltas(self.plan.projected(view("rows"), signed=True))
        return self._engine.sql(text, {"rows": self._signed(changes)})

    def _touched(self, target: LoadedTable, stored: DataFrame, deltas: DataFrame) -> tuple[DataFrame, str]:
        """The stored rows of the groups that have deltas, and a condition on `target` that skips the others' files."""
        groups, fields = list(self.plan.dimensions), {field["name"]: field for field in target.state.fields}
        keys = Keys(self._engine, deltas, [F.col(quote(name)) for name in groups])
        if not keys.count:
            return stored.limit(0), "false"
        pairs = zip(keys.names, groups, strict=True)
        terms = (keys.condition(key, fields[name], takes_nulls=True, alias="target") for key, name in pairs)
        bounds = " AND ".join(f"({term})" for term in terms) or "true"
        hint = "/*+ BROADCAST(g) */ " if keys.count <= BROADCAST_ROWS else ""
        joined = f"{view('rows')} `target` LEFT SEMI JOIN {view('groups')} g ON {same_keys(groups, 'target', 'g')}"
        text = f"SELECT {hint}* FROM {joined} WHERE {bounds}"
        return self._engine.sql(text, {"rows": stored, "groups": deltas}), bounds
