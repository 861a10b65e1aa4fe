"""Makes, finds, refreshes and describes the reflections of a logical view."""

from __future__ import annotations

import datetime as dt
from dataclasses import replace

from pyspark.sql import DataFrame

from spark_ice.common.lexer import MalformedStatement
from spark_ice.consumers.lag import lag
from spark_ice.derived.measures import APPROXIMATE
from spark_ice.engine.catalyst.analysis import facts
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.joins import NotJoins
from spark_ice.engine.catalyst.plans import Plan
from spark_ice.engine.catalyst.query import Query
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import view
from spark_ice.errors import UsageError
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.names import TableName, quote
from spark_ice.operations.catalog import list_tables
from spark_ice.reflections.cache import ReflectionCache
from spark_ice.reflections.candidate import size
from spark_ice.reflections.clauses import ParsedDefinition
from spark_ice.reflections.creation import stem_of, typed
from spark_ice.reflections.lag import is_current
from spark_ice.reflections.matching import NoFit
from spark_ice.reflections.on_views import layout
from spark_ice.reflections.on_views.prepared import Kept, Prepared, joins_of
from spark_ice.reflections.on_views.proof import prove
from spark_ice.reflections.results import Reflection, RefreshResult
from spark_ice.views import materialize
from spark_ice.views.calls import refreshed


def create(source: TableHandle, draft: ParsedDefinition) -> None:
    engine, name = source.engine.plain(), source.name
    rows, types = engine.stored_sql(f"TABLE {name.sql}"), {}
    _require_joins(Catalyst(engine), name, rows)
    for sql in draft.expressions:
        try:
            found = facts(engine, rows, [sql])
        except UsageError as wrong:
            raise MalformedStatement(str(wrong), *draft.places[sql]) from None
        if not (found.row_only and found.columns):
            raise draft.fault(f"This depends on {found.outside}." if found.outside else "This reads no column.", sql)
        types[sql] = found.schema[0].dataType
    if sketched := [item for item in draft.measures if item.function == APPROXIMATE]:
        raise draft.fault(
            "A reflection on a view has no approximate counts. Make this a dimension.", sketched[0].argument
        )
    table = name.sibling(stem_of(name, draft.name) + layout.SUFFIX)
    if engine.find(table) and not find(source, draft.name):
        raise UsageError(f"{table} is taken. Give the reflection another name. Nothing was changed.")
    definition = replace(typed(engine, draft, types), namespace=name.namespace, table=table.name, view=name.name)
    plan = layout.summary_plan(engine, rows, definition)
    # Each session has its own name for the catalog, so the query leaves it out where that means the same view.
    short = quote(*name.parts[1:])
    text = layout.query(plan, short if engine.resolve(short) == name else name.sql)
    order = {
        "partition_by": [one.sql for one in definition.partition_by],
        "sort_by": list(map(quote, definition.sort_by)),
    }
    materialize(TableHandle(engine, table), text, {layout.ARGUMENT: definition.text()}, **order)  # type: ignore[arg-type]
    _prove(source, named(source, draft.name))


def _require_joins(catalyst: Catalyst, name: TableName, rows: DataFrame) -> None:
    counted = f"SELECT count(struct(*)) FROM {view('rows')}"
    try:
        joins_of(catalyst, Plan(catalyst, catalyst.engine.sql(counted, {"rows": rows})).blocks()[0])
        if outside := Query(catalyst.engine, rows).outside:
            raise NotJoins(f"rows that depend on {outside}")
    except NotJoins as part:
        raise UsageError(
            f"A reflection needs a view of tables, filters, and inner or left joins, but {name} has {part}. Nothing"
            " was changed. Make that part a materialized view, and put the view on it."
        ) from None


def find(source: TableHandle, name: str) -> Kept | None:
    kept = Kept.of(source.engine.find(source.name.sibling(stem_of(source.name, name) + layout.SUFFIX)))
    is_own = (
        kept and kept.reflection and kept.reflection.name.lower() == str(name).lower() and kept.source == source.name
    )
    return kept if is_own else None


def named(source: TableHandle, name: str) -> Kept:
    if kept := find(source, name):
        return kept
    known = ", ".join(one.reflection.name for one in every(source) if one.reflection) or "none"
    raise UsageError(f"{source.name} has no reflection {name!r}. Its reflections: {known}.", table=source.name)


def every(source: TableHandle) -> list[Kept]:
    tables, prefix = list_tables(source.engine, quote(*source.name.parts[:-1])), stem_of(source.name, "")
    alike = (table for table in tables if table.name.startswith(prefix) and table.name.endswith(layout.SUFFIX))
    found = (Kept.of(source.engine.find(table)) for table in alike)
    return [kept for kept in found if kept and kept.reflection and kept.source == source.name]


def refresh(source: TableHandle, kept: Kept, *, full: bool, upkeep: Upkeep | None) -> RefreshResult:
    assert kept.reflection is not None
    name, table = kept.reflection.name, TableHandle(source.engine, kept.table.name)
    if (before := describe(source, kept)).status == "broken":
        return RefreshResult(name, str(source.name), "broken", str(before.reason))
    done = refreshed(source.engine, [table.name], full=full, raising=True)[str(table.name)]
    assert done.mode != "failed" and done.mode != "skipped"
    if done.mode != "noop":
        try_upkeep(table, upkeep)
    _prove(source, named(source, name))
    return RefreshResult(name, str(source.name), done.mode, done.reason, None, done.files_read, done.recomputed_groups)


def describe(source: TableHandle, kept: Kept) -> Reflection:
    definition, state = kept.reflection, kept.table.state
    assert definition is not None
    lists = (tuple(map(str, definition.dimensions)), tuple(definition.aggregates))
    described = Reflection(
        definition.name, str(source.name), "fresh", None, *lists, str(kept.table.name), None, *size(state, state.head())
    )
    try:
        sources = Prepared(ReflectionCache.of(source.engine).catalyst, kept).meaning.sources
        reached = kept.position().made_from
    except NoFit as why:
        verdict, _, reason = str(why).partition(": ")
        return replace(
            described, status="needs_refresh" if "refresh" in verdict else "broken", reason=reason or verdict
        )
    lags = [
        lag(table, reached.get(uuid)) for uuid, table in sources.items() if not is_current(table, reached.get(uuid))
    ]
    known = [one for one in lags if one is not None]
    longest = max(known, default=dt.timedelta()) if len(known) == len(lags) else None
    return replace(described, status="behind" if lags else "fresh", lag=longest)


def _prove(source: TableHandle, kept: Kept) -> None:
    try:
        prove(source.engine, kept, Prepared(ReflectionCache.of(source.engine).catalyst, kept))
    except NoFit:  # something changed meanwhile, and queries keep all of its joins until the next refresh
        return
