"""A reflection on a view as a materialized view: its query, and its columns as the rewrite reads them."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.derived.measures import ROWS, Argument, Measure
from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.engine.catalyst.analysis import facts
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import DataError
from spark_ice.names import TableName, literal, quote, quote_all
from spark_ice.reflections.definition import Definition

ARGUMENT = "reflection"
"""The key, among the view's stored arguments, of the reflection's definition."""
SUFFIX = "__data"


def summary_plan(engine: Engine, source: DataFrame, definition: Definition) -> SummaryPlan:
    measures = [Measure.parse(name, text) for name, text in definition.aggregates.items()]
    texts = list(dict.fromkeys(measure.argument for measure in measures if measure.argument is not None))
    types = facts(engine, source, texts).schema if texts else T.StructType()
    arguments = {text: Argument(at, text, types[at].dataType) for at, text in enumerate(texts)}
    return SummaryPlan(definition.groups, measures, arguments, None)


def query(plan: SummaryPlan, source: str) -> str:
    items = [f"{value} AS {quote(_stored(name))}" for name, value in _columns(plan).items()]
    grouped = f" GROUP BY {quote_all(plan.dimensions)}" if plan.dimensions else ""
    return f"SELECT {', '.join(items)} FROM ({plan.projected(source)}){grouped}"


def as_summary(engine: Engine, plan: SummaryPlan, table: TableName, stored: DataFrame) -> DataFrame:
    """The stored rows under the names that a summary gives its columns."""
    values = {name: quote(_stored(name)) for name in _columns(plan)}
    overflow = raise_sql(DataError, literal(f"A sum in {table} has overflowed. Drop that reflection."))
    for argument in plan.arguments.values():
        total, count = argument.sum.name, values.get(argument.count.name)
        if total in values and isinstance(argument.type, T.DecimalType):  # without ANSI mode that leaves a null
            values[total] = f"IF({count} > 0 AND {values[total]} IS NULL, {overflow}, {values[total]})"
    items = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
    return engine.sql(f"SELECT {items} FROM {view('stored')}", {"stored": stored})


def rows_column() -> str:
    return _stored(ROWS)


def _columns(plan: SummaryPlan) -> dict[str, str]:
    columns = {**{name: quote(name) for name in plan.dimensions}, ROWS: "count(*)"}
    for argument in plan.arguments.values():
        if argument.count in plan.additives:
            columns[argument.count.name] = f"count({argument.column})"
        if argument.sum in plan.additives:
            columns[argument.sum.name] = f"sum({argument.sum.value})"
    extremes = (kept for kept in plan.kept if kept.measure.function in ("min", "max"))
    return columns | {kept.measure.name: f"{kept.measure.function}({kept.argument.column})" for kept in extremes}


def _stored(name: str) -> str:
    """A materialized view keeps the names that start with `_ice_` for itself."""
    return name[1:] if name.startswith("_ice_") else name
