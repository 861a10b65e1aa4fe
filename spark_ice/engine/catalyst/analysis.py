"""Asks Spark's parser and analyzer about users' SQL, without running it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructType

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.names import expression

_PATTERNS = "org.apache.spark.sql.catalyst.trees.TreePattern"
_WRITES = {
    "InsertIntoStatement": "table",
    "OverwriteByExpression": "table",
    "UpdateTable": "table",
    "DeleteFromTable": "table",
    "MergeIntoTable": "targetTable",
}
_RELATION = re.compile(r"UnresolvedRelation \[(.*?)\], |PlanWithUnresolvedIdentifier|RelationTimeTravel")


@dataclass(frozen=True)
class Facts:
    """About some expressions: their types, the columns they read, and whether they depend on the row alone."""

    schema: StructType
    columns: frozenset[str]
    row_only: bool
    uses_time_zone: bool


@dataclass(frozen=True)
class Statement:
    """`target` is the name that a write goes to. `appends` is true of an INSERT that overwrites nothing.

    `others` are the tables, views and CTEs that a write names besides its target; an empty name is a computed one.
    """

    is_query: bool
    target: tuple[str, ...] | None
    appends: bool = False
    others: tuple[tuple[str, ...], ...] = ()
    evolves: bool = False


def checked(engine: Engine, text: str) -> str:
    """A user's SQL expression, ready to embed. Anything but one whole expression is refused."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"Expected a SQL expression, not {text!r}.")
    with translated():
        engine.session_state.sqlParser().parseExpression(text)
    return expression(text)


def parse_schema(engine: Engine, ddl: str) -> StructType:
    """Columns as CREATE TABLE writes them: `id bigint NOT NULL, name string COMMENT 'shown'`."""
    with translated():
        return StructType.fromJson(json.loads(engine.session_state.sqlParser().parseTableSchema(ddl).json()))


def as_sql(rows: DataFrame, value: str | Column) -> str:
    """A condition or a value, given as text or as a Column over `rows`, as text."""
    if not isinstance(value, Column):
        return value
    with translated():
        plan: Any = rows.toDF(*rows.columns).select(value.alias("value"))._jdf.queryExecution().analyzed()
        tree = plan.expressions().head().child()
        text = str(tree.sql())
        for leaf in Jvm.items(tree.collectLeaves()) if "TIMESTAMP '" in text else ():
            # Spark writes an instant as local time, which in the autumn's repeated hour means two.
            if (written := leaf.sql()).startswith("TIMESTAMP '"):
                text = text.replace(written, f"timestamp_micros({leaf.value()}L)", 1)
        return text


def facts(engine: Engine, rows: DataFrame, texts: Sequence[str]) -> Facts:
    listed = ", ".join(f"{checked(engine, text)} AS _ice_{index}" for index, text in enumerate(texts))
    projected = engine.sql(f"SELECT {listed} FROM {view('rows')}", {"rows": rows})
    plan: Any = projected._jdf.queryExecution().analyzed()
    patterns = engine.jvm.cls(_PATTERNS)
    outside = (
        patterns.CURRENT_LIKE(),
        patterns.PLAN_EXPRESSION(),
        patterns.AGGREGATE(),
        patterns.WINDOW(),
        patterns.GENERATE(),
    )
    row_only = plan.deterministic() and not any(plan.containsPattern(pattern) for pattern in outside)
    columns = frozenset(attribute.name() for attribute in engine.jvm.items(plan.references().toSeq()))
    # Every cast carries the zone, so look for the type and the few functions that really depend on it.
    tree = plan.toJSON().split('"class":"org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias"')[0]
    zoned = any(mark in tree for mark in ('"timestamp"', "UnixTime", "MakeTimestamp", "ToTimestamp", "GetTimestamp"))
    return Facts(projected.schema, columns, bool(row_only), zoned)


def statement(engine: Engine, text: str) -> Statement:
    with translated():
        plan = whole = engine.session_state.sqlParser().parsePlan(text)
        if plan.getClass().getSimpleName() == "UnresolvedWith":
            plan = plan.child()
        kind = plan.getClass().getSimpleName()
        if kind in _WRITES:
            target = _name(engine, getattr(plan, _WRITES[kind])())
            named = set(_RELATION.findall(whole.treeString()))
            return Statement(
                False,
                target,
                appends=kind == "InsertIntoStatement" and not plan.overwrite(),
                others=tuple(tuple(filter(None, name.split(", "))) for name in named - {", ".join(target or ())}),
                evolves=kind == "MergeIntoTable" and engine.version >= (4, 0) and plan.withSchemaEvolution(),
            )
        commands = ("catalyst.plans.logical.Command", "catalyst.plans.logical.ParsedStatement")
        gateway: Any = engine.jvm.cls("py4j.reflection.TypeUtil")
        is_query = not any(gateway.isInstanceOf(f"org.apache.spark.sql.{name}", plan) for name in commands)
        hidden = (
            kind in ("Call", "CallStatement", "CompoundBody") or "Execute" in kind or "InsertInto" in plan.treeString()
        )
        return Statement(is_query and not hidden, None)


def _name(engine: Engine, relation: Any) -> tuple[str, ...] | None:
    leaf = relation.collectLeaves().head()
    is_named = leaf.getClass().getSimpleName() == "UnresolvedRelation"
    return tuple(engine.jvm.items(leaf.multipartIdentifier())) if is_named else None
