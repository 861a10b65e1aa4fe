"""An aggregate of a table, kept current from the table's changes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType
from typing_extensions import Unpack

from spark_ice.changes import ChangeSet
from spark_ice.derived.following import FollowOptions, FollowSettings, SyncResult, follow
from spark_ice.derived.measures import ROWS, Argument, Measure, not_a_measure
from spark_ice.derived.source import Source
from spark_ice.derived.summary_plan import STALE, SummaryPlan
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.scans import iceberg_fields, read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.ordering import is_collated, is_orderable
from spark_ice.engine.rowsql import KeyRange
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import Field
from spark_ice.names import find_column, quote, quote_all, same_keys
from spark_ice.operations.definition import optional
from spark_ice.operations.merge import BROADCAST_ROWS, run_merge
from spark_ice.operations.writes import Destination

DAY_START = "_ice_start_"
"""Begins the name of a reflection's hidden dimension, which no state column can clash with."""
_ONE_TASK_BYTES = 128 * 2**20

Dimensions = str | Sequence[str] | Mapping[str, str]


def summarize(
    source: TableHandle,
    target: TableHandle,
    *,
    by: Dimensions,
    measures: Mapping[str, str],
    where: str | None = None,
    **options: Unpack[FollowOptions],
) -> SyncResult:
    """See `Table.summarize_to`."""
    return follow(source, target, lambda bound: Summary(bound, by, measures, where), FollowSettings(**options))


class Summary:
    def __init__(self, source: Source, by: Dimensions, measures: Mapping[str, str], where: str | None) -> None:
        self._source, self._engine = source, source.engine
        if not isinstance(measures, Mapping) or not measures:
            raise UsageError("measures maps one or more names to aggregates, such as {'n': 'count(*)'}.")
        dimensions = dict(by) if isinstance(by, Mapping) else _columns(source, by)
        parsed = [Measure.parse(name, text) for name, text in measures.items()]
        _check_names([*dimensions, *measures])
        arguments = list(dict.fromkeys(measure.argument for measure in parsed if measure.argument is not None))
        for measure in parsed:
            _check_argument(self._engine, measure, measures[measure.name])
        found, meaning = source.examine([*arguments, *dimensions.values(), where or "true"])
        typed = {text: Argument(index, text, found.schema[index].dataType) for index, text in enumerate(arguments)}
        stored = {name: found.schema[len(arguments) + index].dataType for index, name in enumerate(dimensions)}
        stored |= {m.name: typed[m.argument].type for m in parsed if m.argument and not m.function.startswith("count")}
        _check_types(stored)
        self.plan = SummaryPlan(dimensions, parsed, typed, source.condition(where or None))
        self.properties: Mapping[str, str] = {}
        named = [[measure.name, measure.function, measure.argument] for measure in parsed]
        self.meaning: Mapping[str, Any] = {"kind": "summary", "by": list(dimensions), "measures": named, **meaning}

    @cached_property
    def fields(self) -> Sequence[Field]:
        return iceberg_fields(self._engine, optional(self.compute(None).schema))

    def compute(self, snapshot: int | None) -> DataFrame:
        return self._engine.sql(self.plan.fresh(self.plan.projected(view("rows"))), {"rows": self._source.at(snapshot)})

    def check(self, snapshot: int | None) -> None:
        """Any rows can be summarized."""

    def cost(self, files: FileDiff) -> int:
        return files.records

    def apply(self, to: Destination, changes: ChangeSet) -> int:
        plan, columns = self.plan, to.table.state.columns
        with ExitStack() as cleanup:
            rows, recomputed = self._updated(to.table, changes, cleanup, touched_only=True)
            gone = f"`source`.{ROWS} = 0" if plan.dimensions else "false"
            values = ", ".join(f"{quote(name)} = {quote('source', name)}" for name in columns)
            clauses = (
                f"WHEN MATCHED AND {gone} THEN DELETE WHEN MATCHED THEN UPDATE SET {values} WHEN NOT MATCHED AND NOT"
                f" ({gone}) THEN INSERT ({quote_all(columns)}) VALUES ({quote_all(columns, 'source')})"
            )
            kept = cleanup.enter_context(self._engine.materialize(rows)) if recomputed else rows
            run_merge(to, kept, same_keys(plan.dimensions, "target", "source"), clauses, None)
        return recomputed

    def rewritten(self, target: LoadedTable, changes: ChangeSet) -> DataFrame | None:
        """A MERGE into one small file would rewrite all of it too, and take five times the Spark jobs."""
        head = target.state.snapshots.get(target.state.head() or 0)
        is_small = head and head.count("total-data-files") == 1 and head.count("total-records") <= BROADCAST_ROWS
        if not is_small or self.plan.may_go_stale or changes.files.bytes > _ONE_TASK_BYTES:
            return None
        text = self.plan.combined(view("stored"), view("deltas"), touched_only=False, one_task=True)
        stored = read_snapshot(self._engine, target, target.state.head())
        return self._engine.sql(text, {"stored": stored, "deltas": self._deltas(changes)}).drop(STALE)

    def always_known(self) -> Summary:
        """The summary of just those measures whose `current` never rereads the source's groups."""
        narrower = copy.copy(self)
        narrower.plan = self.plan.always_known()
        return narrower

    def current(self, target: LoadedTable, changes: ChangeSet, cleanup: ExitStack) -> DataFrame:
        """All of the target's rows as they would be with the changes applied. Nothing is written."""
        return self._updated(target, changes, cleanup, touched_only=False)[0]

    def _updated(
        self, target: LoadedTable, changes: ChangeSet, cleanup: ExitStack, *, touched_only: bool
    ) -> tuple[DataFrame, int]:
        plan, engine, head = self.plan, self._engine, target.state.head()
        stored = read_snapshot(engine, target, head)
        deltas = self._deltas(changes)
        if touched_only and head and target.state.snapshots[head].count("total-records") > BROADCAST_ROWS:
            deltas = cleanup.enter_context(engine.materialize(deltas))
            stored = self._within(stored, deltas, target.state.fields)[0]
        rows = engine.sql(
            plan.combined(view("stored"), view("deltas"), touched_only=touched_only),
            {"stored": stored, "deltas": deltas},
        )
        if touched_only or plan.may_go_stale:
            rows = cleanup.enter_context(engine.materialize(rows))
        if not plan.may_go_stale:
            return rows.drop(STALE), 0
        projected = engine.sql(plan.projected(view("rows")), {"rows": self._source.at(changes.end)})
        needed, count = self._within(projected, rows.where(STALE), self._plain_dimensions())
        known = rows.where(f"NOT {STALE}").drop(STALE)
        if not count:
            return known, 0
        both = f"SELECT * FROM {view('known')} UNION ALL " + plan.fresh(f"SELECT * FROM {view('needed')}")
        return engine.sql(both, {"known": known, "needed": needed}), count

    def _deltas(self, changes: ChangeSet) -> DataFrame:
        text = self.plan.deltas(self.plan.projected(view("rows"), signed=True))
        return self._engine.sql(text, {"rows": self._source.named(changes.signed)})

    def _within(self, rows: DataFrame, groups: DataFrame, fields: Sequence[Field]) -> tuple[DataFrame, int]:
        """The rows that belong to these groups, with a filter that skips files; and the number of groups."""
        span = KeyRange.of(self.plan.dimensions, groups.schema, fields)
        items = ", ".join(["count(*) AS `groups`", *span.aggregates()])
        survey = self._engine.rows(f"SELECT {items} FROM {view('groups')}", {"groups": groups})[0].asDict()
        if not survey["groups"]:
            return rows.limit(0), 0
        hint = "/*+ BROADCAST(g) */ " if survey["groups"] <= BROADCAST_ROWS else ""
        joined = f"{view('rows')} r LEFT SEMI JOIN {view('groups')} g ON {same_keys(self.plan.dimensions, 'r', 'g')}"
        text = f"SELECT {hint}* FROM {joined} WHERE {span.condition(survey, 'r')}"
        return self._engine.sql(text, {"rows": rows, "groups": groups}), survey["groups"]

    def _plain_dimensions(self) -> list[Field]:
        """The dimensions that are source columns, as fields under the summary's names."""
        columns = {name: find_column(text, list(self._source.fields)) for name, text in self.plan.dimensions.items()}
        return [{**self._source.fields[column], "name": name} for name, column in columns.items() if column]


