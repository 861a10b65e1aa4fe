"""The public calls on materialized views."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypedDict

from pyspark.sql import DataFrame
from typing_extensions import Unpack

from spark_ice.audits import Audit
from spark_ice.audits.model import audit_list
from spark_ice.common.durations import Age
from spark_ice.common.options import require_choice
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.consumers.pins import PIN_AGE
from spark_ice.derived.catch_up import SyncResult
from spark_ice.derived.definition import Definition, Strategy, common_parts
from spark_ice.derived.following import RUN_ATTEMPTS
from spark_ice.engine import dialect
from spark_ice.engine.catalyst.analysis import statement
from spark_ice.engine.catalyst.unparsing import portable_text
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, SparkIceError, SparkStopped, TableNotFound, UsageError
from spark_ice.names import TableName
from spark_ice.operations.catalog import list_tables
from spark_ice.operations.definition import property_text
from spark_ice.records import keys
from spark_ice.views.choosing import Request
from spark_ice.views.run import Cycle, RefreshRun, Run, not_refreshable
from spark_ice.views.view import View
from spark_ice.wap.options import Quarantine, failure_policy


class MaterializeOptions(TypedDict, total=False):
    """The options of `Lake.materialize`."""

    strategy: Strategy
    audits: Audit | Sequence[Audit]
    on_failure: Literal["discard", "quarantine"] | Quarantine
    partition_by: str | Sequence[str]
    sort_by: str | Sequence[str]
    properties: Mapping[str, object]
    pin: bool
    pin_for: Age
    overwrite: bool
    full: bool


def materialize(
    table: TableHandle,
    query: str | DataFrame,
    arguments: Mapping[str, str] | None = None,
    **options: Unpack[MaterializeOptions],
) -> SyncResult:
    """See `Lake.materialize`. `arguments` are stored with the definition, for another call that makes views."""
    prepare = defining(table, query, options, arguments)

    def attempt() -> SyncResult:
        with (run := Run(table.engine, {})).visiting(table.name):
            return prepare(run).refresh()

    return retrying(attempt, limit=RUN_ATTEMPTS, when=any_conflict)


def defining(
    table: TableHandle, query: str | DataFrame, options: MaterializeOptions, arguments: Mapping[str, str] | None = None
) -> Callable[[Run], View]:
    """Checks the call. The function that it gives brings a run as far as the view itself."""
    require_choice("strategy", strategy := options.get("strategy", "auto"), ("auto", "incremental", "full"))
    if (policy := failure_policy(options.get("on_failure", "discard"))) == "keep":
        raise UsageError("A view keeps no failed stage, since its next refresh makes the rows again.")
    audits, engine = audit_list(options.get("audits", ())), table.engine.plain()
    definition = Definition(
        "view",
        quarantine=policy if isinstance(policy, Quarantine) else None,
        arguments=arguments or {},
        strategy=strategy,
        partition_by=_listed(options.get("partition_by", ())),
        sort_by=_listed(options.get("sort_by", ())),
        properties={key: property_text(value) for key, value in options.get("properties", {}).items()},
        **common_parts(engine, table.name, audits, options.get("pin", True), options.get("pin_for", PIN_AGE)),
    )
    if own := [key for key in definition.properties if key in (keys.DERIVED, keys.DEFINITION)]:
        raise UsageError(f"The property {own[0]} is the kit's own record, and can't be set by hand.")
    if isinstance(query, str):
        engine.require_same_reading(query)
        if "${" in query and (engine.setting(dialect.SUBSTITUTION) or "true").lower() == "true":
            raise UsageError("A view stores its query, so ${...} is not filled in. Put the value itself into the text.")
        if not statement(engine, query).is_query:
            raise UsageError(f"A materialized view is made from a query, not from: {query.strip()[:200]}")
    elif not isinstance(query, DataFrame):
        raise UsageError(f"A view's query is SQL text or a Spark DataFrame, not {type(query).__name__}.")

    def prepare(run: Run) -> View:
        found, given = table.find(), analyzed(query)
        text = portable_text(engine, query, given)
        unstored = definition.unstored or (None if text else "its query could not be put into SQL of its own")
        stored = replace(definition, query=text or "", unstored=unstored).as_read("The view's definition")
        overwrite, full = options.get("overwrite", False), options.get("full", False)
        request = Request(stored, audits, overwrite, full, anew=strategy == "full")
        ready = [given] if text is None or text is query else []
        target = TableHandle(engine, table.name)
        return run.view(target, found, request, lambda: ready.pop() if ready else analyzed(text or query))

    def analyzed(source: str | DataFrame) -> DataFrame:
        return engine.sql(source) if isinstance(source, str) else engine.adopt(source)

    return prepare


def refresh(engine: Engine, name: str, *, full: bool = False) -> RefreshRun:
    """See `Lake.refresh`."""
    return refreshed(engine, _named(engine, name), full=full, raising=False)


def refreshed(engine: Engine, names: Sequence[TableName], *, full: bool, raising: bool) -> RefreshRun:
    """Without `raising`, a table's failure is only reported, and the others go on."""
    results: dict[TableName, SyncResult] = {}

    def attempt() -> None:
        run = Run(engine, results, rebuilt=names if full else ())
        for table in names:
            try:
                run.version(table, asked=True)
            except SparkIceError as failure:
                if raising or isinstance(failure, CommitConflict | Cycle | SparkStopped):
                    raise

    retrying(attempt, limit=RUN_ATTEMPTS, when=any_conflict)
    tables = tuple(results.values())
    return RefreshRun(all(one.mode not in ("failed", "skipped") for one in tables), tables)


def _named(engine: Engine, name: str) -> list[TableName]:
    """A table, or else the derived tables of a namespace."""
    table = engine.resolve(name)
    if table.namespace and (found := engine.find(table)):
        if Definition.in_force(found) is None:
            raise UsageError(not_refreshable(table, None))
        return [table]
    parts = engine.namespace(name)
    if len(parts) < 2 or not engine.has_namespace(parts):
        raise TableNotFound(f"{name} is neither a table nor a namespace.", table=name)
    tables = (engine.find(table) for table in list_tables(engine, name))
    return [table.name for table in tables if table and Definition.in_force(table)]


def _listed(terms: str | Sequence[str]) -> tuple[str, ...]:
    return (terms,) if isinstance(terms, str) else tuple(terms)
