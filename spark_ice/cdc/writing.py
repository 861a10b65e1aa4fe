"""Surveys a batch of events, picks the plan that fits, and runs it on a stage's branch."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.cdc import history, latest
from spark_ice.cdc.layout import DELETE, TRUNCATE, UPSERT, Layout, Merge
from spark_ice.cdc.memory import Memory, remembered
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.rowsql import KeyRange
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.state import TableState
from spark_ice.operations import writes
from spark_ice.operations.merge import is_dense, run_merge

_KEYED = f"kind IN ({UPSERT}, {DELETE})"


@dataclass(frozen=True)
class EventCounts:
    """`own_range` bounds the batch's keys under the plan's names, and `target_range` under the alias `target`."""

    upserts: int
    deletes: int
    truncates: int
    partial: int
    moves: int
    remembered: int
    null_keys: int
    own_range: str
    target_range: str

    @classmethod
    def of(cls, engine: Engine, layout: Layout, events: DataFrame, state: TableState) -> EventCounts:
        keys = {key.id: key for key in layout.keys}
        fields = [{**field, "name": str(keys[field["id"]])} for field in state.fields if field["id"] in keys]
        span = KeyRange.of(map(str, layout.keys), events.schema, fields)
        tests = [f"kind = {kind}" for kind in (UPSERT, DELETE, TRUNCATE)]
        tests += [f"kind = {UPSERT} AND size(unset) > 0", "move IS NOT NULL", remembered(layout)]
        tests.append(f"{_KEYED} AND ({' OR '.join(f'{key} IS NULL' for key in layout.keys)})")
        totals = [*(f"count_if({test})" for test in tests), *span.aggregates(_KEYED)]
        row = engine.rows(f"SELECT {', '.join(totals)} FROM {view('events')}", {"events": events})[0]
        named = KeyRange({key.name: key.type for key in layout.keys if str(key) in span.columns})
        ranges = span.condition(row.asDict()), named.condition(row.asDict(), "target")
        return cls(*row[: len(tests)], *ranges)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Writer:
    layout: Layout
    events: DataFrame
    survey: EventCounts
    memory: Memory

    def __call__(self, to: writes.Destination) -> None:
        engine, layout, survey = to.engine, self.layout, self.survey
        views = {"events": self.events, "truncates": self._truncates()}
        is_simple = not (layout.history or layout.deleted_flag)
        if layout.per_column or not is_simple or survey.truncates:
            views["target"] = read_snapshot(engine, to.table, to.table.state.head(to.branch))
        sweeps = bool(survey.truncates)
        # A truncate that is newer than every row, as it mostly is, only has to drop the files.
        if (
            sweeps
            and is_simple
            and not engine.rows(latest.survivors(layout, view("target"), view("truncates")), _given(views))
        ):
            writes.delete(to, "true")
            views["target"], sweeps = to.empty, False
        if not (sweeps or survey.upserts or survey.deletes):
            return
        bounds = "true" if sweeps else survey.target_range
        views["memory"] = self.memory.events("true" if sweeps else survey.own_range)
        memory, truncates = (None if views[name] is None else view(name) for name in ("memory", "truncates"))
        if is_simple and not (layout.per_column or sweeps):
            plan = latest.whole_rows(layout, view("events"), memory, truncates, null_keys=bool(survey.null_keys))
            # A batch without deletes may only insert, and must then stay an append.
            dense = survey.deletes > 0 and is_dense(to, bounds, survey.upserts + survey.deletes)
            source = engine.sql(plan.source, _given(views))
            run_merge(to, source, f"{plan.on} AND {bounds}", plan.clauses, None, all_files=dense)
            return
        plan = self._reading_plan(memory, truncates, f"(SELECT * FROM {view('target')} target WHERE {bounds})", sweeps)
        with engine.materialize(engine.sql(plan.source, _given(views))) as rows:
            run_merge(to, rows, f"{plan.on} AND {bounds}", plan.clauses, None)

    def _reading_plan(self, memory: str | None, truncates: str | None, target: str, sweeps: bool) -> Merge:
        layout, events = self.layout, view("events")
        keys = f"SELECT {layout.key} FROM {events} WHERE {_KEYED}"
        if sweeps and layout.history:
            keys += " UNION ALL " + history.truncated_keys(layout, target, f"{events} WHERE kind = {TRUNCATE}")
        elif sweeps:
            keys += " UNION ALL " + latest.truncated_keys(layout, target, view("truncates"))
        planner = history.versions if layout.history else latest.by_column
        return planner(layout, events, memory, truncates, target, f"(SELECT DISTINCT * FROM ({keys}))")

    def _truncates(self) -> DataFrame | None:
        """The batch's and the remembered ones; None if the table never had any."""
        pointer, only = self.memory.pointer, f"kind = {TRUNCATE}"
        new = self.events.where(only) if self.survey.truncates else None
        old = self.memory.events(only) if pointer and pointer.truncated else None
        return new if old is None else old if new is None else old.unionByName(new)


def _given(views: dict[str, DataFrame | None]) -> dict[str, DataFrame]:
    return {name: rows for name, rows in views.items() if rows is not None}