def _columns(source: Source, by: str | Sequence[str]) -> dict[str, str]:
    names = [by] if isinstance(by, str) else list(by)
    try:
        source.pick(names)
    except UsageError as wrong:
        raise UsageError(f"{wrong} To group by an expression, name it: by={{'day': 'to_date(ts)'}}.") from None
    return {column: quote(column) for name in names if (column := find_column(name, list(source.fields)))}


def _check_names(names: Sequence[str]) -> None:
    folded = [name.lower() for name in names]
    for name in names:
        is_reserved = name.startswith("_ice_") and not name.startswith(DAY_START)
        if folded.count(name.lower()) > 1 or is_reserved or not name:
            raise UsageError(f"{name!r} can't name a column of the summary: it is used twice, or starts with _ice_.")


def _check_argument(engine: Engine, measure: Measure, text: str) -> None:
    """What lies between the outer brackets of `sum(a) / sum(b)` is no expression."""
    try:
        if measure.argument is not None:
            checked(engine, measure.argument)
    except UsageError as wrong:
        raise not_a_measure(measure.name, text) from wrong


def _check_types(stored: Mapping[str, DataType]) -> None:
    for name, kind in stored.items():
        if not is_orderable(kind):
            raise UsageError(
                f"The summary's column {name!r} is made of {kind.simpleString()}, which Spark can't compare. Nothing"
                " was changed. Use a part of it, or to_json()."
            )
        if is_collated(kind):
            raise UsageError(
                f"The summary's column {name!r} is made of {kind.simpleString()}. Iceberg stores no collation, so a"
                " catch-up would compare its values differently. Nothing was changed. Use lower() or upper() instead."
            )
