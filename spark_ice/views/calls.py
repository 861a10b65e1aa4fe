"""The public calls on materialized views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, TypedDict, cast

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
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.local_rows import Rows, is_rows
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, SparkIceError, SparkStopped, TableNotFound, UsageError
from spark_ice.names import TableName
from spark_ice.operations.catalog import list_tables
from spark_ice.operations.definition import property_text
from spark_ice.records import keys
from spark_ice.views.choosing import Request
from spark_ice.views.run import Cycle, RefreshRun, Run, in_attempts, not_refreshable
from spark_ice.views.unchanged import Refreshed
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
    query: str | Rows,
    arguments: Mapping[str, str] | None = None,
    **options: Unpack[MaterializeOptions],
) -> SyncResult:
    """See `Lake.materialize`. `arguments` are stored with the definition, for another call that makes views."""
    if not isinstance(query, str | DataFrame) and is_rows(query):
        query = table.engine.adopt(query)
    call = Defining(table, cast("str | DataFrame", query), options, arguments)

    def attempt() -> SyncResult:
        with (run := Run(table.engine, {})).visiting(table.name):
            found = table.find()
            return (call.unchanged(run, found) or call.view(run, found).refresh())[0]

    return retrying(attempt, limit=RUN_ATTEMPTS, when=any_conflict)


class Defining:
    """A call that defines a view, with its options checked. It may serve several attempts.

    With `unstored`, nothing else can refresh the view. Without `eager`, the strategy `full` waits for a change.
    """

    def __init__(
        self,
        table: TableHandle,
        query: str | DataFrame,
        options: MaterializeOptions,
        arguments: Mapping[str, str] | None = None,
        *,
        unstored: str | None = None,
        eager: bool = True,
    ) -> None:
        self._engine, self._name, self._query = table.engine.plain(), table.name, query
        audits, full = audit_list(options.get("audits", ())), options.get("full", False)
        definition = _definition(self._engine, table.name, audits, options, arguments or {})
        definition = replace(definition, unstored=unstored or definition.unstored)
        anew = eager and definition.strategy == "full"
        self._request = Request(definition, audits, options.get("overwrite", False), full, anew)
        if isinstance(query, str):
            self._engine.require_same_reading(query)
            if "${" in query and (self._engine.setting(dialect.SUBSTITUTION) or "true").lower() == "true":
                raise UsageError(
                    "A view stores its query, so ${...} is not filled in. Put the value itself into the text."
                )
        elif not isinstance(query, DataFrame):
            raise UsageError(f"A view's query is SQL text or a Spark DataFrame, not {type(query).__name__}.")

    def unchanged(self, run: Run, found: LoadedTable | None) -> Refreshed | None:
        """`found` is the view as it was before the run read any of its sources."""
        if found is None or self._request.full or self._request.anew:
            return None
        if isinstance(self._query, str):
            return None if self._engine.hiding(self._query) else run.unchanged(found, self._stored(self._query))
        return run.unchanged(found, self._stored(self._frame_text))

    def view(self, run: Run, found: LoadedTable | None) -> View:
        """Brings the run as far as the view itself."""
        engine, query = self._engine, self._query
        if isinstance(query, str) and not statement(engine, query).is_query:
            raise UsageError(f"A materialized view is made from a query, not from: {query.strip()[:200]}")
        given = self._analyzed(query)
        text = portable_text(engine, query, given) if isinstance(query, str) else self._frame_text
        request = replace(self._request, definition=self._stored(text))
        ready = [given] if text is None or text is query else []
        target = TableHandle(engine, self._name)
        return run.view(target, found, request, lambda: ready.pop() if ready else self._analyzed(text or query))

    @cached_property
    def _frame_text(self) -> str | None:
        return portable_text(self._engine, self._query, self._analyzed(self._query))

    def _analyzed(self, source: str | DataFrame) -> DataFrame:
        return self._engine.sql(source) if isinstance(source, str) else self._engine.adopt(source)

    def _stored(self, text: str | None) -> Definition:
        definition = self._request.definition
        unstored = definition.unstored or (None if text else "its query could not be put into SQL of its own")
        return replace(definition, query=text or "", unstored=unstored).as_read("The view's definition")


def _definition(
    engine: Engine, name: TableName, audits: list[Audit], options: MaterializeOptions, arguments: Mapping[str, str]
) -> Definition:
    require_choice("strategy", strategy := options.get("strategy", "auto"), ("auto", "incremental", "full"))
    if (policy := failure_policy(options.get("on_failure", "discard"))) == "keep":
        raise UsageError("A view keeps no failed stage, since its next refresh makes the rows again.")
    properties = {key: property_text(value) for key, value in options.get("properties", {}).items()}
    if own := [key for key in properties if key in (keys.DERIVED, keys.DEFINITION)]:
        raise UsageError(f"The property {own[0]} is the kit's own record, and can't be set by hand.")
    return Definition(
        "view",
        quarantine=policy if isinstance(policy, Quarantine) else None,
        arguments=arguments,
        strategy=strategy,
        partition_by=_listed(options.get("partition_by", ())),
        sort_by=_listed(options.get("sort_by", ())),
        properties=properties,
        **common_parts(engine, name, audits, options.get("pin", True), options.get("pin_for", PIN_AGE)),
    )


def refresh(engine: Engine, name: str, *, full: bool = False) -> RefreshRun:
    """See `Lake.refresh`."""
    return refreshed(engine, _named(engine, name), full=full, raising=False)


def refreshed(engine: Engine, names: Sequence[TableName], *, full: bool, raising: bool) -> RefreshRun:
    """Without `raising`, a table's failure is only reported, and the others go on."""
    results: dict[TableName, SyncResult] = {}

    def attempt(is_last: bool) -> None:
        run = Run(engine, results, rebuilt=names if full else (), is_last=is_last)
        for table in names:
            try:
                run.version(table, asked=True)
            except SparkIceError as failure:
                if raising or isinstance(failure, CommitConflict | Cycle | SparkStopped):
                    raise

    in_attempts(attempt)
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
